"""Checks that an image or points lie in the space that a transform starts from."""

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes

from hsganet.runtime.contents import sample_foreground
from hsganet.runtime.errors import InputError
from hsganet.runtime.grids import Grid
from hsganet.runtime.images import ImageFile, is_constant

MAX_POINT_DISTANCE_MM = 30.0
"""Outside a field of view. It admits scalp electrodes around a tightly cropped brain."""

_MIN_OVERLAP_FRACTION = 0.5
_SAMPLES_PER_AXIS = 12
_STANDARD_SPACES = {3: "Talairach", 4: "MNI", 5: "template"}
_XFORM_SCANNER = 1
_DIRECTION_ADVICE = "check the direction (--inverse, or inverse() in Python)"


def measure_distance_outside(grid: Grid, points: np.ndarray) -> np.ndarray:
    """Return the distance in mm from each of (N, 3) RAS points to the field of view of `grid`; 0 inside it."""
    indices = apply_affine(np.linalg.inv(grid.affine), points)
    excess = np.maximum(-0.5 - indices, indices - np.subtract(grid.shape, 0.5)).clip(0)
    return np.linalg.norm(excess * voxel_sizes(grid.affine), axis=1)


def check_image_space(file: ImageFile, voxels: np.ndarray, warped: np.ndarray, source: Grid, target: Grid) -> None:
    """Raise InputError if `file` is evidently not in the space of `source`.

    Args:
        file: The input of a transform from `source` to `target`.
        voxels, warped: One volume of `file`, before and after resampling.
    """
    if file.grid.find_reorientation(source) is not None:
        return
    if _measure_overlap(file.grid, voxels, source) < _MIN_OVERLAP_FRACTION:
        cause = f"lies outside the image that this transform starts from ({source})"
    elif is_constant(warped) and not is_constant(voxels):
        cause = "would give an empty image"
    else:
        return
    advice = _DIRECTION_ADVICE if _is_on_target_grid(file.grid, source, target) else "it may be in another space"
    raise InputError(f"{file.name} ({file.grid}): {cause}; {advice}")


def collect_input_notes(file: ImageFile, source: Grid, target: Grid) -> list[str]:
    """Return the notes on the header of `file`, and on signs that it isn't in the space of `source`."""
    notes = list(file.grid.notes)
    if _is_on_target_grid(file.grid, source, target):
        notes.append(f"It is on the output's grid already, so {_DIRECTION_ADVICE}.")
    elif _shares_lattice(file.grid, target) and not _shares_lattice(file.grid, source):
        notes.append(f"It is a crop or a resampling of the output's grid, so {_DIRECTION_ADVICE}.")
    elif (
        file.grid.space in _STANDARD_SPACES
        and source.space == _XFORM_SCANNER
        and file.grid.find_reorientation(source) is None
    ):
        space = _STANDARD_SPACES[file.grid.space]
        notes.append(
            f"Its header says {space} space, but the transform starts from scanner space: {_DIRECTION_ADVICE}."
        )
    return [f"{file.name}: {note}" for note in notes]


def _is_on_target_grid(grid: Grid, source: Grid, target: Grid) -> bool:
    return grid.find_reorientation(target) is not None and grid.find_reorientation(source) is None


def _shares_lattice(grid: Grid, other: Grid) -> bool:
    """Return True if either grid's voxels are whole multiples of the other's, with their centres or corners aligned."""
    matrix = np.linalg.inv(other.affine) @ grid.affine
    multiples = (each * [1, 1, 1, 2] for each in (matrix[:3], np.linalg.inv(matrix)[:3]))
    return any(np.allclose(each, np.rint(each), atol=1e-3) for each in multiples)


def _measure_overlap(grid: Grid, voxels: np.ndarray, source: Grid) -> float:
    """Return the fraction of the foreground that is inside `source`, or of `source` inside `grid` if that is larger."""
    foreground = sample_foreground(voxels)[1]
    points = apply_affine(grid.affine, foreground) if len(foreground) else _sample_field_of_view(grid)
    distances = measure_distance_outside(source, points), measure_distance_outside(grid, _sample_field_of_view(source))
    return max(float(np.mean(each == 0)) for each in distances)


def _sample_field_of_view(grid: Grid) -> np.ndarray:
    fractions = (np.indices((_SAMPLES_PER_AXIS,) * 3).reshape(3, -1).T + 0.5) / _SAMPLES_PER_AXIS
    return apply_affine(grid.affine, fractions * grid.shape - 0.5)
