"""The pyramid's last stage, which sees single voxels at the cost of half resolution.

Each cell of 2x2x2 voxels is read at two opposite corners. Those make a body-centred lattice, with neighbours 1.7
voxels apart and no blur, and a convolution takes them as two channels.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.training import gpu_ops
from hsganet.training.blocks import Head, jacobian_determinant, roughness
from hsganet.training.convolution import Conv
from hsganet.training.gpu_ops import apply_layer
from hsganet.training.network import Closeup, Level, Triple, crop
from hsganet.training.ops import is_gpu_inference, voxel_grid, warp

_FILTERS, _FORCES = 8, 16
_FLAT = 0.025  # the contrast below which a neighbourhood counts as featureless
_SHARPENING, _SMOOTHING, _RETREAT = 0.15, 0.12, 0.3
_NEARLY_FOLDED = 0.02  # a Jacobian determinant
_RECALL_GAIN = 4  # makes up for the low rate at which heads learn


class WholeImages:
    """The `Closeup` of the network's own two inputs."""

    def __init__(self, moving: Tensor, fixed: Tensor) -> None:
        self._moving = torch.cat([moving[:, :, :-1, :-1, :-1], moving[:, :, 1:, 1:, 1:]], 1)
        self._fixed = fixed

    def moving(self, level: Level) -> Tensor:
        # A slice and a column, not a whole grid of indices, which an export would have to store. The clamp changes
        # nothing, but stops OpenVINO from adding the two up and storing that for each call.
        depth, *sides = level.field.shape[2:]
        device = level.field.device
        field = (2 * level.field + voxel_grid((depth, 1, 1), device)).clamp_min(-1e6)
        return warp(self._moving, field + voxel_grid((1, *sides), device))

    def fixed(self, level: Level) -> Tensor:
        return torch.cat([self._fixed[:, :, corner::2, corner::2, corner::2] for corner in (0, 1)], 1)


class StridedImages:
    """`WholeImages` without its copies, for kernels that read strided views in place. It can't be exported."""

    def __init__(self, moving: Tensor, fixed: Tensor) -> None:
        self._moving, self._fixed = _view_diagonal_pairs(moving), _view_diagonal_pairs(fixed)[:, :, ::2, ::2, ::2]
        self._cell_indices = voxel_grid(self._fixed.shape[2:], fixed.device)

    def moving(self, level: Level) -> Tensor:
        return warp(self._moving, self._cell_indices.add(level.field, alpha=2))

    def fixed(self, level: Level) -> Tensor:
        return self._fixed


def _view_diagonal_pairs(image: Tensor) -> Tensor:
    """(N, 1, X, Y, Z) as (N, 2, X - 1, Y - 1, Z - 1): each voxel, and its neighbour at (+1, +1, +1)."""
    strides = image.stride()[2:]
    shape = (len(image), 2, *(side - 1 for side in image.shape[2:]))
    return image.as_strided(shape, (image.stride(0), sum(strides), *strides))


def _lattice_filters() -> Tensor:
    """(8, 2, 3, 3, 3): at each corner, its brightness less its surroundings', and then its three derivatives."""
    corners = torch.tensor([0.0, 1.0])
    offsets = 2 * (voxel_grid((3, 3, 3)) - 1) + (corners - corners[:, None]).view(2, 2, 1, 1, 1, 1)

    def total(x: Tensor) -> Tensor:
        return x.sum((1, 2, 3, 4), keepdim=True)

    def gaussian(sigma: float) -> Tensor:
        weights = torch.exp(-offsets.square().sum(2) / (2 * sigma**2))
        return weights / total(weights)

    near = gaussian(1.1)
    slopes = [(near * (along - total(near * along)), along) for along in offsets.unbind(2)]
    return torch.cat([2 * (gaussian(0.5) - gaussian(2.0)), *(taps / total(taps * along) for taps, along in slopes)])


class NormalizedEdges(nn.Conv3d):
    """Zero-sum filters, divided by their root mean square over the channels.

    Edges are faint beside the brightness, which would leak into other filters as they train. It would also leak in
    through bf16, so mixed-precision training leaves them in FP32.
    """

    epsilon = _FLAT**2

    def compute_zero_sum_weight(self) -> Tensor:
        return self.weight - self.weight.mean((1, 2, 3, 4), keepdim=True)

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False) if self.training else nullcontext():
            edges = F.conv3d(input, self.compute_zero_sum_weight(), padding=1)
        return edges * (edges.square().mean(1, keepdim=True) + self.epsilon).rsqrt()


class Detail(nn.Module):
    """Small steps along products of the two images' difference and their sum, in contrast-normalised edge filters.

    It starts as the symmetric demons force, and like it is zero wherever the images agree.
    """

    def __init__(self, passes: int = 2) -> None:
        super().__init__()
        self.filters = NormalizedEdges(2, _FILTERS, 3, padding=1, bias=False)
        self.difference = Conv(_FILTERS, _FORCES, 1, bias=False)
        self.sum = Conv(_FILTERS, _FORCES, 1)
        self.heads = nn.ModuleList(Head(_FORCES, bias=False) for _ in range(passes))
        with torch.no_grad():
            self.filters.weight.copy_(_lattice_filters())
            for corner, axis in ((corner, axis) for corner in range(2) for axis in range(3)):
                force = 2 * axis + corner
                self.difference.weight[force] = torch.eye(_FILTERS)[corner].view(-1, 1, 1, 1)
                self.sum.weight[force] = torch.eye(_FILTERS)[2 + force].view(-1, 1, 1, 1)
                self.sum.get_parameter("bias")[force] = 0
                for head in self.heads:
                    head.get_parameter("weight")[axis, force] = 0.14 / 27

    def _forces(self, target: Tensor, closeup: Closeup, level: Level) -> Tensor:
        # Single voxels are too rough to say how an earlier step should have gone.
        edges = self.filters(closeup.moving(replace(level, field=level.field.detach())))
        return apply_layer(self.difference, target - edges, multiplier=self.sum(target + edges))

    def forward(self, closeup: Closeup, level: Level, gain: Tensor | None = None) -> Level:
        target = self.filters(closeup.fixed(level))
        for head in self.heads:
            forces = self._forces(target, closeup, level)
            # Added, not composed: reading the field between its cells would blur away as much as these steps gain.
            level = replace(level, field=level.field + head(forces if gain is None else forces * gain))
        return level


def _slopes(field: Tensor) -> list[Tensor]:
    """The central differences along each axis. The border repeats."""
    padded = F.pad(field, (1,) * 6, mode="replicate")

    def shifted(axis: int, by: int) -> Tensor:
        return crop(padded, cast(Triple, tuple(1 + by * (a == axis) for a in range(3))), field.shape[2:])

    return [(shifted(axis, 1) - shifted(axis, -1)) / 2 for axis in range(3)]


def _bind_first_order_composition(field: Tensor) -> Callable[[Tensor], Tensor]:
    """The function from a step to `field + step + J step`, where J holds the central differences of `field`."""
    if is_gpu_inference(field):
        return partial(gpu_ops.compose_first_order, field)
    slopes = _slopes(field.detach())
    return lambda step: sum((slope * part for slope, part in zip(slopes, step.split(1, 1), strict=True)), field + step)


def _near_folds(field: Tensor) -> Tensor:
    """1 within a cell of where the Jacobian determinant is clearly negative, and 0 away from any that is near zero."""
    determinant = (
        gpu_ops.compute_determinant(field) if is_gpu_inference(field) else jacobian_determinant(_slopes(field))
    )
    return F.max_pool3d((0.5 - determinant / _NEARLY_FOLDED / 2).clamp(0, 1), 3, stride=1, padding=1)


class ComposedDetail(Detail):
    """Four steps, composed with the field to first order, which neither blurs it nor folds it where it is squeezed.

    Each step also filters the sum of those before it. The result is sharpened, since it will be read between its
    cells; but around a fold it is smoothed, and the steps are shortened. There is no `gain`: one learnt here didn't
    carry over to other subjects.
    """

    def __init__(self) -> None:
        super().__init__(passes=4)
        self.recalls = nn.ModuleList(Head(3, bias=False) for _ in self.heads[1:])

    def forward(self, closeup: Closeup, level: Level, gain: Tensor | None = None) -> Level:
        target, compose = self.filters(closeup.fixed(level)), _bind_first_order_composition(level.field)
        steps = self.heads[0](self._forces(target, closeup, level))
        for head, recall in zip(self.heads[1:], self.recalls, strict=True):
            filtered_steps = apply_layer(recall, steps, scale=_RECALL_GAIN, residual=steps)
            forces = self._forces(target, closeup, replace(level, field=compose(steps)))
            steps = apply_layer(head, forces, residual=filtered_steps)
        field = compose(steps)
        rough = roughness(field)
        sharp = field + _SHARPENING * rough
        retreat = (_SHARPENING + _SMOOTHING) * rough + _RETREAT * (field - level.field)
        return replace(level, field=sharp - _near_folds(sharp.detach()) * retreat)
