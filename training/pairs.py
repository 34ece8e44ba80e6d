"""Training pairs: two subjects in a shared random pose, each a little out of line and with a look of its own."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from hsganet.training import appearance
from hsganet.training.anatomy import Anatomy, Frame, Labels
from hsganet.training.network import Level, Triple
from hsganet.training.ops import sample, voxel_grid
from hsganet.training.tensors import upload_array


@dataclass(frozen=True)
class View:
    """One subject as the network sees it. Tensors are (1, C, x, y, z), at the network's input stride."""

    image: Tensor
    clean: Tensor  # the same anatomy with its own intensities, for the similarity loss
    source: Tensor  # where each cell lies on the subject's aligned grid
    labels: Labels | None
    whole: Tensor  # the subject's aligned grid, at its own resolution
    sharpness: float = 1.2  # the gain on what `clean` lacks of `whole`; above 1, it makes up for resampling twice
    grain: float = 0.0  # the noise on single voxels


@dataclass(frozen=True)
class Pair:
    moving: View
    fixed: View
    stride: int
    grid_voxels: int  # in the subjects' common grid, of which a pair may cover less
    focus: Triple | None  # a voxel in the brain, on which the fine levels train


@dataclass(frozen=True)
class PairCloseup:
    """The `Closeup` of a pair at half resolution: its changed images, with the subjects' finest detail put back."""

    pair: Pair

    def moving(self, level: Level) -> Tensor:
        return self._corners(self.pair.moving, level.offset_field())

    def fixed(self, level: Level) -> Tensor:
        return self._corners(self.pair.fixed, replace(level, field=torch.zeros_like(level.field)).offset_field())

    def _corners(self, view: View, field: Tensor) -> Tensor:
        def read(points: Tensor) -> Tensor:
            detail = sample(view.whole, sample(view.source, points)) - sample(view.clean, points)
            return sample(view.image, points) + view.sharpness * detail

        centres = voxel_grid(field.shape[2:], field.device) + field
        corners = torch.cat([read(centres - 0.25), read(centres + 0.25)], 1)
        return corners + view.grain * torch.randn_like(corners) * (corners > 0.02)


def at_half_resolution(volume: Tensor, source: Tensor) -> Tensor:
    """One of an Anatomy's half-resolution maps at points of its grid."""
    return sample(volume.float(), (source - 0.5) / 2)


def _place(anatomy: Anatomy, matrix: np.ndarray, cells: Tensor, stride: int) -> Tensor:
    """Where each cell lies on the subject's grid, when `matrix` acts about the two centres."""
    middle = (np.array(cells.shape[2:]) - 1) / 2
    shift = (np.array(anatomy.image.shape[2:]) - 1) / 2 - stride * matrix @ middle
    affine = upload_array(np.column_stack([stride * matrix, shift]), cells.device)
    return (affine[:, :3] @ cells.flatten(2) + affine[:, 3:]).view(cells.shape)


def _posed(
    rng: np.random.Generator, anatomy: Anatomy, pose: np.ndarray, cells: Tensor, stride: int, slip: float
) -> Tensor:
    """`_place`, with an error of size `slip` that stands for the affine's."""
    source = _place(anatomy, pose @ rng.normal(np.eye(3), slip), cells, stride)
    return source + upload_array(rng.normal(0, 70 * slip / anatomy.spacing, (1, 3, 1, 1, 1)), source.device)


def _plain_view(anatomy: Anatomy, source: Tensor) -> View:
    image = sample(anatomy.image, source)
    return View(image, image, source, anatomy.labels, anatomy.image)


def _reshaped(rng: np.random.Generator, anatomy: Anatomy, source: Tensor, cell_mm: float) -> Tensor:
    assert anatomy.shape is not None
    source += rng.uniform(0, 1.6) / anatomy.spacing * appearance.smooth_noise(source, 28 / cell_mm, channels=3)
    if rng.random() < 0.4:
        source += rng.uniform(0.1, 1) * at_half_resolution(anatomy.shape.growth, source)
    return source


def _changed_view(rng: np.random.Generator, anatomy: Anatomy, source: Tensor, cell_mm: float, head: bool) -> View:
    assert anatomy.shape is not None
    image = clean = sample(anatomy.image, source)
    if rng.random() < 0.8:
        image = appearance.remap_contrast(rng, image)
    if head or rng.random() < 0.3:
        surround = appearance.add_head if head else appearance.strip_badly
        image = surround(rng, image, at_half_resolution(anatomy.shape.outside, source), cell_mm)
    sharpness, grain = rng.uniform(0.4, 1.5), max(0, rng.uniform(-0.04, 0.05))
    return View(appearance.degrade(rng, image, cell_mm), clean, source, anatomy.labels, anatomy.image, sharpness, grain)


def plain_pair(moving: Anatomy, fixed: Anatomy, stride: int) -> Pair:
    """Two subjects as the runtime would prepare them."""
    frame = fixed.fitted or Frame(fixed.image.shape[2:], np.ones(3))
    cells = voxel_grid(tuple(n // stride for n in frame.shape), fixed.image.device)
    views = [_plain_view(anatomy, _place(anatomy, np.diag(frame.zoom), cells, stride)) for anatomy in (moving, fixed)]
    return Pair(views[0], views[1], stride, fixed.image.numel(), None)


def augmented_pair(
    rng: np.random.Generator, moving: Anatomy, fixed: Anatomy, stride: int, own_look: bool = False
) -> Pair:
    """Two subjects as they might come from elsewhere, on a grid cut down to the brain: the rest teaches nothing."""
    frame = fixed.fitted or Frame(tuple(16 * round(0.86 * n / 16) for n in fixed.image.shape[2:]), np.ones(3))
    cells = voxel_grid(tuple(n // stride for n in frame.shape), fixed.image.device)
    head = rng.random() < 0.15 and not own_look
    zoom = rng.uniform(1.0, 1.25) * frame.zoom.clip(1) if head else rng.uniform(0.95, 1.08) * frame.zoom
    turn = Rotation.from_rotvec(rng.normal(0, (9, 4, 4)), degrees=True).as_matrix()  # heads nod more than they roll
    pose = turn @ np.diag(zoom * np.exp(rng.normal(0, 0.04, 3)) * (rng.choice([-1, 1]), 1, 1))
    cell_mm, views = fixed.spacing * stride * abs(np.linalg.det(pose)) ** (1 / 3), []
    for anatomy in (moving, fixed):
        source = _posed(rng, anatomy, pose, cells, stride, slip=0.02 if head else 0.01)  # skulls mislead the affine
        source = _reshaped(rng, anatomy, source, cell_mm)
        views.append(_plain_view(anatomy, source) if own_look else _changed_view(rng, anatomy, source, cell_mm, head))
    focus = cast(Triple, tuple(int(n * rng.uniform(0.2, 0.8)) for n in frame.shape))
    return Pair(views[0], views[1], stride, fixed.image.numel(), focus)
