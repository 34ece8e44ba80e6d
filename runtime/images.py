"""Reading images: files, nibabel images and arrays become voxels on a grid in RAS millimetres, or are refused."""

import io
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.affines import voxel_sizes
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.fileholders import FileHolder
from nibabel.filename_parser import splitext_addext
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError, SpatialImage

from hsganet.kernels import Volume
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import StrPath
from hsganet.runtime.grids import Grid, get_axis_codes
from hsganet.runtime.headers import parse_orientation, read_grid

MAX_VOXELS = 350_000_000
"""In one volume. A whole head at 0.4 mm has 262 million."""

_CHUNK = 1 << 20
_SUPPORTED_FORMATS = "only NIfTI, Analyze and MGH volumes are read, so convert it to NIfTI first"
# nibabel opens these too, but with other axis conventions or through optional packages.
_UNSUPPORTED_FORMATS = {
    ".mnc": "a MINC file",
    ".par": "a PAR/REC file",
    ".rec": "a PAR/REC file",
    ".head": "an AFNI dataset",
    ".brik": "an AFNI dataset",
    ".gii": "a GIFTI surface file",
}


@dataclass(frozen=True)
class Image:
    """One volume on a grid, and what to call it in messages."""

    data: np.ndarray = field(repr=False)
    grid: Grid
    name: str
    path: Path | None = None

    @property
    def volume(self) -> Volume:
        return Volume(self.data, self.grid.affine)


@dataclass(frozen=True)
class ImageFile:
    """An image whose header has been checked and whose voxels are still unread."""

    source: SpatialImage | np.ndarray
    grid: Grid
    name: str
    path: Path | None = None
    reorientation: np.ndarray | None = None
    """The nibabel orientation that turns the stored axis order into that of `grid`, if they differ."""

    @property
    def extra_shape(self) -> tuple[int, ...]:
        """The axes after the three of space."""
        return tuple(int(side) for side in self.source.shape[3:])

    def volumes(self, *, exact: bool = False) -> Iterator[np.ndarray]:
        """Each 3-D volume in turn, in its stored type. What the header scales is float32, or with `exact` float64."""
        return map(self._reorient_array, self._blocks(3, exact))

    def whole(self) -> np.ndarray:
        """All the volumes as one new array."""
        (data,) = map(self._reorient_array, self._blocks(len(self.source.shape), exact=False))
        return data.copy("F") if isinstance(self.source, np.ndarray) or self.source.in_memory else data

    def _reorient_array(self, data: np.ndarray) -> np.ndarray:
        return data if self.reorientation is None else nib.apply_orientation(data, self.reorientation)

    def _blocks(self, axes: int, exact: bool) -> Iterator[np.ndarray]:
        voxels: Any = self.source
        if isinstance(voxels, SpatialImage):
            # get_fdata() caches its array, and the caller may have changed that.
            voxels = voxels.get_fdata() if voxels.in_memory and nib.is_proxy(voxels.dataobj) else voxels.dataobj
        with _reading(self.name):
            if type(voxels) is ArrayProxy and isinstance(voxels.file_like, str):
                for data in _stored_blocks(voxels, axes):
                    if (voxels.slope, voxels.inter) != (1, 0):
                        data = data.astype(np.float64 if exact else np.float32, copy=False)
                        data *= voxels.slope
                        data += voxels.inter
                    yield data
            else:
                whole = np.asarray(voxels)
                whole = whole.astype(np.uint8 if whole.dtype == bool else whole.dtype.newbyteorder("="), copy=False)
                for index in np.ndindex(whole.shape[axes:][::-1]):
                    yield whole[(..., *index[::-1])]


ImageLike = StrPath | SpatialImage | tuple[np.ndarray, np.ndarray] | Volume | Image | ImageFile


def load_volume(source: ImageLike, *, assume_orientation: str | None = None) -> Volume:
    """A 3-D scan in its stored type, which the kernels read in place."""
    return load_scan(source, assume_orientation=assume_orientation).volume


def load_label_volume(source: ImageLike, *, assume_orientation: str | None = None) -> Volume:
    """A 3-D label map with its exact values."""
    return load_labels(source, assume_orientation=assume_orientation).volume


def load_scan(source: ImageLike, name: str = "the image", *, assume_orientation: str | None = None) -> Image:
    """A 3-D scan in its stored type. In messages, `name` stands for a source that is no file."""
    file = open_3d(source, name, assume_orientation=assume_orientation)
    (data,) = file.volumes()
    if is_constant(data):
        raise InputError(f"{file.name}: is blank: every voxel has the same value")
    return Image(data, file.grid, file.name, file.path)


def is_constant(voxels: np.ndarray) -> bool:
    """Return True if the 3-D array `voxels` has at most one value besides NaN."""
    parts = voxels[::8, ::8, ::8], voxels
    return not any(np.fmin.reduce(part, axis=None) < np.fmax.reduce(part, axis=None) for part in parts)


def load_labels(
    source: ImageLike,
    like: Image | ImageFile | None = None,
    name: str = "the labels",
    *,
    assume_orientation: str | None = None,
) -> Image:
    """A 3-D label map or mask with its exact values. The arguments are those of `open_3d`."""
    file = open_3d(source, name, like, assume_orientation=assume_orientation)
    (data,) = file.volumes(exact=True)
    return Image(data, file.grid, file.name, file.path)


def open_3d(
    source: ImageLike, name: str, like: Image | ImageFile | None = None, *, assume_orientation: str | None = None
) -> ImageFile:
    """Check the header of a single volume.

    Args:
        source, name, assume_orientation: As for `open_image`.
        like: An image with the same voxel centres, in any axis order. The result has the grid and the axis order of
            `like`, and inherits its assumed orientation.
    """
    if like is not None and assume_orientation is None:
        assume_orientation = like.grid.assumed_orientation
    file = open_image(source, name, assume_orientation=assume_orientation)
    if math.prod(file.extra_shape) != 1:
        shape = format_shape(file.source.shape)
        raise InputError(f"{file.name}: is a {len(file.source.shape)}-D series or field ({shape}), not one 3-D image")
    if like is None or file.grid.same_voxels_as(like.grid):
        return file
    grid = replace(like.grid, notes=file.grid.notes)
    if matches_assumed_grid(file.grid, like.grid):
        return replace(file, grid=grid)
    if (reorientation := file.grid.find_reorientation(like.grid)) is None:
        raise InputError(f"{file.name}: is on another grid ({file.grid}) than {like.name} ({like.grid})")
    if file.reorientation is not None:
        file = replace(file, source=file.whole())
    return replace(file, grid=grid, reorientation=reorientation)


def matches_assumed_grid(grid: Grid, reference: Grid) -> bool:
    """Return True if `grid` has an assumed orientation, hence no origin, and otherwise equals `reference`."""
    return (
        grid.assumed_orientation == get_axis_codes(reference.affine)
        and grid.shape == reference.shape
        and np.allclose(voxel_sizes(grid.affine), voxel_sizes(reference.affine), rtol=1e-3)
    )


def open_image(source: ImageLike, name: str = "the image", *, assume_orientation: str | None = None) -> ImageFile:
    """Check the header of a volume, a series or a field.

    Args:
        source: A path, a nibabel image, or (array, affine) with the affine in RAS millimetres.
        name: What messages call a source that isn't a file.
        assume_orientation: The direction in which each array axis increases, such as "LAS". A header without an
            orientation is refused unless this is given; a header with one ignores it.
    """
    if assume_orientation is not None:
        assume_orientation = parse_orientation(assume_orientation)
    if isinstance(source, ImageFile):
        return source
    if isinstance(source, Image):
        return ImageFile(source.data, source.grid, source.name, source.path)
    if isinstance(source, Volume):
        source = (source.data, source.affine)
    if isinstance(source, tuple):
        data = np.asarray(source[0])
        _check_voxels(data.shape, data.dtype, name)
        return ImageFile(data, Grid.checked(data.shape[:3], source[1], name), name)
    is_path = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        source = _load_header(name)
    if not isinstance(source, SpatialImage):
        raise InputError(f"{name}: must be a volume: a path, a nibabel image, or (array, affine)")
    filename = source.get_filename()
    name = filename or name
    if not isinstance(source, nib.AnalyzeImage | nib.MGHImage):  # NIfTI's classes derive from AnalyzeImage.
        raise InputError(f"{name}: is a {type(source).__name__}; {_SUPPORTED_FORMATS}")
    _check_voxels(source.shape, source.get_data_dtype(), name)
    with _reading(name):
        grid = read_grid(source, name, assume_orientation, is_unmodified=is_path)
    return ImageFile(source, grid, name, Path(filename) if filename else None)


def _load_header(path: str) -> Any:
    with _reading(path):
        if os.path.isdir(path):
            raise InputError(f"{path}: is a folder, not an image; convert DICOM to NIfTI first, as dcm2niix does")
        files = image_files(Path(path))
        for file in files if len(files) > 1 else [path]:
            with open(file, "rb") as stream:
                if not stream.read(1):
                    raise InputError(f"{file}: is empty")
        if len(files) > 1:
            return _load_pair_header(*map(os.fspath, files))
        if (suffix := splitext_addext(path)[1].lower()) in _UNSUPPORTED_FORMATS:
            raise InputError(f"{path}: is {_UNSUPPORTED_FORMATS[suffix]}; {_SUPPORTED_FORMATS}")
        return nib.load(path)


def _load_pair_header(header_path: str, image_path: str) -> SpatialImage:
    """nib.load needs both files compressed alike, and SciPy for an SPM .mat file, which `read_grid` reads instead."""
    file_map = {"header": FileHolder(header_path), "image": FileHolder(image_path)}
    for image_class in (nib.Nifti1Pair, nib.Nifti2Pair, nib.Spm2AnalyzeImage):
        if image_class.path_maybe_image(header_path)[0]:
            return image_class.from_file_map({**file_map, "mat": FileHolder(fileobj=io.BytesIO())})
    raise ImageFileError(f"{header_path} isn't a NIfTI or Analyze header")


def image_files(path: Path) -> list[Path]:
    """`path`, or the .hdr and the .img if it is one of such a pair. Either may be gzipped, as LPBA40's .img is."""
    gzipped = path.suffix.lower() == ".gz"
    plain = path.with_suffix("") if gzipped else path
    if plain.suffix.lower() not in (".hdr", ".img"):
        return [path]

    def half(suffix: str) -> Path:
        name = plain.with_suffix(suffix.upper() if plain.suffix.isupper() else suffix)
        packed = name.with_name(name.name + (path.suffix if gzipped else ".gz"))
        likelier, other = (packed, name) if gzipped else (name, packed)
        return other if other.exists() and not likelier.exists() else likelier

    return [half(".hdr"), half(".img")]


def _check_voxels(shape: tuple[int, ...], dtype: np.dtype, name: str) -> None:
    if len(shape) < 3 or min(shape[:3]) < 2 or min(shape) < 1:
        raise InputError(f"{name}: isn't a 3-D image: its size is {format_shape(shape)}")
    if math.prod(map(int, shape[:3])) > MAX_VOXELS:
        raise InputError(f"{name}: claims {format_shape(shape)} voxels, over the limit of {MAX_VOXELS:,} in a volume")
    if dtype.kind not in "biuf":
        raise InputError(f"{name}: holds colour or complex voxels, where plain numbers are needed")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or name}: no such file") from error
    except PermissionError as error:
        raise InputError(f"{name}: can't be read: {error.strerror}") from error
    except EOFError as error:
        raise InputError(f"{name}: is cut short: it ends before its last voxel") from error
    except ImageFileError as error:
        raise InputError(f"{name}: isn't a NIfTI or MGH image, or is cut short or damaged: {error}") from error
    except MemoryError as error:
        raise InputError(f"{name}: is too large for the memory available") from error
    except (OSError, ValueError, KeyError, TypeError, HeaderDataError, zlib.error, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"{name}: is damaged: {error}") from error


def _stored_blocks(proxy: ArrayProxy, axes: int) -> Iterator[np.ndarray]:
    """nibabel's own read inflates more slowly than isal, copies once more, and stops short of the checksum."""
    path = os.fspath(proxy.file_like)
    with igzip.open(path) if path.lower().endswith((".gz", ".mgz")) else ImageOpener(path) as stream:
        stream.seek(proxy.offset)
        for _ in range(math.prod(map(int, proxy.shape[axes:]))):
            data = np.empty(proxy.shape[:axes], proxy.dtype, order="F")
            buffer = data.reshape(-1, order="F").view(np.uint8).data
            for start in range(0, len(buffer), _CHUNK):
                chunk = buffer[start : start + _CHUNK]
                if stream.readinto(chunk) != len(chunk):
                    raise EOFError
            yield data if data.dtype.isnative else data.byteswap(inplace=True).view(data.dtype.newbyteorder("="))
        stream.read(_CHUNK)


def format_shape(shape: tuple[int, ...]) -> str:
    """Return `shape` as "256 x 256 x 176"."""
    return " x ".join(map(str, shape))
