"""A synthetic T1-like, skull-stripped brain and a smoothly deformed partner, the same bit for bit everywhere."""

from dataclasses import dataclass

import numpy as np

from hsganet.kernels import model_files

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class PhantomPair:
    """Images in [0, 1] (float32) and their labels (uint8), with array axes running left, inferior and anterior.

    `displacement` is the truth, (3, X, Y, Z) in voxels: fixed(p) = moving(p + displacement(p)).
    """

    moving: np.ndarray
    fixed: np.ndarray
    moving_labels: np.ndarray
    fixed_labels: np.ndarray
    displacement: np.ndarray


def phantom_affine(shape: Shape) -> np.ndarray:
    """From a phantom's voxels to RAS millimetres about its centre."""
    axes = np.array([[-1, 0, 0], [0, 0, 1], [0, -1, 0]]) * np.divide((160, 192, 224), shape)
    return np.vstack([np.column_stack([axes, -axes @ (np.subtract(shape, 1) / 2)]), [0, 0, 0, 1]])


def phantom_pair(shape: Shape, seed: int = 0) -> PhantomPair:
    """The pair on a grid of `shape`, which it fills as a brain fills 160x192x224 voxels of 1 mm."""
    return PhantomPair(*model_files.draw_phantom(shape, seed))
