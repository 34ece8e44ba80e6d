"""The operators as the paper and PyTorch define them, with no thought for speed."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsganet.training.ops import voxel_grid


def roll_loop(x: Tensor, k: int) -> Tensor:
    """Algorithm 1, line by line."""
    relative = x - x  # the term m = 0
    for axis in (2, 3, 4):
        m = 1
        while m * k < x.shape[axis]:
            relative = torch.maximum(relative, x - x.roll(m * k, axis))
            m += 1
    return torch.cat([x, relative], 1)


def sample(volume: Tensor, points: Tensor, mode: str = "bilinear") -> Tensor:
    """`grid_sample` in double precision, at voxel coordinates."""
    last = torch.tensor([max(n - 1, 1) for n in volume.shape[2:]], dtype=torch.float64)
    grid = (points.double().movedim(1, -1) * 2 / last - 1).flip(-1)
    return F.grid_sample(volume.double(), grid, mode, "border", align_corners=True)


def warp(volume: Tensor, displacement: Tensor, nearest: bool = False) -> Tensor:
    return sample(volume, displacement + voxel_grid(displacement.shape[2:]), "nearest" if nearest else "bilinear")


def compose(field: Tensor, step: Tensor) -> Tensor:
    scale = step.shape[2] // field.shape[2]
    return step + scale * sample(field, (step.double() + voxel_grid(step.shape[2:]) + 0.5) / scale - 0.5)
