"""The training loss of one pair: each term at each level that the network reports."""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor

from hsganet.training import losses
from hsganet.training.anatomy import BACKGROUND, Labels
from hsganet.training.network import Level
from hsganet.training.ops import sample, warp
from hsganet.training.pairs import Pair, View, at_half_resolution
from hsganet.training.presets import Recipe
from hsganet.training.tensors import get_constant, sum_by_index

_NCC_WINDOWS = {1: 9, 2: 5, 4: 3, 8: 3}  # cells, by stride
_DICE_POINTS, _RECOGNITION_POINTS = 32_000, 10_000


def _at(volume: Tensor, points: Tensor) -> Tensor:
    """(P, C) values at (P, 3) points."""
    return sample(volume, points.T[None, :, :, None, None]).view(volume.shape[1], -1).T


def _label_voxels(view: View, labels: Labels, points: Tensor, stride: int) -> Tensor:
    source = _at(view.source, (points - (stride - 1) / 2) / stride)
    matrix = labels.from_grid
    return source @ matrix[:, :3].T + matrix[:, 3]


def _nearest_labels(view: View, labels: Labels, points: Tensor, stride: int) -> Tensor:
    nearest = _label_voxels(view, labels, points, stride).round().long().clamp_min(0)
    nearest = torch.minimum(nearest, get_constant(tuple(labels.indices.shape), nearest.device).long() - 1)
    return labels.indices[nearest[:, 0], nearest[:, 1], nearest[:, 2]].long()


def _source_at(view: View, scale: int) -> Tensor:
    """The view's source at about the centres of cells `scale` times as large."""
    centres = slice(scale // 2, None, scale)
    return view.source[:, :, centres, centres, centres]


def _draw_points(density: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Points (P, 3) in cells, drawn in proportion to `density`, and the cells' worth of volume each stands for."""
    total = density.flatten().double().cumsum(0)
    evenly = (torch.arange(count, device=total.device) + torch.rand(count, device=total.device).double()) / count
    chosen = torch.searchsorted(total, evenly * total[-1]).clamp_max(len(total) - 1)
    height, width = density.shape[3:]
    cells = torch.stack([chosen // (height * width), chosen // width % height, chosen % width], 1)
    jitter = torch.rand(count, 3, device=total.device) - 0.5
    return cells + jitter, total[-1].float() / count / density.flatten()[chosen]


def _recognition(pair: Pair, anatomy: Tensor, stride: int, groups: Tensor) -> Tensor:
    samples = []
    for view, features in zip((pair.moving, pair.fixed), anatomy.chunk(2), strict=True):
        assert view.labels is not None
        density = at_half_resolution(view.labels.interest, _source_at(view, stride // pair.stride))
        cells, _ = _draw_points(density, _RECOGNITION_POINTS)
        points = (cells + 0.5) * stride - 0.5
        labels = _nearest_labels(view, view.labels, points, pair.stride)
        samples.append(losses.Samples(_at(features, cells).float(), points, labels))
    return (losses.recognition(samples[0], samples[1], groups) + losses.recognition(samples[1], samples[0], groups)) / 2


def _dice(pair: Pair, level: Level, moving: Labels, fixed: Labels, groups: Tensor) -> tuple[Tensor, Tensor]:
    """The Dice loss of the structures, and of the labels that they are merged from."""
    source = level.crop(_source_at(pair.fixed, level.stride // pair.stride))
    cells, volumes = _draw_points(at_half_resolution(fixed.interest, source), _DICE_POINTS)
    here = (cells + get_constant(level.origin, cells.device) + 0.5) * level.stride - 0.5
    there = here + _at(level.field, cells) * level.stride
    wanted = _nearest_labels(pair.fixed, fixed, here, pair.stride)
    found, shares = losses.label_corners(moving.indices, _label_voxels(pair.moving, moving, there, pair.stride))
    weights = shares * (volumes * level.stride**3)[:, None]
    sizes = moving.sizes + fixed.sizes
    structure_sizes = sum_by_index(groups, sizes, len(groups))
    # A label that one subject lacks, or that is a few voxels, would only add noise.
    sizes = sizes * (moving.sizes > 0) * (fixed.sizes > 0) * (sizes > 2e-4 * sizes[1:].sum())
    structures = losses.soft_dice_loss(groups[wanted], groups[found], weights, structure_sizes)
    return structures, losses.soft_dice_loss(wanted, found, weights, sizes)


def objective(pair: Pair, levels: list[Level], recipe: Recipe, groups: Tensor) -> dict[str, Tensor]:
    """The weighted terms of the loss. `groups` gives each label's structure.

    A window counts by the share of the grid that it covers, so the terms keep their balance at every level. The
    distance there and back is the exception: it is a mean over the window's anatomy.
    """
    terms: dict[str, Tensor] = defaultdict(lambda: levels[0].field.new_zeros(()))
    for level in levels:
        weight = level.weight * level.field[0, 0].numel() * level.stride**3 / pair.grid_voxels
        moving, fixed = (F.avg_pool3d(v.clean, level.stride // pair.stride) for v in (pair.moving, pair.fixed))
        warped, fixed = warp(moving, level.offset_field()), level.crop(fixed)
        terms["smoothness"] += weight * recipe.smoothness * losses.smoothness(level.field)
        if recipe.ncc:
            terms["ncc"] += weight * recipe.ncc * (1 - losses.local_ncc(fixed, warped, _NCC_WINDOWS[level.stride]))
        if recipe.mse:
            terms["mse"] += weight * recipe.mse * losses.mse(fixed, warped)
        if recipe.folding:
            terms["folding"] += weight * recipe.folding * losses.folding(level.field)
        if level.back is not None:
            missed = losses.round_trip(level.field, level.back, fixed > BACKGROUND)
            terms["consistency"] += level.weight * recipe.consistency * level.stride * missed
        if recipe.dice and pair.moving.labels and pair.fixed.labels:
            dice, fine = _dice(pair, level, pair.moving.labels, pair.fixed.labels, groups)
            terms["dice"] += level.weight * (recipe.dice * dice + recipe.fine_dice * fine)
            if recipe.recognition and level.anatomy is not None:
                terms["recognition"] += recipe.recognition * _recognition(pair, level.anatomy, level.stride, groups)
    return terms
