"""The materials of a head: their FreeSurfer labels, their tissue class, and their intensity in each contrast."""

from typing import NamedTuple

import torch
from torch import Tensor

from hsganet.training.tensors import get_constant
from hsganet.training.tissue import TISSUE_CLASSES

CONTRASTS = ("T1", "T2", "FLAIR", "PD", "MP2RAGE")


class Material(NamedTuple):
    """A region with one mean intensity. Left and right are one material, so a mirrored map is as valid."""

    labels: tuple[int, ...]
    tissue: str  # one of TISSUE_CLASSES
    gray_fraction: tuple[float, float] | None = None  # the range of its intensity, from white (0) to gray matter (1)
    intensities: tuple[float, ...] = (0,) * len(CONTRASTS)  # for each of CONTRASTS, if it has no gray_fraction
    texture: float = 1.0  # relative amplitude of the intensity variation inside it


_FLUID = (0.16, 1.0, 0.12, 0.85, 0.06)
MATERIALS = {
    "air": Material((0,), "background", texture=0),
    "white_matter": Material((2, 41, 77, 251, 252, 253, 254, 255), "white_matter", (0, 0), texture=0.7),
    "cortex": Material((3, 42, 29, 80), "cortex", (1, 1)),
    "lateral_ventricle": Material((4, 43, 72), "ventricle", intensities=_FLUID, texture=0.6),
    "temporal_horn": Material((5, 44), "ventricle", intensities=_FLUID),
    "third_ventricle": Material((14,), "ventricle", intensities=_FLUID),
    "fourth_ventricle": Material((15,), "ventricle", intensities=_FLUID),
    "cerebellar_white_matter": Material((7, 46), "cerebellar_white_matter", (-0.05, 0.35)),
    "cerebellar_cortex": Material((8, 47), "cerebellar_cortex", (0.7, 1.05), texture=1.8),
    "thalamus": Material((10, 49), "thalamus", (0.2, 0.65), texture=1.4),
    "caudate": Material((11, 50), "caudate", (0.6, 0.95)),
    "putamen": Material((12, 51), "putamen", (0.4, 0.8)),
    "pallidum": Material((13, 52), "pallidum", (0, 0.35)),
    "brain_stem": Material((16,), "brain_stem", (0.05, 0.45), texture=1.3),
    "hippocampus": Material((17, 53), "hippocampus", (0.85, 1.1), texture=1.4),
    "amygdala": Material((18, 54), "amygdala", (0.8, 1.05)),
    "accumbens": Material((26, 58), "accumbens", (0.75, 1.05)),
    "ventral_diencephalon": Material((28, 60), "ventral_diencephalon", (0.1, 0.5), texture=2),
    "white_matter_lesion": Material((25, 57), "white_matter", intensities=(0.55, 0.6, 0.95, 0.9, 0.5)),
    "choroid_plexus": Material((31, 63, 136, 163), "ventricle", intensities=(0.4, 0.7, 0.5, 0.8, 0.3), texture=3),
    "temporal_choroid_plexus": Material((137, 164), "ventricle", intensities=(0.4, 0.7, 0.5, 0.8, 0.3), texture=3),
    "perivascular_space": Material((30, 62), "putamen", intensities=(0.45, 0.6, 0.5, 0.8, 0.4)),
    # The materials from here on are outside the brain.
    "outer_csf": Material((24,), "outer_csf", intensities=_FLUID, texture=2.2),
    "dura": Material((), "background", intensities=(0.35, 0.2, 0.35, 0.45, 0.4), texture=4),
    "optic_nerve": Material((85, 530), "background", (0, 0.8)),
    "spinal_cord": Material((512,), "background", (0.1, 0.6)),
    "artery": Material((502,), "background", intensities=(0.55, 0.12, 0.15, 0.2, 0.6), texture=4),
    "vein": Material((514,), "background", intensities=(0.35, 0.2, 0.2, 0.35, 0.4), texture=4),
    "eye": Material((506,), "background", intensities=_FLUID),
    "muscle": Material((507, 508), "background", intensities=(0.45, 0.18, 0.35, 0.55, 0.5), texture=4),
    "mucosa": Material((509,), "background", intensities=(0.45, 0.5, 0.6, 0.7, 0.4), texture=4),
    "skin": Material((511,), "background", intensities=(0.7, 0.4, 0.55, 0.7, 0.65), texture=6),
    "fat": Material((), "background", intensities=(1.15, 0.55, 0.75, 0.9, 0.9), texture=5),
    "bone": Material((515,), "background", intensities=(0.1, 0.06, 0.07, 0.1, 0.3), texture=2),
    "marrow": Material((516,), "background", intensities=(0.55, 0.3, 0.4, 0.5, 0.65), texture=5),
}
MATERIAL_INDEX = {name: index for index, name in enumerate(MATERIALS)}
#: White and gray matter, for each of CONTRASTS.
WHITE_INTENSITIES, GRAY_INTENSITIES = (0.85, 0.3, 0.52, 0.66, 0.85), (0.54, 0.46, 0.7, 0.83, 0.45)


def compute_brain_mask(materials: Tensor) -> Tensor:
    """Return where `materials` is brain tissue or a ventricle."""
    return (materials > 0) & (materials < MATERIAL_INDEX["outer_csf"])


def apply_lookup_table(table: Tensor, materials: Tensor) -> Tensor:
    """Return `table[materials]` for int32 `materials`, without converting them to int64."""
    return table.index_select(0, materials.flatten()).view(materials.shape)


def get_tissue_table(device: torch.device) -> Tensor:
    """Return each material's index in TISSUE_CLASSES, as int64."""
    return get_constant(tuple(TISSUE_CLASSES.index(material.tissue) for material in MATERIALS.values()), device).long()
