"""What a scanner and the runtime do to an image: bias, slice thickness, noise, field of view, intensity window."""

import torch
from torch import Tensor

from hsganet.training.ops import voxel_grid
from hsganet.training.synthesis.sampler import Sampler
from hsganet.training.tensors import apply_axis_matrices, get_constant


def _project_grid(shape: torch.Size, direction: Tensor) -> Tensor:
    """Return each voxel's offset from the centre of a grid of `shape` along `direction` (3,), in voxels."""
    middle = get_constant(tuple((n - 1) / 2 for n in shape), direction.device)
    return (direction @ voxel_grid(shape, direction.device).flatten(2) - direction @ middle).view(1, 1, *shape)


def draw_bias_field(sampler: Sampler, shape: torch.Size, voxel_mm: float, max_std: float, coil_share: float) -> Tensor:
    """Draw a multiplicative bias field (1, 1, *`shape`).

    Its logarithm is smooth noise of standard deviation up to `max_std`. With probability `coil_share` it also has a
    surface coil's gradient, of up to a factor of 6 over 150 mm.
    """
    direction = sampler.draw_normal(3)
    slope = sampler.draw_optional(coil_share, 0.003, 0.012) * voxel_mm / direction.norm().clamp_min(1e-3)
    noise = max_std * sampler.draw_uniform(0, 1) ** 2 * sampler.draw_smooth_noise(shape, 70 / voxel_mm)
    return (noise + _project_grid(shape, direction * slope)).exp()


def simulate_slices(image: Tensor, thicknesses: Tensor, phases: Tensor) -> Tensor:
    """Average `image` over slices, and interpolate linearly back to its grid.

    Args:
        image: (1, C, X, Y, Z).
        thicknesses: (3,), the slice thickness along each axis, in voxels and at least 1.
        phases: (3,), the first slice's offset as a fraction of its thickness. Thickness 1 at phase 0 changes nothing.
    """
    matrices = []
    for length, thickness, phase in zip(image.shape[2:], thicknesses, phases, strict=True):
        centers = (torch.arange(length + 1, device=image.device) - phase) * thickness
        distances = (centers[:, None] - torch.arange(length, device=image.device)).abs()
        averaging = ((thickness + 1) / 2 - distances).clamp(0, 1)
        matrix = (1 - distances / thickness).clamp_min(0).T @ averaging
        matrices.append(matrix / matrix.sum(1, keepdim=True))
    return apply_axis_matrices(image, matrices)


def draw_slices(sampler: Sampler, image: Tensor, voxel_mm: float, probability: float, max_mm: float) -> Tensor:
    """With `probability`, give `image` slices of 2 to `max_mm` mm along one axis."""
    is_slice_axis = torch.arange(3, device=sampler.device) == sampler.draw_uniform(0, 2.999).floor()
    thicknesses = (is_slice_axis * sampler.draw_optional(probability, 2, max_mm) / voxel_mm).clamp_min(1)
    return simulate_slices(image, thicknesses, sampler.draw_uniform(0, 1, 3) * (thicknesses > 1))


def add_rician_noise(image: Tensor, std: Tensor) -> Tensor:
    """Return the magnitude of `image` plus complex Gaussian noise of standard deviation `std`."""
    return torch.hypot(image + std * torch.randn_like(image), std * torch.randn_like(image))


def draw_field_of_view(sampler: Sampler, shape: torch.Size, voxel_mm: float) -> Tensor:
    """Draw a mask (1, 1, *`shape`) that often cuts the neck, and sometimes the brain from any side or to a slab."""
    rotation = sampler.draw_rotation((12, 4, 4)) * voxel_mm
    margins_mm = 200 - sampler.draw_optional(0.03, 125, 175, 3, 2)
    neck_mm = 200 - sampler.draw_optional(0.4, 110, 150)
    slab_mm = 200 - sampler.draw_optional(0.05, 140, 175)
    offsets = [_project_grid(shape, direction) for direction in rotation]
    inside = (offsets[1] < neck_mm) & (offsets[1].abs() < slab_mm)
    for offset, (before, after) in zip(offsets, margins_mm, strict=True):
        inside = inside & (offset > -before) & (offset < after)
    return inside


def estimate_window(image: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Return the intensities that `kernels.analyse` maps to 0 and 1, from every `stride`-th voxel on each axis.

    They are the median of the dark class and the 99th percentile of the bright class, as Otsu's method splits them.
    """
    values = image[:, :, ::stride, ::stride, ::stride].flatten().sort().values
    counts = torch.arange(1, len(values), device=image.device, dtype=torch.float32)
    separation = (values - values.mean()).cumsum(0)[:-1].square() / (counts * (len(values) - counts))
    split = separation.argmax()
    low, high = values.index_select(0, torch.stack([split // 2, len(values) - 1 - (len(values) - split) // 100]))
    return low, torch.maximum(high, low + 1e-3)
