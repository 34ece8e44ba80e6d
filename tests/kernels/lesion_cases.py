"""Synthetic lesions in labelled scans, and how far a masked registration strays from the lesion-free one."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from hsganet import kernels
from hsganet.kernels import Volume

DARK, GRAY, BRIGHT = 0.15, 0.55, 1.8  # relative to white matter
# name: (sphere centres in mm from the brain's centroid along L, A, S; radius in mm; intensity)
LESIONS = {
    "10 ml, dark, one-sided": ([(32, 0, 14)], 13.5, DARK),
    "24 ml, gray, one-sided": ([(32, 0, 14)], 18, GRAY),
    "72 ml, dark, one-sided": ([(32, 0, 14)], 26, DARK),
    "120 ml, bright, cortical": ([(-42, -10, 20)], 33, BRIGHT),
    "10 ml, bright, cortical": ([(-50, 15, 20)], 14.5, BRIGHT),
    "20 ml, bright, bilateral": ([(28, -20, 22), (-28, -20, 22)], 13.5, BRIGHT),
    "120 ml, dark, bilateral": ([(34, 0, 14), (-34, 0, 14)], 24.5, DARK),
    "30 ml, gray, midline": ([(0, 40, 15)], 19.5, GRAY),
    "110 ml, dark, midline": ([(0, 5, 15)], 30, DARK),
}


def add_lesion(subject, name):
    """Return the scan with the named lesion, and the lesion's boolean map."""
    centres, radius, intensity = LESIONS[name]
    brain = subject.data > 0
    centroid = np.array(
        [np.average(np.arange(n), weights=brain.sum(tuple({0, 1, 2} - {a}))) for a, n in enumerate(brain.shape)]
    )
    axes = [
        (i - c) * s for i, c, s in zip(np.ogrid[tuple(map(slice, brain.shape))], centroid, subject.spacing, strict=True)
    ]
    lesion = np.zeros_like(brain)
    for centre in centres:
        lesion |= sum((axis - c) ** 2 for axis, c in zip(axes, centre, strict=True)) <= radius**2
    lesion &= brain
    return Volume(np.where(lesion, np.float32(intensity), subject.data), subject.affine), lesion


@dataclass(frozen=True)
class LesionError:
    dice: float
    volume_ratio: float
    rim_error_mm: float
    """The mean distance between the two transforms over the tissue within 5 mm of the lesion."""


def measure_lesion_error(subject, lesion, field, expected_field):
    """Compare two fields that resample `subject`'s space onto one other grid, in and around `lesion`."""
    box = tuple(slice(max(i.min() - 6, 0), i.max() + 7) for i in np.nonzero(lesion))
    rim = np.zeros_like(lesion)
    rim[box] = ndimage.distance_transform_edt(~lesion[box], subject.spacing) <= 5
    points = apply_affine(subject.affine, np.argwhere(rim & ~lesion & (subject.data > 0))[::10])
    distances = np.linalg.norm(
        kernels.unmap_points(field, points) - kernels.unmap_points(expected_field, points), axis=1
    )
    warped, expected = (
        kernels.resample(Volume(lesion, subject.affine), f, nearest=True) > 0 for f in (field, expected_field)
    )
    dice = 2 * (warped & expected).sum() / (warped.sum() + expected.sum())
    return LesionError(float(dice), float(warped.sum() / expected.sum()), float(distances.mean()))
