"""New anatomies from one label map: smooth warps, ventricles of another size, atrophy, and other head tissues."""

import torch
from torch import Tensor

from hsganet.training.ops import sample, voxel_grid, warp
from hsganet.training.synthesis.materials import MATERIAL_INDEX, compute_brain_mask
from hsganet.training.synthesis.sampler import Sampler
from hsganet.training.tensors import blur_volume, get_constant, resize_volume

_SQUARING_STEPS = 5
#: The random velocity's components: the spacing of the control points, and the largest standard deviation, in mm.
_WARP_SCALES = ((45.0, 2.5), (20.0, 1.8), (10.0, 0.8))


def compute_expansion_velocity(log_expansion: Tensor) -> Tensor:
    """Solve for the curl-free velocity (1, 3, X, Y, Z), in voxels, whose divergence is -`log_expansion`.

    Resampling through its flow multiplies the volume of a region by about exp(`log_expansion`).
    """
    shape, device = log_expansion.shape[2:], log_expansion.device
    frequencies = [torch.fft.fftfreq(n, device=device) for n in shape[:2]]
    frequencies.append(torch.fft.rfftfreq(shape[2], device=device))
    waves = 2 * torch.pi * torch.stack(torch.meshgrid(*frequencies, indexing="ij"))
    squared = waves.square().sum(0).clamp_min(1e-9)
    spectrum = torch.fft.rfftn(log_expansion[0, 0]) * (waves * (torch.exp(-0.4 * squared) / squared))
    return torch.fft.irfftn(torch.complex(-spectrum.imag, spectrum.real), shape, dim=(1, 2, 3))[None]


def integrate_velocity(velocity: Tensor) -> Tensor:
    """Return the displacement of a stationary `velocity` (1, 3, X, Y, Z), by scaling and squaring."""
    displacement = velocity / 2**_SQUARING_STEPS
    for _ in range(_SQUARING_STEPS):
        displacement = displacement + warp(displacement, displacement)
    return displacement


def draw_deformation(sampler: Sampler, materials: Tensor, voxel_mm: float, warp_gain: Tensor | float = 1) -> Tensor:
    """Draw a displacement for `materials`, on a grid of half its resolution and in that grid's voxels.

    It resizes the ventricles to a random volume, widens or closes the sulci, and adds a random warp whose amplitude
    `warp_gain` scales.
    """
    cell_mm = 2 * voxel_mm
    coarse = materials[:, :, ::2, ::2, ::2]
    ventricles = (coarse >= MATERIAL_INDEX["lateral_ventricle"]) & (coarse <= MATERIAL_INDEX["third_ventricle"])
    ventricles = (ventricles | (coarse == MATERIAL_INDEX["choroid_plexus"])).float()
    target_ml = 9 * (2.6 * sampler.draw_uniform(0, 1) ** 1.5).exp()  # 9 to 120
    log_ratio = (target_ml / (ventricles.sum().clamp_min(1) * cell_mm**3 / 1000)).log().clamp(-1.3, 1.5)
    outer_csf = (coarse == MATERIAL_INDEX["outer_csf"]).float()
    sulci = outer_csf - blur_volume(outer_csf, 5 / cell_mm)  # zero mean locally, so that the skull stays in place
    log_expansion = sampler.draw_bernoulli(0.75) * log_ratio * ventricles + sampler.draw_uniform(-2.4, 0.4) * sulci
    velocity = compute_expansion_velocity(log_expansion)
    for spacing_mm, std_mm in _WARP_SCALES:
        amplitude = warp_gain * sampler.draw_uniform(0, std_mm / cell_mm)
        velocity = velocity + amplitude * sampler.draw_smooth_noise(coarse.shape[2:], spacing_mm / cell_mm, 3)
    return integrate_velocity(velocity)


def compute_source_points(matrix: Tensor, center: Tensor, shape: tuple[int, ...], deformation: Tensor) -> Tensor:
    """Return the label map's voxel coordinates (1, 3, *`shape`) for each cell of a half-resolution output grid.

    Args:
        matrix: (3, 3), from full-resolution output voxels to voxels of the label map.
        center: (3,), the voxel of the label map at the output grid's centre.
        shape: The output grid, in cells of 2 x 2 x 2 voxels.
        deformation: From `draw_deformation`.
    """
    middle = get_constant(tuple((n - 1) / 2 for n in shape), matrix.device)
    offsets = voxel_grid(shape, matrix.device).flatten(2) - middle[:, None]
    points = (2 * matrix @ offsets + center[:, None]).view(1, 3, *shape)
    return points + 2 * sample(deformation, (points - 0.5) / 2)


def upsample_source_points(points: Tensor) -> Tensor:
    """Turn the result of `compute_source_points` into a displacement for `warp`, at full resolution."""
    return resize_volume(points - (2 * voxel_grid(points.shape[2:], points.device) + 0.5), 2)


def vary_materials(sampler: Sampler, materials: Tensor, voxel_mm: float) -> Tensor:
    """Thicken the cortex of int32 `materials` at random, and add dura, fat and white matter lesions."""
    shape, index = materials.shape[2:], MATERIAL_INDEX
    noise = sampler.draw_smooth_noise(shape, 9 / voxel_mm)
    outer_csf = materials == index["outer_csf"]
    near_cortex = blur_volume((materials == index["cortex"]).float(), 0.9 / voxel_mm)
    near_bone = blur_volume((materials == index["bone"]).float(), 1.3 / voxel_mm)
    replacements = {
        "dura": outer_csf & (near_bone > sampler.draw_uniform(0.03, 0.5)),
        "cortex": outer_csf & (near_cortex > sampler.draw_uniform(0.2, 0.65)),
        "fat": (materials == index["muscle"]) & (noise > sampler.draw_uniform(-0.3, 1.5)),
        "white_matter": (materials == index["white_matter_lesion"]) & sampler.draw_bernoulli(0.5),
        "white_matter_lesion": (materials == index["white_matter"]) & (noise > sampler.draw_uniform(1.4, 6)),
    }
    for name, mask in replacements.items():
        materials = materials.masked_fill(mask, index[name])
    return materials


def draw_extraction_mask(sampler: Sampler, materials: Tensor, voxel_mm: float) -> Tensor:
    """Draw the mask of a skull-stripping tool: exact, intracranial, too wide and ragged, or cutting the cortex."""
    brain = compute_brain_mask(materials)
    proximity = blur_volume(resize_volume(brain.float(), 0.5), 2 / voxel_mm)
    noise = sampler.draw_smooth_noise(proximity.shape[2:], 14 / voxel_mm)
    proximity = resize_volume(proximity * (sampler.draw_uniform(0, 0.7) ** 2 * noise).exp(), 2)
    level = sampler.draw_uniform(0.15, 0.85) ** 2 + 10 * sampler.draw_bernoulli(0.15)
    inside = proximity > level
    inside = inside & ((materials <= MATERIAL_INDEX["outer_csf"]) | sampler.draw_bernoulli(0.6))
    return inside | (brain & (proximity > sampler.draw_optional(0.15, 0.3, 0.6)))
