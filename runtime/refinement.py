"""--refine: the network once more, then a few demons steps on locally normalised intensities. See docs/method.md."""

from dataclasses import replace
from typing import Any

import numpy as np

from hsganet import kernels
from hsganet.kernels.operators import Sampling, sample
from hsganet.runtime.probe import Predict

_SHARE = 0.5  # of each correction: what is left to match is partly noise, so all of it overshoots
_STEPS = 5
_FLAT = 0.02  # the contrast below which a neighbourhood counts as featureless
_GAIN, _DAMPING = 1.6, 0.1
_MEMORY = 0.92  # what a step keeps of the correction so far: a spring back to the network's answer
_STEP_SMOOTHING, _CORRECTION_SMOOTHING = 0.15, 0.25
_MARGIN = 4  # voxels around the fixed image's foreground


def _smooth(x: np.ndarray, weight: float = 1 / 3) -> np.ndarray:
    """Each voxel takes `weight` of either neighbour along each of the last three axes. The border repeats."""
    for axis in (-3, -2, -1):
        source = np.moveaxis(x, axis, 0)
        x = x * np.float32(1 / weight - 2)
        total = np.moveaxis(x, axis, 0)
        total[1:] += source[:-1]
        total[:-1] += source[1:]
        total[[0, -1]] += source[[0, -1]]
    x *= np.float32(weight**3)
    return x


def _halve(x: np.ndarray) -> np.ndarray:
    """The mean of each cell of 2x2x2 voxels."""
    x = x[..., ::2, :, :] + x[..., 1::2, :, :]
    x = x[..., ::2, :] + x[..., 1::2, :]
    return (x[..., ::2] + x[..., 1::2]) / 8


def _normalised(image: np.ndarray) -> np.ndarray:
    """The image less its local mean, over its local contrast. Their squared difference measures local NCC."""
    detail = image - _smooth(_smooth(image))
    return np.asarray(detail / np.sqrt(_smooth(_smooth(detail * detail)) + np.float32(_FLAT**2)))


def _step(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """A damped Gauss-Newton step between two normalised images, for cells of 2x2x2 voxels and in their unit."""
    difference, slopes = fixed - moving, np.gradient((fixed + moving) / 2)
    stiffness = _halve(sum((slope * slope for slope in slopes), difference * difference / 2))
    force = np.stack([_halve(difference * slope) for slope in slopes])
    force, stiffness = _smooth(force, _STEP_SMOOTHING), _smooth(stiffness, _STEP_SMOOTHING)
    return np.asarray(_GAIN / 2 * force / (stiffness + _DAMPING))


def _box_around(image: np.ndarray) -> tuple[slice, ...]:
    """The whole cells that hold all but the image's empty margins."""
    box = []
    for axis, side in enumerate(image.shape):
        filled = np.flatnonzero(image.max(tuple({0, 1, 2} - {axis})) > 0)
        first, last = (filled[0], filled[-1]) if len(filled) else (0, side)
        box.append(slice(max(first - _MARGIN, 0) // 2 * 2, min(last + _MARGIN + 2, side) // 2 * 2))
    return tuple(box)


def _in_cells(displacement: np.ndarray, image: np.ndarray) -> np.ndarray:
    """A displacement in voxels of `image`, in the unit of its own cells."""
    stride = image.shape[0] // displacement.shape[1]
    return displacement if stride == 1 else displacement / np.float32(stride)


def _whole(field: np.ndarray, like: np.ndarray, threads: int) -> np.ndarray:
    """A field on the voxels of `like`, and in their unit."""
    if field.shape[1:] == like.shape:
        return field
    return sample(field, np.zeros((3, *like.shape), np.float32), Sampling.COMPOSE, threads)


def _warped(image: np.ndarray, field: np.ndarray, threads: int) -> np.ndarray:
    return np.asarray(sample(image[None], _whole(field, image, threads), Sampling.WARP, threads)[0])


def predicted_again(
    predict: Predict, moving: np.ndarray, fixed: np.ndarray, displacement: np.ndarray, threads: int
) -> np.ndarray:
    """`displacement` composed with half of the network's answer to what it leaves, at the inputs' resolution.

    The network sees that pair mirrored left to right, so that it doesn't repeat its own errors.
    """
    first = _in_cells(displacement, fixed)
    mirrored = predict(_warped(moving, first, threads)[::-1], fixed[::-1])
    second = mirrored[:, ::-1] * np.array([-_SHARE, _SHARE, _SHARE], np.float32).reshape(3, 1, 1, 1)
    return sample(first, _whole(_in_cells(second, fixed), fixed, threads), Sampling.COMPOSE, threads)


def refined(moving: np.ndarray, fixed: np.ndarray, displacement: np.ndarray, threads: int) -> np.ndarray:
    """A network's `displacement` for two of its inputs, improved, at the inputs' resolution.

    The correction is small and smooth, and is composed with the displacement, so it adds next to no folds.
    """
    box = _box_around(fixed)
    warped = _warped(moving, _in_cells(displacement, fixed), threads)[box].copy()
    target = _normalised(fixed[box])
    correction = np.zeros((3, *(side // 2 for side in target.shape)), np.float32)
    for _ in range(_STEPS):
        now = _warped(warped, correction, threads)
        correction = _MEMORY * _smooth(correction, _CORRECTION_SMOOTHING) + _step(_normalised(now), target)
    everywhere = np.zeros((3, *fixed.shape), np.float32)
    everywhere[:, *box] = _whole(_SHARE * correction, target, threads)
    return sample(_in_cells(displacement, fixed), everywhere, Sampling.COMPOSE, threads)


def refine_finished(
    prepared: kernels.Prepared, displacement: Any, first: kernels.Finished, predict: Predict, threads: int
) -> kernels.Finished:
    """The result that replaces `first`. Refining raises the very similarity that is judged, so a failure stands."""
    moving, fixed, displacement = map(np.asarray, (prepared.moving, prepared.fixed, displacement))
    displacement = predicted_again(predict, moving, fixed, displacement, threads)
    second = kernels.finish(prepared, refined(moving, fixed, displacement, threads), threads=threads)
    return second if first.passed else replace(second, causes=first.causes, notes=first.notes)
