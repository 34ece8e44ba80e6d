"""Displacement fields in the four formats.

Each format has its own coordinates for either image, and stores at each fixed voxel the matching point's moving
coordinates less the voxel's fixed coordinates. So one formula writes them all, and its inverse reads them.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.affines import voxel_sizes

from hsganet.kernels import Field
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import StrPath
from hsganet.runtime.formats import FORMATS, freesurfer, nifti
from hsganet.runtime.formats.conventions import RAS_TO_LPS
from hsganet.runtime.formats.itk import compute_world_to_itk
from hsganet.runtime.grids import MILLIMETRES, Grid
from hsganet.runtime.images import open_image

_DISPLACEMENT, _VECTOR, _FNIRT = 1006, 1007, 2006
_MAX_VOLUME_RATIO = 3.0


def _is_fsl_neurological(grid: Grid) -> bool:
    return bool(np.linalg.det(grid.affine) > 0) if grid.fsl_neurological is None else grid.fsl_neurological


def _compute_world_to_fsl(grid: Grid) -> np.ndarray:
    """FSL's coordinates are index times pixdim, with the first axis reversed in a neurological image."""
    scaled = np.diag([*grid.zooms, 1.0])
    if _is_fsl_neurological(grid):
        scaled[0] = [-grid.zooms[0], 0, 0, grid.zooms[0] * (grid.shape[0] - 1)]
    return scaled @ np.linalg.inv(grid.affine)


def _to_fsl_grid(grid: Grid) -> Grid:
    """Return a grid whose header has the pixdim and the handedness that FSL reads in the header of `grid`."""
    scales = np.multiply(grid.zooms, MILLIMETRES[grid.unit]) / voxel_sizes(grid.affine)
    if grid.fsl_neurological is not None:
        scales[0] *= -1
    return replace(grid, affine=grid.affine * [*scales, 1], itk_affine=None, fsl_neurological=None)


def _to_nibabel_grid(grid: Grid) -> Grid:
    return replace(grid, itk_affine=None, fsl_neurological=None)


@dataclass(frozen=True)
class _Format:
    extra_shape: tuple[int, ...]
    intent: int
    from_world: Callable[[Grid], np.ndarray]
    """The 4 x 4 matrix from RAS millimetres to the format's coordinates in an image."""
    to_header_grid: Callable[[Grid], Grid] = _to_nibabel_grid
    """The grid in the field's header, given the fixed image's."""


_FORMATS = {
    "itk": _Format((1, 3), _VECTOR, compute_world_to_itk, Grid.to_itk_grid),
    "fsl": _Format((3,), _FNIRT, _compute_world_to_fsl, _to_fsl_grid),
    # FreeSurfer converts to voxel indices through the geometries in the field's extension, not the images' headers.
    "freesurfer": _Format((1, 3), _DISPLACEMENT, lambda grid: np.eye(4)),
    "learn2reg": _Format((3,), 0, lambda grid: np.linalg.inv(grid.affine)),
}
# ITK reads the vectors of a file with the displacement intent as RAS.
_ITK_RAS = replace(_FORMATS["itk"], from_world=lambda grid: RAS_TO_LPS @ compute_world_to_itk(grid))


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise InputError(f"'{name}' isn't a format of field; choose from {', '.join(FORMATS)}")


def write_field(path: Path, field: Field, moving: Grid, fixed: Grid, format: str = "itk") -> None:
    """Write a field that lies on the `fixed` grid."""
    check_format(format)
    layout = _FORMATS[format]
    header = nifti.make_header(layout.to_header_grid(fixed), np.float32, layout.extra_shape)
    header["intent_code"] = layout.intent
    if format == "freesurfer":
        header.extensions.append(freesurfer.warp_extension(moving, fixed))
    components = [field.data[..., axis] for axis in range(3)]
    matrix, offset = _encoding(layout, moving, fixed)
    pieces = (piece for axis in range(3) for _, piece in _mix(components, matrix[axis], offset[axis]))
    # Deflate takes only a tenth off a float32 field, and would be the slowest step in writing and in reading it.
    nifti.write_slabs(path, header, pieces, threads=1, deflate=False)


def read_field(path: StrPath, moving: Grid, fixed: Grid, format: str = "itk") -> Field:
    """Read a field that lies on the `fixed` grid."""
    check_format(format)
    layout = _FORMATS[format]
    # Only the fixed image's orientation matters, and Learn2Reg's files often have none.
    file = open_image(path, "the field", assume_orientation=fixed.assumed_orientation or "LAS")
    if file.extra_shape != layout.extra_shape:
        expected = ", ".join(map(str, ("X", "Y", "Z", *layout.extra_shape)))
        raise InputError(
            f"{path}: isn't a field in {format} format: its shape is {file.source.shape}, not ({expected})"
        )
    header_grid = layout.to_header_grid(fixed)
    if format == "learn2reg":  # It ignores the header.
        is_on_grid = file.grid.shape == fixed.shape
    else:
        is_on_grid = any(grid.same_voxels_as(header_grid) for grid in (file.grid, file.grid.to_itk_grid()))
    if not is_on_grid and file.grid.same_voxels_as(fixed):  # Its writer read the images' headers as nibabel does.
        moving, fixed = (replace(grid, itk_affine=None) for grid in (moving, fixed))
    elif not is_on_grid:
        raise InputError(f"{path}: is on another grid ({file.grid}) than the fixed image ({fixed})")
    if format == "itk" and file.path and (affine_path := _find_ants_affine(file.path)):
        raise InputError(
            f"{path}: is only the deformable part of an ANTs registration; "
            f"compose it with {affine_path.name} first, with antsApplyTransforms -o [field.nii.gz,1]"
        )
    if isinstance(file.source, nib.Nifti1Pair):
        intent = int(file.source.header["intent_code"])
        if format == "itk" and intent == _DISPLACEMENT:
            layout = _ITK_RAS
        elif format != "learn2reg" and intent not in (0, layout.intent):
            raise InputError(f"{path}: isn't a field in {format} format: its intent is {intent}, not {layout.intent}")

    data = np.asfortranarray(file.whole(), np.float32).reshape((*fixed.shape, 3), order="F")
    if format == "fsl" and _is_absolute_fsl_field(data, fixed):
        raise InputError(f"{path}: holds absolute coordinates; convert it with convertwarp --abs --relout")
    stored = [data[..., axis] for axis in range(3)]
    matrix, offset = _encoding(layout, moving, fixed)
    matrix = np.linalg.inv(matrix)
    offset = -matrix @ offset
    # In place, so a slab's three components are all worked out before any is stored.
    for pieces in zip(*(_mix(stored, matrix[axis], offset[axis]) for axis in range(3)), strict=True):
        for axis, (slab, piece) in enumerate(pieces):
            if not np.isfinite(piece).all():
                raise InputError(f"{path}: holds displacements that aren't finite")
            data[:, :, slab, axis] = piece
    return Field(data, fixed.affine)


def _find_ants_affine(field_path: Path) -> Path | None:
    """Return the affine that antsRegistration wrote with the field at `field_path`, if there is one."""
    if match := re.fullmatch(r"(.*)1(Inverse)?Warp\.nii(\.gz)?", field_path.name):
        affine_path = field_path.with_name(f"{match[1]}0GenericAffine.mat")
        return affine_path if affine_path.exists() else None
    return None


def _is_absolute_fsl_field(data: np.ndarray, fixed: Grid) -> bool:
    """Return True if the (X, Y, Z, 3) vectors preserve volume better as coordinates than as displacements.

    FSL's header doesn't distinguish the two.
    """
    faces = [np.moveaxis(data, axis, 0)[:: data.shape[axis] - 1] for axis in range(3)]
    if not all(np.isfinite(face).all() for pair in faces for face in pair):
        return False
    spans = np.column_stack([(last - first).mean(axis=(0, 1)) for first, last in faces])
    extent = (_compute_world_to_fsl(fixed) @ fixed.affine).diagonal()[:3] * np.subtract(fixed.shape, 1)
    as_absolute, as_relative = np.linalg.det([spans / extent, spans / extent + np.eye(3)])
    return bool(1 / _MAX_VOLUME_RATIO < as_absolute < _MAX_VOLUME_RATIO < abs(as_relative))


def _encoding(layout: _Format, moving: Grid, fixed: Grid) -> tuple[np.ndarray, np.ndarray]:
    """`matrix` and `offset` such that the stored vector is matrix @ displacement + offset @ (i, j, k, 1)."""
    to_moving, to_fixed = layout.from_world(moving), layout.from_world(fixed)
    return to_moving[:3, :3], ((to_moving - to_fixed) @ fixed.affine)[:3]


def _mix(parts: Sequence[np.ndarray], weights: np.ndarray, offset: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """weights @ parts + offset @ (i, j, k, 1), a slab at a time."""
    shape = parts[0].shape
    terms = [(part, np.float32(weight)) for part, weight in zip(parts, weights, strict=True) if weight]
    plane = np.add.outer(offset[1] * np.arange(shape[1]), offset[0] * np.arange(shape[0])).T + offset[3]
    for slab in nifti.slabs(shape):
        piece = terms[0][0][:, :, slab] * terms[0][1]
        for part, weight in terms[1:]:
            piece += part[:, :, slab] * weight
        if offset.any():
            for k in range(slab.start, slab.stop):
                piece[:, :, k - slab.start] += plane + offset[2] * k
        yield slab, piece
