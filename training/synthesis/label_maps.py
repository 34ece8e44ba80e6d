"""Label maps, and the scans that some have, resampled once to one grid and kept on the training device."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from hsganet import kernels
from hsganet.runtime.errors import InputError
from hsganet.runtime.images import load_label_volume, load_volume
from hsganet.training.ops import voxel_grid, warp
from hsganet.training.subjects import Subject
from hsganet.training.synthesis.materials import MATERIAL_INDEX, MATERIALS, compute_brain_mask
from hsganet.training.tensors import upload_array

#: The grid's axes in RAS: left, inferior, anterior.
GRID_AXES = np.array([[-1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
_CORTICAL_PARCELS = slice(1000, 3000)  # of FreeSurfer's aparc+aseg
_UNKNOWN = 255
#: In an upright head, the angle from the inferior axis, towards the back, at which the cerebellum lies from the cortex.
_UPRIGHT_CEREBELLUM_DEGREES = 33


@dataclass(frozen=True)
class LabelMaps:
    """S subjects, each with its brain centred on the grid."""

    materials: Tensor  # (S, 1, X, Y, Z), uint8 indices of MATERIALS
    images: Tensor | None  # (S, 1, X, Y, Z), float16 with white matter at 1; zero for a subject with no scan
    has_image: Tensor  # (S,), bool
    rotations: Tensor  # (S, 3, 3): from the axes of an upright head to the grid's
    voxel_mm: float


def _read_materials(subject: Subject) -> kernels.Volume:
    path = subject.labels or subject.image
    volume = load_label_volume(subject.open_labels() if subject.labels else subject.open_image())
    table = np.full(_CORTICAL_PARCELS.stop + 1, _UNKNOWN, np.uint8)
    table[_CORTICAL_PARCELS] = MATERIAL_INDEX["cortex"]
    for index, material in enumerate(MATERIALS.values()):
        table[list(material.labels)] = index
    labels = volume.data.T  # C-contiguous, since image files are column-major
    materials = table.take(labels, mode="clip")
    if materials.max() == _UNKNOWN or labels.min() < 0:
        unknown = np.unique(labels[(materials == _UNKNOWN) | (labels < 0)])[:5].tolist()
        raise InputError(f"{path}: synthesis needs a label map with FreeSurfer's numbers, but this one has {unknown}")
    if not all((materials == MATERIAL_INDEX[name]).any() for name in ("white_matter", "cortex")):
        raise InputError(f"{path}: synthesis needs white matter (labels 2, 41) and cortex (labels 3, 42)")
    return kernels.Volume(materials, volume.affine[:, [2, 1, 0, 3]])


def _read_subject(subject: Subject) -> tuple[kernels.Volume, np.ndarray | None]:
    if not subject.labels:
        return _read_materials(subject), None
    return _read_materials(subject), np.array(load_volume(subject.open_image()).data.T, np.float32)


def _compute_displacement(materials: Tensor, affine: np.ndarray, shape: Sequence[int], voxel_mm: float) -> Tensor:
    """Return the displacement from each voxel of the output grid to its voxel of `materials`."""
    center = compute_brain_mask(materials[0, 0]).nonzero().float().mean(0).round()
    matrix = upload_array(np.linalg.inv(affine[:3, :3]) @ GRID_AXES * voxel_mm, materials.device)
    grid = voxel_grid(tuple(shape), materials.device).flatten(2)
    offset = center - matrix @ upload_array([n // 2 for n in shape], materials.device)
    return (matrix @ grid + offset[:, None] - grid).view(1, 3, *shape)


def _estimate_pitch_rotation(materials: Tensor) -> np.ndarray:
    """Return the rotation about the left axis from an upright head to `materials`; the identity with no cerebellum."""
    coarse = materials[0, 0, ::2, ::2, ::2]
    cortex, cerebellum = (
        (coarse == MATERIAL_INDEX[n]).nonzero().float().mean(0) for n in ("cortex", "cerebellar_cortex")
    )
    _, inferior, anterior = (cerebellum - cortex).tolist()
    degrees = np.degrees(np.arctan2(-anterior, inferior)) - _UPRIGHT_CEREBELLUM_DEGREES
    return Rotation.from_euler("x", -np.nan_to_num(degrees), degrees=True).as_matrix()


def load_label_maps(
    subjects: Sequence[Subject], shape: Sequence[int], voxel_mm: float, device: torch.device, with_images: bool = False
) -> LabelMaps:
    """Read `subjects` onto a grid of `shape` with `voxel_mm` cubes.

    The `image` of a subject that has no `labels` is its label map. Scans are kept only if `with_images` is set.
    """
    all_materials, images, has_image = [], [], []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for volume, scan in pool.map(_read_subject, subjects):
            native = torch.from_numpy(volume.data).to(device)[None, None]
            displacement = _compute_displacement(native, volume.affine, shape, voxel_mm)
            materials = warp(native.float(), displacement, nearest=True).to(torch.uint8)
            all_materials.append(materials)
            has_image.append(scan is not None)
            if with_images and scan is not None:
                image = warp(torch.from_numpy(scan).to(device)[None, None].nan_to_num(0, 0, 0), displacement)
                white_matter = image[materials == MATERIAL_INDEX["white_matter"]].median()
                images.append((image / white_matter.clamp_min(1e-12)).clamp(0, 4).half())
            elif with_images:
                images.append(torch.zeros_like(materials, dtype=torch.float16))
    stacked_images = torch.cat(images) if with_images else None
    rotations = upload_array(np.array([_estimate_pitch_rotation(materials) for materials in all_materials]), device)
    return LabelMaps(
        torch.cat(all_materials), stacked_images, torch.tensor(has_image, device=device), rotations, voxel_mm
    )
