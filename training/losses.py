"""The terms of the loss, each a mean over the image. Equation numbers are the paper's."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hsganet.training.blocks import jacobian_determinant
from hsganet.training.ops import compose, voxel_grid
from hsganet.training.tensors import get_constant, sum_by_index


def mse(fixed: Tensor, warped: Tensor) -> Tensor:
    """Eq. 10."""
    return (fixed - warped).square().mean()


def _box_sum(x: Tensor, window: int) -> Tensor:
    x = F.pad(x, (window // 2,) * 6)
    for axis in (2, 3, 4):
        length = x.shape[axis] - window + 1
        x = sum((x.narrow(axis, start, length) for start in range(1, window)), x.narrow(axis, 0, length))
    return x


def local_correlations(fixed: Tensor, warped: Tensor, window: int = 9, floor: float = 1e-4) -> Tensor:
    """Around each voxel, in [-1, 1], over cubes of `window` voxels a side that shrink at the border.

    `floor` is added to each variance, so that flat regions score 0 and pull on nothing.
    """
    level = fixed.detach().mean()  # taking it out first keeps the variances from cancelling in FP32
    f, m = fixed - level, warped - level
    count, sum_f, sum_ff = _box_sum(torch.cat([torch.ones_like(f), f, f * f], 1), window).chunk(3, 1)
    mean_m, mean_mm, mean_fm = (_box_sum(torch.cat([m, m * m, f * m], 1), window) / count).chunk(3, 1)
    mean_f = sum_f / count
    variance_f = (sum_ff / count - mean_f.square()).clamp_min(0) + floor
    variance_m = (mean_mm - mean_m.square()).clamp_min(0) + floor
    return ((mean_fm - mean_f * mean_m) * (variance_f * variance_m).rsqrt()).clamp(-1, 1)


def local_ncc(fixed: Tensor, warped: Tensor, window: int = 9, floor: float = 1e-4) -> Tensor:
    """Eq. 11."""
    return local_correlations(fixed, warped, window, floor).mean()


def smoothness(field: Tensor) -> Tensor:
    """Eq. 13: the squared forward differences, averaged over voxels, components and axes."""
    return torch.stack([field.diff(dim=axis).square().mean() for axis in (2, 3, 4)]).mean()


def folding(field: Tensor, margin: float = 0.25) -> Tensor:
    """How far the Jacobian determinant of p + field(p), by forward differences, falls below `margin`."""
    corner = field[:, :, :-1, :-1, :-1]
    ahead = (field[:, :, 1:, :-1, :-1], field[:, :, :-1, 1:, :-1], field[:, :, :-1, :-1, 1:])
    return F.relu(margin - jacobian_determinant(there - corner for there in ahead)).mean()


def round_trip(there: Tensor, back: Tensor, scored: Tensor) -> Tensor:
    """How far the `scored` cells end from where they began, on average, after `there` and then `back`.

    Cells that `there` takes out of the window are left out, since `back` is unknown where they land.
    """
    landed = voxel_grid(there.shape[2:], there.device) + there.detach()
    last = get_constant(tuple(there.shape[2:]), there.device).view(1, 3, 1, 1, 1) - 1
    scored = scored & ((landed >= 0) & (landed <= last)).all(1, keepdim=True)
    return (compose(back, there).norm(dim=1, keepdim=True) * scored).sum() / scored.sum().clamp_min(1)


class Samples(NamedTuple):
    """Points of one image."""

    features: Tensor  # (P, C)
    points: Tensor  # (P, 3), in grid voxels
    labels: Tensor  # (P,)


def recognition(own: Samples, other: Samples, groups: Tensor) -> Tensor:
    """Cross-entropy of one image's labels, guessed from the nearest of the other image's mean features by label.

    So a structure gets the same features in every subject, and no classifier is tied to one set of labels. Position
    is a weak prior, which spares the features from telling apart what lies far apart. `groups` merges the labels
    into structures, and a label's own loss counts half as much as its structure's.
    """
    counts = sum_by_index(other.labels, torch.ones_like(other.points[:, 0]), len(groups))
    present = (counts > 0).float()

    def means(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(groups), values.shape[1]).index_add(0, other.labels, values)
        return sums / counts.clamp_min(1)[:, None]

    centres, prototypes = means(other.points), means(other.features)
    spread = means((other.points - centres[other.labels]).square().mean(1, keepdim=True))[:, 0] + 10**2
    prior = counts.clamp_min(1).log() - 1.5 * spread.log() - torch.cdist(own.points, centres).square() / spread / 2
    logits = 2 * own.features @ prototypes.T - prototypes.square().sum(1) + prior - 1e4 * (1 - present)
    chances = logits.softmax(1)
    of_label = chances.gather(1, own.labels[:, None])[:, 0]
    of_structure = (chances * (groups == groups[own.labels, None])).sum(1)
    return -(present[own.labels] * ((of_structure + 1e-4).log() + 0.5 * (of_label + 1e-4).log())).mean()


def label_corners(labels: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The labels at the eight voxels around each point (P, 3), and their trilinear weights. Both are (P, 8)."""
    last = get_constant(tuple(labels.shape), points.device) - 1
    points = torch.minimum(points.clamp_min(0), last)
    low = points.detach().floor()
    sides = torch.stack([low, torch.minimum(low + 1, last)], -1).long()
    shares = torch.stack([1 - (points - low), points - low], -1)
    found = labels[sides[:, 0, :, None, None], sides[:, 1, None, :, None], sides[:, 2, None, None, :]]
    weights = shares[:, 0, :, None, None] * shares[:, 1, None, :, None] * shares[:, 2, None, None, :]
    return found.flatten(1).long(), weights.flatten(1)


def soft_dice_loss(fixed: Tensor, corners: Tensor, weights: Tensor, sizes: Tensor) -> Tensor:
    """One minus the mean soft Dice (Eq. 14), from sampled points, so that no one-hot volume is ever warped.

    1 - Dice is the volume on which two shapes disagree over the sum of their sizes, so it adds up point by point.
    `fixed` (P,) and `corners` (P, 8) are labels, `weights` (P, 8) the volume that each corner stands for, and
    `sizes` each label's volume in the two images together. Label 0 and labels of size 0 are not scored.
    """
    scored = (sizes > 0) & (torch.arange(len(sizes), device=sizes.device) > 0)
    cost = torch.where(scored, 1 / sizes, 0) / scored.sum().clamp_min(1)
    return (weights * (corners != fixed[:, None]) * (cost[fixed, None] + cost[corners])).sum()


def compute_segmentation_losses(logits: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy and one minus the mean soft Dice of `logits` against `fractions`, both (N, C, X, Y, Z).

    Dice is summed over the batch and has squares in its denominator, so it is 1 where the probabilities equal the
    fractions. Class 0 is left out of it.
    """
    targets = fractions.movedim(1, -1).flatten(0, 3)
    log_probabilities = logits.movedim(1, -1).flatten(0, 3).log_softmax(1, dtype=torch.float32)
    probabilities = log_probabilities.exp()
    overlap = (probabilities * targets).sum(0)
    dice = (2 * overlap + 1) / ((probabilities * probabilities).sum(0) + targets.square().sum(0) + 1)
    return -(targets * log_probabilities).sum() / len(targets), 1 - dice[1:].mean()
