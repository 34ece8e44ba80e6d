"""Writing images: a header that overlays the target's in every tool, and voxels streamed through threaded deflate."""

import io
import itertools
import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import nibabel as nib
import numpy as np
from isal import isal_zlib
from nibabel.affines import voxel_sizes
from numpy.typing import DTypeLike

from hsganet.runtime.errors import InputError
from hsganet.runtime.files import StrPath
from hsganet.runtime.grids import Grid
from hsganet.runtime.images import ImageFile
from hsganet.runtime.parallel import ordered_map

_TIME_UNIT_BITS = 0b111000
_SLAB_VOXELS = 1 << 18
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # No name and no time, so equal images give equal files.
_LAST_BLOCK = b"\x03\x00"


def check_name(path: StrPath) -> None:
    if not Path(path).name.lower().endswith((".nii.gz", ".nii")):
        raise InputError(f"{path}: will hold a NIfTI image, so its name must end in .nii.gz or .nii")


def make_header(grid: Grid, dtype: DTypeLike, extra_shape: tuple[int, ...] = ()) -> nib.Nifti1Header:
    header = nib.Nifti1Header()
    header.set_data_dtype(dtype)
    header.set_data_shape((*grid.shape, *extra_shape))
    header.set_xyzt_units(grid.unit)
    header.set_sform(grid.header_affine, grid.space)
    if _has_xform_conflict(grid):
        # Repeat the disagreement in the target's header, so that the output overlays the target in ITK too.
        header.set_qform(grid.to_itk_grid().header_affine, grid.space)
    elif grid.sheared:  # A qform can't hold shear, and ITK would believe the nearest one that it can hold.
        header["pixdim"][1:4] = voxel_sizes(grid.header_affine)
    else:
        header.set_qform(grid.header_affine, grid.space)
    return header


def _has_xform_conflict(grid: Grid) -> bool:
    """Return True if ITK locates `grid` elsewhere than its sform does, and a qform can express the difference."""
    if grid.itk_affine is None or grid.placed_by != "sform":
        return False
    # An axis reversed about the same origin comes from a negative pixdim. ITK doesn't reliably see that in a qform.
    is_reversed = np.sum(grid.affine[:3, :3] * grid.itk_affine[:3, :3], axis=0).min() < 0
    return not (is_reversed and np.allclose(grid.affine[:3, 3], grid.itk_affine[:3, 3]))


def series_header(grid: Grid, dtype: DTypeLike, like: ImageFile) -> nib.Nifti1Header:
    """A header for as many volumes as `like` has, with its timing."""
    if math.prod(like.extra_shape) == 1:
        return make_header(grid, dtype)
    header = make_header(grid, dtype, like.extra_shape)
    if isinstance(like.source, nib.Nifti1Pair):
        source = like.source.header
        header["pixdim"][4], header["toffset"] = source["pixdim"][4], source["toffset"]
        header["xyzt_units"] |= int(source["xyzt_units"]) & _TIME_UNIT_BITS
    elif isinstance(like.source, nib.MGHImage):
        header["pixdim"][4] = like.source.header["tr"]
        header.set_xyzt_units(grid.unit, "msec")
    return header


def as_nibabel(data: np.ndarray, header: nib.Nifti1Header) -> nib.Nifti1Image:
    return nib.Nifti1Image(data, header.get_best_affine(), header)


def slabs(shape: tuple[int, ...]) -> Iterator[slice]:
    """Runs of slices along the last axis of space, small enough to stay in the cache."""
    step = max(1, _SLAB_VOXELS // (shape[0] * shape[1]))
    return (slice(start, min(start + step, shape[2])) for start in range(0, shape[2], step))


def write_image(path: Path, image: nib.Nifti1Image, threads: int) -> None:
    """Write one volume that is held in memory."""
    write_volumes(path, image.header, [np.asarray(image.dataobj)], threads)


def write_volumes(path: Path, header: nib.Nifti1Header, volumes: Iterable[np.ndarray], threads: int) -> None:
    pieces = (volume[:, :, slab] for volume in volumes for slab in slabs(volume.shape))
    write_slabs(path, header, pieces, threads)


def write_slabs(
    path: Path, header: nib.Nifti1Header, pieces: Iterable[np.ndarray], threads: int, *, deflate: bool = True
) -> None:
    """Write `pieces`, which follow one another in the file's order. Without `deflate`, a .gz file only wraps them."""
    header = header.copy()
    header.set_slope_inter(1, 0)
    head = io.BytesIO()
    header.write_to(head)
    dtype = header.get_data_dtype()
    voxels = (np.asfortranarray(piece, dtype).reshape(-1, order="F").view(np.uint8).data for piece in pieces)
    chunks = itertools.chain([memoryview(head.getvalue().ljust(header.get_data_offset(), b"\0"))], voxels)
    with path.open("wb") as stream:
        if path.suffix.lower() == ".gz":
            _write_gzip(stream, chunks, threads, deflate)
        else:
            stream.writelines(chunks)


def _write_gzip(stream: BinaryIO, chunks: Iterable[memoryview], threads: int, deflate: bool) -> None:
    """One gzip member, as every reader expects, from chunks that are each deflated on their own."""

    def pack(chunk: memoryview) -> tuple[memoryview, bytes, bytes]:
        packer = isal_zlib.compressobj(1, wbits=-15) if deflate else zlib.compressobj(0, wbits=-15)
        return chunk, packer.compress(chunk), packer.flush(zlib.Z_SYNC_FLUSH)

    checksum = size = 0
    stream.write(_GZIP_HEADER)
    for chunk, *packed in ordered_map(pack, chunks, threads if deflate else 1):
        checksum, size = isal_zlib.crc32(chunk, checksum), size + len(chunk)
        stream.writelines(packed)
    stream.write(_LAST_BLOCK + struct.pack("<II", checksum, size % 2**32))
