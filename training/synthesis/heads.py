"""Samples for the tissue network: a head of any contrast, and the fraction of each tissue class in each voxel."""

import torch
from torch import Tensor

from hsganet.training.ops import warp
from hsganet.training.synthesis import acquisition, contrast, geometry
from hsganet.training.synthesis.label_maps import LabelMaps
from hsganet.training.synthesis.materials import CONTRASTS, apply_lookup_table, get_tissue_table
from hsganet.training.synthesis.sampler import Sampler
from hsganet.training.tensors import get_constant, resize_volume
from hsganet.training.tissue import TISSUE_CLASSES

_CONTRAST_WEIGHTS = (0.33, 0.22, 0.23, 0.12, 0.1)  # of CONTRASTS
_RANDOM_CONTRAST_SHARE = 0.2
_STRIPPED_SHARE = 0.4


def _draw_materials(sampler: Sampler, maps: LabelMaps, shape: tuple[int, ...], is_stripped: Tensor) -> Tensor:
    """Draw a subject, deform and pose it, and return its materials at twice the resolution of `shape`."""
    device = sampler.device
    index = sampler.draw_index(torch.ones(len(maps.materials), device=device))
    subject, upright = maps.materials.index_select(0, index), maps.rotations.index_select(0, index)[0]
    zoom = sampler.draw_uniform(0.88, 1.18) * (0.05 * sampler.draw_normal(3)).exp()
    mirror = 1 - sampler.draw_bernoulli(0.5) * get_constant((2, 0, 0), device)
    matrix = upright @ sampler.draw_rotation((12, 6, 6), 1 + 1.5 * sampler.draw_bernoulli(0.15)) * zoom * mirror
    # The runtime centres its grid on the foreground, which for a head is below and in front of the brain's centre.
    shift_mm = ~is_stripped * get_constant((0, 12, 6), device) + sampler.draw_uniform(2, 13) * sampler.draw_normal(3)
    center = get_constant(tuple(n / 2 for n in subject.shape[2:]), device) + upright @ shift_mm / maps.voxel_mm
    deformation = geometry.draw_deformation(sampler, subject, maps.voxel_mm)
    points = geometry.compute_source_points(matrix, center, shape, deformation)
    materials = warp(subject.float(), geometry.upsample_source_points(points), nearest=True).int()
    return geometry.vary_materials(sampler, materials, maps.voxel_mm)


def compute_tissue_fractions(materials: Tensor) -> Tensor:
    """Return the fraction of each of TISSUE_CLASSES in each 2 x 2 x 2 block of `materials`, channels-last."""
    x, y, z = (n // 2 for n in materials.shape[2:])
    blocks = materials.view(x, 2, y, 2, z, 2).permute(0, 2, 4, 1, 3, 5).reshape(-1, 8)
    classes = apply_lookup_table(get_tissue_table(materials.device), blocks)
    fractions = torch.zeros(len(blocks), len(TISSUE_CLASSES), device=materials.device)
    fractions.scatter_add_(1, classes, fractions.new_full((1, 1), 1 / 8).expand(classes.shape))
    return fractions.view(1, x, y, z, -1).movedim(-1, 1)


def synthesize_head(maps: LabelMaps, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Synthesize one sample on a grid of `shape`, whose voxels are twice as large as those of `maps`.

    Returns:
        The windowed image (1, 1, *shape), and the tissue fractions (1, len(TISSUE_CLASSES), *shape). A lesion keeps
        the classes of the tissue that it replaces. What is stripped or outside the field of view is background.
    """
    sampler, voxel_mm, cell_mm = Sampler(maps.materials.device), maps.voxel_mm, 2 * maps.voxel_mm
    is_stripped = sampler.draw_bernoulli(_STRIPPED_SHARE)
    contrast_index = sampler.draw_index(get_constant(_CONTRAST_WEIGHTS, sampler.device))
    means = contrast.draw_material_means(sampler, contrast_index, sampler.draw_bernoulli(_RANDOM_CONTRAST_SHARE))
    materials = _draw_materials(sampler, maps, shape, is_stripped)
    image = contrast.render_materials(sampler, materials, means, voxel_mm)
    image = contrast.add_lesion(sampler, image, materials, voxel_mm, probability=0.2)
    mask = geometry.draw_extraction_mask(sampler, materials, voxel_mm) | ~is_stripped
    image, coverage, air = (resize_volume(x.float(), 0.5) for x in (image * mask, mask, materials == 0))

    # MP2RAGE is a ratio of two images: it has little bias, and its air is mid-gray noise.
    is_ratio = (contrast_index == CONTRASTS.index("MP2RAGE")) & ~is_stripped
    air_noise = sampler.draw_uniform(0.35, 0.55) + sampler.draw_uniform(0.04, 0.2) * torch.randn_like(image)
    bias = acquisition.draw_bias_field(sampler, image.shape[2:], cell_mm, max_std=0.35, coil_share=0.15)
    image = torch.where(is_ratio, image * bias**0.2 + air * air_noise, image * bias)
    noisy = acquisition.add_rician_noise(image, 0.07 * sampler.draw_uniform(0.1, 1) ** 3)
    image = acquisition.draw_slices(sampler, torch.lerp(image, noisy, coverage), cell_mm, probability=0.3, max_mm=7)

    field_of_view = acquisition.draw_field_of_view(sampler, image.shape[2:], cell_mm)
    # The runtime estimates the window on the scan's own grid, which may hold more air or less than this one.
    low, high = acquisition.estimate_window(image, stride=3)
    low, high = low * sampler.draw_uniform(0, 3).clamp_max(1), high * sampler.draw_uniform(0.9, 1.15)
    image = ((image - low) / (high - low).clamp_min(1e-3)).clamp(0, 1) ** (0.15 * sampler.draw_normal()).exp()
    fractions = compute_tissue_fractions(materials * mask)
    background = (torch.arange(len(TISSUE_CLASSES), device=sampler.device) == 0).float().view(1, -1, 1, 1, 1)
    return image * field_of_view, torch.where(field_of_view, fractions, background)
