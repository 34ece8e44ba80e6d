"""What a run trains on: each task turns a random sample into the terms of the loss, and validates a network."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import product
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn

from hsganet.training import losses
from hsganet.training.anatomy import Anatomy
from hsganet.training.blocks import roughness
from hsganet.training.dataset import Dataset, load_dataset, load_validation_pairs, report_alignment_failures
from hsganet.training.network import Closeup, Network, Triple
from hsganet.training.objective import objective
from hsganet.training.pairs import Pair, PairCloseup, augmented_pair, plain_pair
from hsganet.training.presets import Recipe
from hsganet.training.pyramid import _SHARPENING
from hsganet.training.subjects import Collection
from hsganet.training.synthesis.heads import synthesize_head
from hsganet.training.synthesis.label_maps import load_label_maps
from hsganet.training.synthesis.pairs import LABEL_GROUPS, PairSynthesizer, SynthesizedCloseup, align_label_maps
from hsganet.training.tensors import get_constant
from hsganet.training.tissue import TissueNet
from hsganet.training.validation import validate

_GPU_BYTES_FOR_A_STEP = 10 * 2**30
_TISSUE_VALIDATION_SAMPLES = 16


@dataclass(frozen=True)
class Setup:
    """What every task is built from."""

    network: nn.Module
    collection: Collection
    recipe: Recipe
    shape: Triple
    device: torch.device
    mixed_precision: bool = False

    def enable_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision)


class Task(Protocol):
    """Tensors are drawn from the device's default generator, which the caller seeds."""

    #: Whether `compute_losses` launches the same kernels for equal variants, so that a CUDA graph can replay it.
    capturable: bool

    def draw_variant(self, rng: np.random.Generator) -> Hashable:
        """Make one sample's random choices that the host has to know."""

    def compute_losses(self, variant: Hashable) -> dict[str, Tensor]:
        """Draw the sample, run the network on it, and return the weighted terms of the loss."""

    def validate_network(self) -> dict[str, float]:
        """Return the scores on the validation split, or an empty dict if there is none."""


def _compute_pair_losses(setup: Setup, pair: Pair, closeup: Closeup, groups: Tensor) -> dict[str, Tensor]:
    with setup.enable_autocast():
        images, both_ways = (pair.moving.image, pair.fixed.image), setup.recipe.consistency > 0
        levels = cast(Network, setup.network).levels(*images, pair.focus, closeup, both_ways)
    return objective(pair, levels, setup.recipe, groups)


class ScanPairTask:
    """Registration of pairs of real scans."""

    capturable = False

    def __init__(self, setup: Setup, dataset: Dataset) -> None:
        self._setup, self._network, self._dataset = setup, cast(Network, setup.network), dataset
        self._groups, self._anatomies = dataset.groups.to(setup.device), dataset.anatomies
        # Pairs are made on the device. If the scans fit there too, no step has to upload one.
        byte_count = 2 * sum(anatomy.image.nbytes for anatomy in self._anatomies) + _GPU_BYTES_FOR_A_STEP
        if setup.device.type == "cuda" and byte_count < torch.cuda.mem_get_info(setup.device)[0]:
            self._anatomies = [anatomy.to(setup.device) for anatomy in self._anatomies]

    def draw_variant(self, rng: np.random.Generator) -> Hashable:
        return rng  # the host makes all of a pair's scalar choices

    def compute_losses(self, variant: Hashable) -> dict[str, Tensor]:
        rng, recipe, stride = cast(np.random.Generator, variant), self._setup.recipe, self._network.input_stride
        indices = rng.choice(len(self._anatomies), 2, replace=False)
        moving, fixed = cast(list[Anatomy], [self._anatomies[index].to(self._setup.device) for index in indices])
        if recipe.augment:
            pair = augmented_pair(rng, moving, fixed, stride, recipe.augment < 1 and rng.random() >= recipe.augment)
        else:
            pair = plain_pair(moving, fixed, stride)
        pair = replace(pair, focus=None) if recipe.whole_grid else pair
        return _compute_pair_losses(self._setup, pair, PairCloseup(pair), self._groups)

    def validate_network(self) -> dict[str, float]:
        return validate(self._network, self._dataset.validation, self._setup.device)


class SynthesizedPairTask:
    """Registration of pairs that are synthesized from label maps."""

    capturable = True

    def __init__(self, setup: Setup) -> None:
        self._setup, self._network = setup, cast(Network, setup.network)
        voxel_mm = 208 / max(setup.shape)  # 1 mm on the default grid
        map_shape = [8 * round(extent_mm / voxel_mm / 8) for extent_mm in (192, 192, 224)]
        training = setup.collection.split("train")
        maps = load_label_maps(training, map_shape, voxel_mm, setup.device, with_images=True)
        alignments, causes = align_label_maps(maps, setup.shape, self._network.fitted)
        report_alignment_failures(training, {s: c for s, c in zip(training, causes, strict=True) if c})
        is_aligned = torch.tensor([not subject_causes for subject_causes in causes], device=setup.device)
        self._synthesizer = PairSynthesizer(maps, alignments, is_aligned, setup.shape)
        self._validation = load_validation_pairs(setup.collection, setup.shape, self._network.fitted)

    def draw_variant(self, rng: np.random.Generator) -> Hashable:
        """Return the centre of the training window. There are few, since each needs its own CUDA graph."""
        if self._setup.recipe.whole_grid:
            return None
        centers = [*product((0.3, 0.7), (0.3, 0.65), (0.27, 0.73)), (0.5, 0.55, 0.52), (0.4, 0.5, 0.5)]
        center = centers[rng.integers(len(centers))]
        return tuple(int(share * n) for share, n in zip(center, self._setup.shape, strict=True))

    def compute_losses(self, variant: Hashable) -> dict[str, Tensor]:
        pair = self._synthesizer.draw_pair(cast(Triple | None, variant))
        if self._network.fitted:  # as in PyramidNet.forward
            moving, fixed = (
                replace(v, image=v.image + _SHARPENING * roughness(v.image)) for v in (pair.moving, pair.fixed)
            )
            pair = replace(pair, moving=moving, fixed=fixed)
        groups = get_constant(LABEL_GROUPS, self._setup.device).long()
        return _compute_pair_losses(self._setup, pair, SynthesizedCloseup(pair), groups)

    def validate_network(self) -> dict[str, float]:
        return validate(self._network, self._validation, self._setup.device)


class TissueTask:
    """Segmentation of heads that are synthesized from label maps."""

    capturable = True

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        voxel_mm = 112 / max(setup.shape)  # 1 mm on the default grid
        map_shape = [8 * round(extent_mm / voxel_mm / 8) for extent_mm in (200, 224, 256)]
        training, validation = (setup.collection.split(name) for name in ("train", "validation"))
        self._maps = load_label_maps(training, map_shape, voxel_mm, setup.device)
        self._validation_maps = load_label_maps(validation, map_shape, voxel_mm, setup.device) if validation else None

    def draw_variant(self, rng: np.random.Generator) -> Hashable:
        return None

    def compute_losses(self, variant: Hashable) -> dict[str, Tensor]:
        setup = self._setup
        samples = [synthesize_head(self._maps, setup.shape) for _ in range(setup.recipe.micro_batch)]
        images, fractions = (torch.cat(tensors) for tensors in zip(*samples, strict=True))
        with setup.enable_autocast():
            logits = setup.network(images)
        cross_entropy, dice = losses.compute_segmentation_losses(logits, fractions)
        return {"cross_entropy": setup.recipe.cross_entropy * cross_entropy, "dice": setup.recipe.dice * dice}

    @torch.no_grad()
    def validate_network(self) -> dict[str, float]:
        if self._validation_maps is None:
            return {}
        torch.manual_seed(0)  # the same samples at every validation
        network, dice_losses = self._setup.network.eval(), []
        for _ in range(_TISSUE_VALIDATION_SAMPLES):
            image, fractions = synthesize_head(self._validation_maps, self._setup.shape)
            dice_losses.append(losses.compute_segmentation_losses(network(image), fractions)[1])
        return {"dice": 1 - torch.stack(dice_losses).mean().item()}


def load_task(setup: Setup) -> Task:
    """Read the subjects of `setup` for the task that its network and recipe imply."""
    if isinstance(setup.network, TissueNet):
        return TissueTask(setup)
    if setup.recipe.synthesize:
        return SynthesizedPairTask(setup)
    fitted = cast(Network, setup.network).fitted
    return ScanPairTask(setup, load_dataset(setup.collection, setup.shape, setup.recipe, fitted))
