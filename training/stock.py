"""The operators of ops.py from PyTorch's own: slower, but they need no library and `torch.compile` sees into them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hsganet.kernels.operators import Sampling


def max_relative(x: Tensor, k: int) -> Tensor:
    least = x
    for axis in (2, 3, 4):
        window, covered, rolls = x, 1, -(-x.shape[axis] // k)
        while covered < rolls:  # a window that doubles: log2(rolls) passes
            step = min(covered, rolls - covered)
            window = torch.minimum(window, window.roll(step * k, axis))
            covered += step
        least = torch.minimum(least, window)
    return torch.cat([x, x - least], 1)


def sampled(volume: Tensor, field: Tensor, sampling: Sampling) -> Tensor:
    """Nothing here copies from the host, which a CUDA graph can't capture."""
    scale = field.shape[2] // volume.shape[2] if sampling == Sampling.COMPOSE else 1
    grid = []
    for axis, coordinate in enumerate(field.float().unbind(1)):
        if sampling != Sampling.SAMPLE:
            index = torch.arange(field.shape[2 + axis], dtype=torch.float32, device=field.device)
            coordinate = coordinate + index.view(-1, *[1] * (2 - axis))
        if scale > 1:
            coordinate = (coordinate + 0.5) / scale - 0.5
        grid.append(coordinate * (2 / max(volume.shape[2 + axis] - 1, 1)) - 1)
    mode = "nearest" if sampling == Sampling.WARP_NEAREST else "bilinear"
    values = F.grid_sample(volume.float(), torch.stack(grid[::-1], -1), mode, "border", align_corners=True)
    return (field + scale * values if sampling == Sampling.COMPOSE else values).to(volume.dtype)
