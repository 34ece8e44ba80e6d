"""A training subject, aligned once to a common grid, with the maps that augmentation and the loss look up."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from nibabel.affines import voxel_sizes
from scipy import ndimage
from torch import Tensor

from hsganet import kernels
from hsganet.training.ops import warp
from hsganet.training.structures import Structures

BACKGROUND = 0.1  # a prepared image is darker than this outside the anatomy
_VENTRICLE_GROWTH = 4.0  # volumes gained under the whole flow


@dataclass(frozen=True)
class Labels:
    """A label map on its scan's own grid, so that it is never resampled twice."""

    indices: Tensor  # (X, Y, Z): 0, 1, 2, ...
    from_grid: Tensor  # (3, 4): common grid -> this map's voxels
    sizes: Tensor  # each index's volume, in voxels of the common grid
    interest: Tensor  # (1, 1, X/2, Y/2, Z/2): how densely the Dice loss should sample here


@dataclass(frozen=True)
class Shape:
    """What augmentation needs to know of a brain, at half resolution."""

    outside: Tensor  # (1, 1, x, y, z): mm from the foreground's surface, negative inside
    growth: Tensor  # (1, 3, x, y, z), half precision: a displacement in grid voxels that enlarges the ventricles


@dataclass(frozen=True)
class Frame:
    """A model's grid, about the centre of the common grid."""

    shape: tuple[int, ...]
    zoom: np.ndarray  # the sides of its voxel, in voxels of the common grid


@dataclass(frozen=True)
class Anatomy:
    image: Tensor  # (1, 1, X, Y, Z)
    spacing: float  # mm
    shape: Shape | None
    labels: Labels | None
    fitted: Frame | None = None  # if the model's grid is not the common one

    def to(self, device: torch.device) -> "Anatomy":
        shape, labels = (
            part and replace(part, **{name: tensor.to(device) for name, tensor in vars(part).items()})
            for part in (self.shape, self.labels)
        )
        return replace(self, image=self.image.to(device), shape=shape, labels=labels)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Numbering:
    every: Structures  # numbers all the labels of a dataset 1, 2, ...
    structures: Structures
    groups: np.ndarray  # the structure that each of those numbers belongs to


def _outside(half: np.ndarray, cell_mm: float) -> np.ndarray:
    foreground = ndimage.binary_fill_holes(half > BACKGROUND)
    distance = ndimage.distance_transform_edt
    return cell_mm * np.where(foreground, 0.5 - distance(foreground), distance(~foreground) - 0.5)


def _ventricle_growth(half: np.ndarray, outside: np.ndarray) -> Tensor:
    """A flow whose only source is the dark voxels deep in the brain: they swell, and tissue keeps its volume."""
    source = torch.from_numpy(np.clip((0.42 - half) / 0.12, 0, 1) * (outside < -20)).float()
    frequencies = [2 * torch.pi * torch.fft.fftfreq(n) for n in source.shape]
    waves = torch.stack(torch.meshgrid(*frequencies, indexing="ij"))
    squared = waves.square().sum(0).clamp_min(1e-9)
    spectrum = torch.fft.fftn(source) * torch.exp(-0.4 * squared) / squared
    halvings = 5
    field = torch.fft.ifftn(1j * waves * spectrum, dim=(1, 2, 3)).real[None] * _VENTRICLE_GROWTH / 2**halvings
    for _ in range(halvings):
        field = field + warp(field, field)
    return (2 * field).half()


def _labels(volume: kernels.Volume, prepared: kernels.Prepared, numbering: Numbering) -> Labels:
    indices, groups = numbering.every.index(volume.data), numbering.groups
    from_grid = np.linalg.inv(volume.affine) @ prepared.affine @ prepared.grid_to_world
    sizes = np.bincount(indices.ravel("K"), minlength=len(groups)) / abs(np.linalg.det(from_grid))
    group_sizes = np.bincount(groups, sizes)[groups]
    # A small structure's every voxel weighs more in the mean Dice, so it gets more of the samples.
    interest = np.where(groups > 0, (1 + group_sizes / sizes[1:].sum() * 2000) ** -0.6, 0.02)
    interest[0] = 0
    to_half = from_grid @ np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])
    coarse = ndimage.affine_transform(indices, to_half, output_shape=[n // 2 for n in prepared.fixed.shape], order=0)
    spread = ndimage.gaussian_filter(interest[coarse].astype(np.float32), 1.0)
    return Labels(
        torch.from_numpy(np.ascontiguousarray(indices, np.uint8 if len(groups) <= 256 else np.int32)),
        torch.from_numpy(from_grid[:3]).float(),
        torch.from_numpy(sizes).float(),
        torch.from_numpy(spread)[None, None] + 5e-4,
    )


def anatomy_of(
    prepared: kernels.Prepared,
    labels: kernels.Volume | None,
    numbering: Numbering | None,
    for_augmentation: bool,
    fitted: kernels.Prepared | None = None,
) -> Anatomy:
    """The moving side of `prepared`, which has the runtime's own affine and intensity window.

    `fitted` is its fixed side on the model's grid, if that is a fitted one.
    """
    spacing = float(np.linalg.norm(prepared.grid_to_world[:3, 0]))
    image, shape = torch.from_numpy(prepared.moving)[None, None], None
    if for_augmentation:
        half = F.avg_pool3d(image, 2)[0, 0].numpy()
        outside = _outside(half, 2 * spacing)
        shape = Shape(torch.from_numpy(outside).float()[None, None], _ventricle_growth(half, outside))
    frame = Frame(fitted.fixed.shape, voxel_sizes(fitted.grid_to_world) / spacing) if fitted else None
    return Anatomy(image, spacing, shape, _labels(labels, prepared, numbering) if labels and numbering else None, frame)
