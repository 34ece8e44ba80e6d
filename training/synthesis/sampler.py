"""Random tensors on one device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hsganet.training.tensors import apply_axis_matrices, get_constant


@dataclass(frozen=True)
class Sampler:
    """Draws from the default generator of `device`. With no `shape`, a result is a 0-dimensional tensor."""

    device: torch.device

    def draw_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high)

    def draw_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)

    def draw_bernoulli(self, probability: float, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device) < probability

    def draw_optional(self, probability: float, low: float, high: float, *shape: int) -> Tensor:
        """Draw uniformly from [`low`, `high`] with `probability`, and return 0 otherwise."""
        return self.draw_bernoulli(probability, *shape) * self.draw_uniform(low, high, *shape)

    def draw_index(self, weights: Tensor) -> Tensor:
        """Draw an index of shape (1,), with probabilities proportional to `weights`."""
        cumulative = weights.cumsum(0)
        return (cumulative[:-1] <= self.draw_uniform(0, 1) * cumulative[-1]).sum(0, keepdim=True)

    def draw_smooth_noise(self, shape: Sequence[int], spacing: float, channels: int = 1) -> Tensor:
        """Draw unit-variance Gaussian noise (1, `channels`, *`shape`) with control points `spacing` voxels apart."""
        matrices, spacing = [], max(spacing, 1)
        for length in shape:
            knots = torch.arange(-1, int(length / spacing) + 2, device=self.device)
            distances = torch.arange(length, device=self.device)[:, None] / spacing - knots
            matrices.append(torch.exp(-1.5 * distances.square()) * (distances.abs() < 3))
        matrices = [matrix / matrix.norm(dim=1, keepdim=True) for matrix in matrices]
        return apply_axis_matrices(self.draw_normal(1, channels, *(m.shape[1] for m in matrices)), matrices)

    def draw_rotation(self, std_degrees: tuple[float, float, float], gain: Tensor | float = 1) -> Tensor:
        """Draw a (3, 3) rotation whose rotation vector is normal, with `gain` times `std_degrees` on each axis."""
        vector = torch.deg2rad(self.draw_normal(3) * get_constant(std_degrees, self.device) * gain)
        angle, identity = vector.norm().clamp_min(1e-6), torch.eye(3, device=self.device)
        skew = torch.linalg.cross(identity, (vector / angle).expand(3, 3))
        return identity + angle.sin() * skew + (1 - angle.cos()) * skew @ skew
