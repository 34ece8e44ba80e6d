"""From materials to intensities: contrast, texture and lesions."""

import torch
from torch import Tensor

from hsganet.training.ops import voxel_grid
from hsganet.training.synthesis.materials import (
    CONTRASTS,
    GRAY_INTENSITIES,
    MATERIAL_INDEX,
    MATERIALS,
    WHITE_INTENSITIES,
    apply_lookup_table,
    compute_brain_mask,
)
from hsganet.training.synthesis.sampler import Sampler
from hsganet.training.tensors import blur_volume, get_constant, resize_volume

_INTENSITIES = tuple(zip(*(material.intensities for material in MATERIALS.values()), strict=True))
_GRAY_FRACTIONS = tuple(material.gray_fraction or (0, 0) for material in MATERIALS.values())
_IS_PARENCHYMA = tuple(material.gray_fraction is not None for material in MATERIALS.values())
_IS_FLUID = tuple(material.intensities == MATERIALS["outer_csf"].intensities for material in MATERIALS.values())
_IS_NUCLEUS = tuple(name in ("putamen", "pallidum") for name in MATERIALS)
_TEXTURES = tuple(material.texture for material in MATERIALS.values())
#: The texture's components: the spacing of the control points in mm, and the largest standard deviation.
_TEXTURE_SCALES = ((2.5, 0.025), (7.0, 0.022))


def draw_material_means(sampler: Sampler, contrast: Tensor, randomize: Tensor) -> Tensor:
    """Draw each material's mean intensity.

    Args:
        sampler: The source of random values.
        contrast: (1,), an index of CONTRASTS, around whose typical intensities the means vary.
        randomize: A bool. If true, white matter, gray matter, fluid and each other material get unrelated intensities.
    """
    device, count = sampler.device, len(MATERIALS)
    means = get_constant(_INTENSITIES, device).index_select(0, contrast)[0]
    white, gray = get_constant((WHITE_INTENSITIES, GRAY_INTENSITIES), device).index_select(1, contrast)[:, 0]
    fluid = means[MATERIAL_INDEX["outer_csf"]] * sampler.draw_uniform(0.65, 1.3) + sampler.draw_uniform(-0.05, 0.06)
    gray = white + (gray - white) * sampler.draw_uniform(0.45, 1.35)
    means = means * (0.3 * sampler.draw_normal(count)).exp()

    random_means = sampler.draw_uniform(0.03, 1, count + 3)
    white, gray, fluid = torch.where(randomize, random_means[count:], torch.stack([white, gray, fluid]))
    means = torch.where(randomize, random_means[:count], means)

    low, high = get_constant(_GRAY_FRACTIONS, device).unbind(1)
    fractions = torch.lerp(low, high, sampler.draw_uniform(0, 1, count))
    is_iron_weighted = (contrast > 0) & (contrast < CONTRASTS.index("MP2RAGE"))
    fractions = fractions - get_constant(_IS_NUCLEUS, device) * is_iron_weighted * sampler.draw_uniform(0, 0.7)
    parenchyma = white + (gray - white) * fractions + 0.05 * randomize * sampler.draw_normal(count)
    means = torch.lerp(means, parenchyma, get_constant(_IS_PARENCHYMA, device))
    means = torch.lerp(means, fluid + 0.025 * sampler.draw_normal(count), get_constant(_IS_FLUID, device))
    return means.clamp_min(0.01) * (torch.arange(count, device=device) > 0)


def render_materials(sampler: Sampler, materials: Tensor, means: Tensor, voxel_mm: float) -> Tensor:
    """Render int32 `materials` with their `means`, a random texture and a random point spread function."""
    shape = materials.shape[2:]
    noise = sum(
        sampler.draw_uniform(0, std) * sampler.draw_smooth_noise(shape, spacing_mm / voxel_mm)
        for spacing_mm, std in _TEXTURE_SCALES
    )
    amplitudes = apply_lookup_table(get_constant(_TEXTURES, sampler.device), materials)
    image = (apply_lookup_table(means, materials) + amplitudes * noise).abs()
    return blur_volume(image, sampler.draw_uniform(0.45, 0.9) / voxel_mm)


def add_lesion(sampler: Sampler, image: Tensor, materials: Tensor, voxel_mm: float, probability: float) -> Tensor:
    """With `probability`, paint a lesion of up to about 150 ml, with a core and a rim, into the brain of `image`."""
    coarse = materials[:, :, ::2, ::2, ::2]
    shape, cell_mm = coarse.shape[2:], 2 * voxel_mm
    grid = voxel_grid(shape, sampler.device).flatten(2)
    center = grid.index_select(2, sampler.draw_index((coarse == MATERIAL_INDEX["white_matter"]).flatten().float()))
    radii = sampler.draw_uniform(6, 34) * (0.2 * sampler.draw_normal(3, 1)).exp() / cell_mm
    distance = ((grid - center) / radii).square().sum(1).sqrt().view(coarse.shape)
    distance = resize_volume(distance * (0.15 * sampler.draw_smooth_noise(shape, 12 / cell_mm)).exp(), 2)
    opacity = sampler.draw_optional(probability, 0.7, 1.5).clamp_max(1)
    weight = ((1 - distance) * sampler.draw_uniform(5, 20)).clamp(0, 1) * compute_brain_mask(materials) * opacity
    core, rim = 0.05 + 1.1 * sampler.draw_uniform(0, 1, 2) ** 1.5
    intensity = torch.lerp(core, rim, ((distance - sampler.draw_uniform(0.4, 1.2)) * 6).clamp(0, 1))
    return torch.lerp(image, intensity, weight)
