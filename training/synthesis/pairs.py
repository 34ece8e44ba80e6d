"""Registration pairs: two deformed subjects, each with a real or a synthesized T1 image, on the model's grid."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from torch import Tensor

from hsganet import kernels
from hsganet.kernels.finishing import Finding
from hsganet.training.anatomy import Labels
from hsganet.training.network import Level, Triple
from hsganet.training.ops import sample, voxel_grid, warp
from hsganet.training.pairs import Pair, View
from hsganet.training.synthesis import acquisition, contrast, geometry
from hsganet.training.synthesis.label_maps import GRID_AXES, LabelMaps
from hsganet.training.synthesis.materials import (
    GRAY_INTENSITIES,
    MATERIAL_INDEX,
    MATERIALS,
    WHITE_INTENSITIES,
    apply_lookup_table,
    compute_brain_mask,
)
from hsganet.training.synthesis.sampler import Sampler
from hsganet.training.tensors import blur_volume, get_constant, resize_volume, sum_by_index, upload_array

_REAL_IMAGE_SHARE = 0.45  # of the views, if some subjects have a scan and some do not
_HEAD_SHARE = 0.08
_SAME_SUBJECT_SHARE = 0.12  # only these pairs have corresponding random parcels
_LESION_SHARE = 0.15  # of the views
_PARCEL_COUNT = 40

_STRUCTURE_COUNT = MATERIAL_INDEX["white_matter_lesion"]  # the materials before it are scored, as themselves
_MERGED = {
    "white_matter_lesion": "white_matter",
    "choroid_plexus": "lateral_ventricle",
    "temporal_choroid_plexus": "temporal_horn",
    "perivascular_space": "putamen",
}
_STRUCTURES = tuple(
    i if i < _STRUCTURE_COUNT else MATERIAL_INDEX[_MERGED.get(n, "air")] for n, i in MATERIAL_INDEX.items()
)
#: The structure of each label: first the structures themselves, then the parcels of white matter (1) and cortex (2).
LABEL_GROUPS = (*range(_STRUCTURE_COUNT), *(1,) * _PARCEL_COUNT, *(2,) * _PARCEL_COUNT)


@dataclass(frozen=True)
class SynthesizedCloseup:
    """The `Closeup` of a pair whose views hold the network's full-resolution inputs as `whole`."""

    pair: Pair

    def moving(self, level: Level) -> Tensor:
        points = 2 * (voxel_grid(level.field.shape[2:], level.field.device) + level.offset_field())
        return torch.cat([sample(self.pair.moving.whole, points + corner) for corner in (0, 1)], 1)

    def fixed(self, level: Level) -> Tensor:
        image = self.pair.fixed.whole
        return level.crop(torch.cat([image[:, :, corner::2, corner::2, corner::2] for corner in (0, 1)], 1))


def align_label_maps(maps: LabelMaps, shape: Sequence[int], fitted: bool) -> tuple[Tensor, list[tuple[Finding, ...]]]:
    """Align each subject, and its mirror image, to the first by the runtime's affine on a T1-like rendering.

    Returns:
        (2 S, 3, 4): for each subject and then its mirror image, the matrix from the voxels of a model's grid of
        `shape`, counted from that grid's centre, to the subject's voxels. Then, for each subject, the causes for
        which the verdict fails either of its two alignments.
    """
    white, gray = WHITE_INTENSITIES[0], GRAY_INTENSITIES[0]
    means = [
        white + (gray - white) * np.mean(material.gray_fraction) if material.gray_fraction else material.intensities[0]
        for material in MATERIALS.values()
    ]
    table = upload_array(means, maps.materials.device)
    renderings = [
        resize_volume(apply_lookup_table(table, subject.int()) * compute_brain_mask(subject), 0.5)[0, 0].cpu().numpy()
        for subject in maps.materials.split(1)
    ]
    rotations = maps.rotations.cpu().numpy()
    affines = [from_matvec(GRID_AXES * maps.voxel_mm * (side, 1, 1) @ r.T) for r in rotations for side in (1, -1)]
    from_cells = from_matvec(2 * np.eye(3), np.full(3, 0.5))
    reference = kernels.analyse(kernels.Volume(renderings[0], affines[0] @ from_cells))
    grid_to_world = kernels.prepare(reference, reference, shape, fitted=fitted, search=False).grid_to_world

    def align_subject(index: int) -> tuple[np.ndarray, tuple[Finding, ...]]:
        volume = kernels.Volume(renderings[index // 2], affines[index] @ from_cells)
        prepared = kernels.prepare(volume, reference, (32, 32, 32), threads=1)
        matrix = np.linalg.inv(affines[index]) @ prepared.affine @ grid_to_world
        centered = np.column_stack([matrix[:3, :3], apply_affine(matrix, (np.array(shape) - 1) / 2)])
        return centered, kernels.finish(prepared, None, threads=1).causes

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        matrices, causes = zip(*pool.map(align_subject, range(len(affines))), strict=True)
    subject_causes = [direct or mirrored for direct, mirrored in zip(causes[::2], causes[1::2], strict=True)]
    return upload_array(np.array(matrices), table.device), subject_causes


def _draw_parcels(sampler: Sampler, shape: torch.Size) -> Tensor:
    """Draw a Voronoi partition of a grid of `shape`, in blocks of 4 voxels, as int32 indices below _PARCEL_COUNT."""
    x, y, z = (n // 4 for n in shape)
    seeds = sampler.draw_uniform(0.15, 0.85, _PARCEL_COUNT, 3) * get_constant((x, y, z), sampler.device)
    scores = seeds.square().sum(1) - 2 * voxel_grid((x, y, z), sampler.device).view(3, -1).T @ seeds.T
    return scores.argmin(1).int().view(x, 1, y, 1, z, 1).expand(-1, 4, -1, 4, -1, 4).reshape(1, 1, *shape)


def _build_labels(materials: Tensor, parcels: Tensor, use_parcels: Tensor, points: Tensor) -> Labels:
    device = materials.device
    structures = apply_lookup_table(get_constant(_STRUCTURES, device).int(), materials)
    is_parcelled = use_parcels & (structures > 0) & (structures <= 2)
    indices = torch.where(is_parcelled, _STRUCTURE_COUNT + (structures - 1) * _PARCEL_COUNT + parcels, structures)
    visible = warp(indices.float(), points - voxel_grid(points.shape[2:], device), nearest=True).long().flatten()
    sizes = sum_by_index(visible, torch.full(visible.shape, 8.0, device=device), len(LABEL_GROUPS))
    structure_sizes = sum_by_index(get_constant(LABEL_GROUPS, device).long(), sizes, _STRUCTURE_COUNT)
    densities = (1 + structure_sizes / sizes[1:].sum().clamp_min(1) * 2000) ** -0.6
    densities = densities * (torch.arange(_STRUCTURE_COUNT, device=device) > 0)
    density = blur_volume(resize_volume(apply_lookup_table(densities, structures), 0.5), 1.0) + 5e-4
    return Labels(indices[0, 0], torch.eye(3, 4, device=device), sizes, density)


@dataclass(frozen=True)
class PairSynthesizer:
    """Draws pairs on a model's grid of `shape`, from `maps` and their `alignments` (see `align_label_maps`)."""

    maps: LabelMaps
    alignments: Tensor
    is_aligned: Tensor  # (S,), bool: the other subjects are never drawn
    shape: Triple

    def _render_view(self, sampler: Sampler, subject: Tensor, is_head: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the materials, the image and the lesion-free brain of `subject` (1,), on the label maps' grid."""
        maps, voxel_mm = self.maps, self.maps.voxel_mm
        assert maps.images is not None
        original = maps.materials.index_select(0, subject).int()
        is_real = maps.has_image.index_select(0, subject) & sampler.draw_bernoulli(0.9)
        materials = torch.where(is_real, original, geometry.vary_materials(sampler, original, voxel_mm))
        means = contrast.draw_material_means(sampler, torch.zeros_like(subject), torch.zeros_like(is_head))
        rendering = contrast.render_materials(sampler, materials, means, voxel_mm)
        image = torch.where(is_real, WHITE_INTENSITIES[0] * maps.images.index_select(0, subject).float(), rendering)
        clean = image * compute_brain_mask(materials)
        image = contrast.add_lesion(sampler, image, materials, voxel_mm, _LESION_SHARE)
        keep_all = is_head | (is_real & sampler.draw_bernoulli(0.5))
        return materials, image * (geometry.draw_extraction_mask(sampler, materials, voxel_mm) | keep_all), clean

    def _degrade_image(self, sampler: Sampler, image: Tensor) -> Tensor:
        voxel_mm = self.maps.voxel_mm
        cells = torch.Size(n // 2 for n in self.shape)
        bias = acquisition.draw_bias_field(sampler, cells, 2 * voxel_mm, max_std=0.18, coil_share=0.03)
        noise = blur_volume(torch.randn_like(image), 0.5) * 0.08 * sampler.draw_uniform(0, 1) ** 2
        image = (image * resize_volume(bias, 2) + noise * (image > 0.02)).clamp_min(0)
        image = acquisition.draw_slices(sampler, image, voxel_mm, probability=0.1, max_mm=5)
        _, high = acquisition.estimate_window(image, stride=5)
        return (image / (high * sampler.draw_uniform(0.96, 1.06))).clamp(0, 1) ** (0.18 * sampler.draw_normal()).exp()

    def draw_pair(self, focus: Triple | None) -> Pair:
        """Draw a pair whose views hold the full-resolution input as `whole`, and its 2 x 2 x 2 means as `image`."""
        sampler, maps = Sampler(self.alignments.device), self.maps
        is_head, is_same = sampler.draw_bernoulli(_HEAD_SHARE), sampler.draw_bernoulli(_SAME_SUBJECT_SHARE)
        real, synthetic = (maps.has_image & self.is_aligned).float(), (~maps.has_image & self.is_aligned).float()
        weights = (_REAL_IMAGE_SHARE * ~is_head + 1e-6) * real / real.sum().clamp_min(1)
        weights = weights + (1 - _REAL_IMAGE_SHARE) * synthetic / synthetic.sum().clamp_min(1)
        weights = weights[:, None].expand(-1, 2).flatten()
        first = sampler.draw_index(weights)
        second = sampler.draw_index(weights * (torch.arange(len(weights), device=sampler.device) != first))

        zoom = sampler.draw_uniform(0.96, 1.08) * (1 + is_head * sampler.draw_uniform(0.05, 0.2))
        pose = sampler.draw_rotation((9, 4, 4)) * zoom * (0.03 * sampler.draw_normal(3)).exp()
        parcels, views = _draw_parcels(sampler, maps.materials.shape[2:]), []
        for index in (first, torch.where(is_same, first, second)):
            materials, image, clean = self._render_view(sampler, index // 2, is_head)
            alignment = self.alignments.index_select(0, index)[0]
            # The jitter stands for the error of the runtime's affine.
            matrix = alignment[:, :3] @ (pose + 0.01 * sampler.draw_normal(3, 3))
            center = alignment[:, 3] + 0.7 / maps.voxel_mm * sampler.draw_normal(3)
            deformation = geometry.draw_deformation(sampler, materials, maps.voxel_mm, 0.6 + 0.5 * is_same)
            points = geometry.compute_source_points(matrix, center, tuple(n // 2 for n in self.shape), deformation)
            image, clean = warp(torch.cat([image, clean], 1), geometry.upsample_source_points(points)).split(1, 1)
            image = self._degrade_image(sampler, image)
            labels = _build_labels(materials, parcels, is_same, points)
            views.append(View(resize_volume(image, 0.5), resize_volume(clean, 0.5), points, labels, image))
        return Pair(views[0], views[1], 2, int(np.prod(self.shape)), focus)
