"""Infers what an image holds when its header doesn't say: labels, intensities, or vectors."""

import enum
import math
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np

from hsganet.runtime.errors import InputError
from hsganet.runtime.folder import image_stem
from hsganet.runtime.images import ImageFile, is_constant

_LABEL_INTENT, _TIME_SERIES_INTENT = 1002, 2001
_VECTOR_INTENTS = (1005, 1006, 1007, 2006)  # symmetric matrix, displacement, vector, FNIRT's field
_VECTOR_VOLUME_COUNTS = (3, 6, 9)  # vector, symmetric tensor, full tensor
_DIRECTIONAL_VOLUME_COUNTS = (12, 15, 28, 45, 66, 91)  # fibre peaks, even spherical harmonics
_MIN_NEGATIVE_FRACTION = 0.2

_MAX_SAMPLE_COUNT = 50_000
_MIN_PAIR_COUNT = 20
_MAX_DISCRETE_VALUE_COUNT = 32
_MAX_TISSUE_CLASS_COUNT = 7
_INTEGER_TOLERANCE = 0.25  # scl_slope stores label 4 as 3.9988
_MIN_IMAGE_DENSITY = 0.7
_MIN_LABEL_EQUAL_FRACTION = 0.3
_MAX_CHANCE_EQUAL_FRACTION = 0.05
_MIN_LABEL_EQUAL_RATIO = 2.5
_MAX_IMAGE_EQUAL_RATIO = 2.0
_MIN_LABEL_LARGE_STEP_FRACTION = 0.03
_MAX_PLATEAU_COUNT = 6


class Content(enum.Enum):
    LABELS = "labels"
    INTENSITIES = "intensities"
    AMBIGUOUS = "ambiguous"


@dataclass(frozen=True)
class NeighbourStatistics:
    """Fractions of the pairs of adjacent foreground voxels, by the difference in rank. NaN if there are too few."""

    density: float
    """The fraction of a foreground voxel's neighbours that are foreground: 0 for isolated voxels."""
    equal: float
    unit_step: float
    double_step: float


def get_intent(file: ImageFile) -> int:
    """Return the NIfTI intent code, or 0."""
    return int(file.source.header["intent_code"]) if isinstance(file.source, nib.Nifti1Pair) else 0


def check_scalar_volumes(file: ImageFile, series: bool) -> None:
    """Raise InputError if `file` holds, or may hold, directions, which resampling alone would leave unrotated.

    Args:
        file: A volume or a 4-D image.
        series: The user states that the fourth axis holds independent scalar volumes.
    """
    intent, volume_count = get_intent(file), math.prod(file.extra_shape)
    # NIfTI keeps time on the fourth axis and components on the fifth. FSL puts components on the fourth.
    if math.prod(file.extra_shape[0 if intent in _VECTOR_INTENTS else 1 :]) > 1:
        raise InputError(f"{file.name}: holds vectors or tensors, which would need reorienting as well as resampling")
    if series or volume_count == 1 or intent in (_TIME_SERIES_INTENT, _LABEL_INTENT):
        return
    if file.path and Path(file.path.parent, f"{image_stem(file.path)}.bvec").exists():
        evidence = "has a .bvec file, whose gradient directions"
    elif volume_count in _VECTOR_VOLUME_COUNTS or (volume_count in _DIRECTIONAL_VOLUME_COUNTS and _is_signed(file)):
        evidence = f"has {volume_count} volumes, so it may hold vectors or tensors, which"
    else:
        return
    raise InputError(
        f"{file.name}: {evidence} would not be reoriented; "
        "pass --series (series=True in Python) to resample each volume as a scalar image"
    )


def _is_signed(file: ImageFile) -> bool:
    """Test the second volume, since the first spherical harmonic coefficient is positive."""
    volumes = file.volumes()
    next(volumes)
    voxels = next(volumes)
    return bool(np.count_nonzero(voxels < 0) > _MIN_NEGATIVE_FRACTION * np.count_nonzero(voxels > 0))


def infer_content(file: ImageFile, first_volume: np.ndarray) -> Content:
    """Classify `file` by its intent code or its first volume that isn't constant."""
    if get_intent(file) == _LABEL_INTENT:
        return Content.LABELS
    if math.prod(file.extra_shape) > 1:
        varying = (voxels for voxels in file.volumes(exact=True) if not is_constant(voxels))
        first_volume = next(varying, first_volume)
    return classify_voxels(first_volume)


def sample_foreground(voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the finite voxels without the most frequent value, and (N, 3) indices sampled in it."""
    values, counts = np.unique(voxels[::4, ::4, ::4], return_counts=True)
    mask = voxels != values[counts.argmax()]
    if voxels.dtype.kind == "f":
        mask &= np.isfinite(voxels)
    offsets = np.flatnonzero(mask.T)
    if len(offsets) > _MAX_SAMPLE_COUNT:
        offsets = offsets[np.linspace(0, len(offsets) - 1, _MAX_SAMPLE_COUNT).astype(np.intp)]
    return mask, np.column_stack(np.unravel_index(offsets, voxels.shape, order="F"))


def classify_voxels(voxels: np.ndarray) -> Content:
    """Classify a 3-D array. Each definite answer needs positive evidence; the rest is `Content.AMBIGUOUS`.

    In an image, even a quantized one, adjacent voxels differ by one step about as often as they are equal. In a label
    map they are equal far more often, and where they differ, the step is arbitrary.
    """
    mask, indices = sample_foreground(voxels)
    values, counts = np.unique(voxels[tuple(indices.T)], return_counts=True)
    if len(values) <= 1:
        return Content.LABELS
    rounded = np.rint(values)
    is_integer = np.abs(values - rounded).max() <= _INTEGER_TOLERANCE and bool(np.diff(rounded).all())
    if is_integer and len(values) <= _MAX_TISSUE_CLASS_COUNT:
        return Content.LABELS

    # A plateau, such as the interior of a probability map or a clipped range, is as uniform as a label.
    is_discrete = len(values) <= _MAX_DISCRETE_VALUE_COUNT
    plateaus = values[np.argsort(-counts)[: 1 if is_discrete else _MAX_PLATEAU_COUNT]]
    pairs = measure_neighbours(voxels, mask, indices, plateaus)
    is_continuous = pairs.equal <= max(
        _MAX_CHANCE_EQUAL_FRACTION, _MAX_IMAGE_EQUAL_RATIO * min(pairs.unit_step, 2 * pairs.double_step)
    )
    is_image = is_continuous and not is_discrete
    if not is_integer:
        return Content.INTENSITIES if is_image else Content.AMBIGUOUS
    has_regions = pairs.equal >= max(_MIN_LABEL_EQUAL_FRACTION, _MIN_LABEL_EQUAL_RATIO * pairs.unit_step)
    unequal = 1 - pairs.equal
    if has_regions and unequal - pairs.unit_step - pairs.double_step >= _MIN_LABEL_LARGE_STEP_FRACTION * unequal:
        return Content.LABELS
    return Content.INTENSITIES if is_image and pairs.density >= _MIN_IMAGE_DENSITY else Content.AMBIGUOUS


def measure_neighbours(
    voxels: np.ndarray, mask: np.ndarray, indices: np.ndarray, plateaus: np.ndarray
) -> NeighbourStatistics:
    """Compare the voxels at (N, 3) `indices` with their successors in `mask` along each axis.

    Pairs with a value in `plateaus` count only towards the density. The other fractions are those of the axis with the
    fewest equal pairs, since repeated slices make one axis uniform.
    """
    levels = np.unique(voxels[tuple(indices.T)])
    candidates, pair_count = [], 0
    for axis, step in enumerate(np.eye(3, dtype=np.intp)):
        first = indices[indices[:, axis] < voxels.shape[axis] - 1]
        first = first[mask[tuple((first + step).T)]]
        pair_count += len(first)
        values = np.stack([voxels[tuple(first.T)], voxels[tuple((first + step).T)]])
        before, after = values[:, ~np.isin(values, plateaus).any(axis=0)]
        if len(before) >= _MIN_PAIR_COUNT:
            rank_steps = np.abs(np.searchsorted(levels, before) - np.searchsorted(levels, after))
            candidates.append([float(np.mean(test)) for test in (before == after, rank_steps == 1, rank_steps == 2)])
    return NeighbourStatistics(pair_count / max(1, indices.size), *min(candidates, default=[math.nan] * 3))
