"""Augmentation of how a brain looks: other scanners, other preprocessing, and the rest of the head."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hsganet.training.tensors import upload_array


def smooth_noise(like: Tensor, cells: float, channels: int = 1) -> Tensor:
    """Noise on the grid of `like` that varies over about `cells` of its cells."""
    coarse = [int(n / cells) + 2 for n in like.shape[2:]]
    noise = torch.randn(1, channels, *coarse, device=like.device)
    return F.interpolate(noise, like.shape[2:], mode="trilinear", align_corners=True)


def _lookup(x: Tensor, knots: np.ndarray, values: np.ndarray) -> Tensor:
    """A piecewise-linear function of `x`, constant beyond its knots."""
    table = upload_array(np.interp(np.linspace(knots[0], knots[-1], 1024), knots, values), x.device)
    return table[((x - knots[0]) * (1023 / (knots[-1] - knots[0]))).clamp_(0, 1023).long()]


def remap_contrast(rng: np.random.Generator, image: Tensor) -> Tensor:
    """Another T1 sequence: a random rising curve from old to new intensities."""
    rises = np.exp(rng.normal(0, 0.3, 5))
    curve = np.concatenate([[0], rises.cumsum() / rises.sum()]) ** np.exp(rng.normal(-0.1, 0.35))
    return _lookup(image, np.linspace(0, 1, 6), curve)


def add_head(rng: np.random.Generator, image: Tensor, outside: Tensor, cell_mm: float) -> Tensor:
    """Wrap a stripped brain in fluid, dura, bone, marrow and scalp, with soft tissue below it."""
    layers = np.array(  # thickness in mm and brightness, each as a range
        [
            (0.5, 4, 0.05, 0.35),
            (0.7, 2, 0.15, 0.7),
            (1.0, 3, 0.0, 0.2),
            (1.0, 3, 0.1, 0.9),
            (1.5, 3, 0.0, 0.2),
            (1.5, 3, 0.6, 1.6),
            (2.0, 5, 0.6, 1.6),
            (1.5, 3, 0.0, 0.0),
        ]
    )
    depths = np.concatenate([[0], rng.uniform(layers[:, 0], layers[:, 1]).cumsum()])
    brightness = np.concatenate([[rng.uniform(0.1, 0.4)], rng.uniform(layers[:, 2], layers[:, 3])])
    texture = smooth_noise(image, 6 / cell_mm)
    shell = _lookup(outside * (0.3 * smooth_noise(image, 30 / cell_mm)).exp(), depths, brightness)
    inferior = torch.linspace(-1, 1, image.shape[3], device=image.device).view(-1, 1)
    below = ((inferior - rng.uniform(0.0, 0.4)) * 6).clamp(0, 1) * ((outside - 2) / 3).clamp(0, 1)
    head = torch.lerp(shell * (1 + 0.25 * texture), 0.5 + 0.6 * texture, below).clamp_min(0)
    return torch.maximum(image, head * (outside / cell_mm + 0.7).clamp(0, 1))


def strip_badly(rng: np.random.Generator, image: Tensor, outside: Tensor, cell_mm: float) -> Tensor:
    """A ragged brain mask: usually too wide, sometimes cutting into the cortex."""
    margin = rng.uniform(-1, 5) + rng.uniform(0, 2) * smooth_noise(image, 25 / cell_mm)
    return add_head(rng, image, outside, cell_mm) * ((margin - outside) / cell_mm + 0.5).clamp(0, 1)


def _thicken_slices(rng: np.random.Generator, image: Tensor, cell_mm: float) -> Tensor:
    size, axis = list(image.shape[2:]), rng.integers(3)
    size[axis] = max(2, round(size[axis] * min(1, cell_mm / rng.uniform(2.2, 6))))
    return F.interpolate(F.adaptive_avg_pool3d(image, (size[0], size[1], size[2])), image.shape[2:], mode="trilinear")


def degrade(rng: np.random.Generator, image: Tensor, cell_mm: float) -> Tensor:
    """Another scanner: a bias field, thick slices or blur, and noise, then the intensity window again."""
    if rng.random() < 0.6:
        image = image * (rng.uniform(0, 0.2) * smooth_noise(image, 90 / cell_mm)).exp()
    if rng.random() < 0.15:
        image = _thicken_slices(rng, image, cell_mm)
    elif rng.random() < 0.3:
        image = torch.lerp(image, F.avg_pool3d(image, 3, stride=1, padding=1), rng.uniform(0, 0.4))
    if rng.random() < 0.4:
        noise = torch.randn_like(image)
        image = image + rng.uniform(0, 0.035) * noise * (image > 0 if rng.random() < 0.6 else 1)
    sparse = image.flatten()[::37].sort(descending=True).values
    top = sparse.index_select(0, (sparse >= sparse.mean()).sum(0, keepdim=True) // 100).clamp_min(1e-3)
    return (image * (rng.uniform(0.92, 1.05) / top)).clamp(0, 1)
