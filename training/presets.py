"""The named networks, each with the recipe that trains it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import nn

from hsganet.runtime.errors import InputError
from hsganet.training.network import Triple
from hsganet.training.paper import PaperNet
from hsganet.training.pyramid import PyramidNet
from hsganet.training.tissue import TissueNet
from hsganet.training.voxelmorph import VoxelMorph


@dataclass(frozen=True)
class Recipe:
    """How a network is trained. The nine loss weights come first."""

    ncc: float = 0.0
    mse: float = 0.0
    smoothness: float = 0.0
    dice: float = 0.0
    fine_dice: float = 0.0  # of each label before merging, such as the cortical parcels
    folding: float = 0.0
    consistency: float = 0.0  # of the distance there and back, at the levels that the network runs both ways
    recognition: float = 0.0  # of the labels from the anatomical features, if there are any and `dice` is above 0
    cross_entropy: float = 0.0  # of the tissue classes
    optimizer: str = "adam"  # or "muon"
    learning_rate: float = 1e-4
    anneal: bool = False  # warm up, then decay to zero
    freeze_norm: float = 0.0  # the last share of the steps, in which BatchNorm uses its running statistics
    augment: float = 0.0  # the share of pairs that get another look; above 0, all get another pose and shape
    synthesize: bool = False  # draw the pairs from label maps
    whole_grid: bool = False  # train the fine levels on all of the grid, not on a window
    micro_batch: int = 1  # heads in one forward pass of the tissue network
    steps: int = 100_000

    def __post_init__(self) -> None:
        if self.optimizer not in ("adam", "muon"):
            raise InputError(f"optimizer {self.optimizer!r} is neither adam nor muon")
        if self.steps < 1:
            raise InputError("training needs at least one step")
        if self.micro_batch < 1:
            raise InputError(f"micro_batch is {self.micro_batch}, but must be at least 1")


@dataclass(frozen=True)
class Preset:
    network: Callable[..., nn.Module]
    recipe: Recipe
    shape: Triple = (160, 192, 224)


PRESETS = {
    "pyramid": Preset(
        PyramidNet,
        Recipe(
            ncc=2.0,
            smoothness=2.0,
            dice=1.0,
            fine_dice=0.8,
            folding=5.0,
            recognition=0.3,
            optimizer="muon",
            learning_rate=3e-3,
            anneal=True,
            freeze_norm=0.5,
            augment=1.0,
            steps=4000,
        ),
        shape=(160, 160, 208),
    ),
    "paper": Preset(PaperNet, Recipe(ncc=1.0, smoothness=1.0)),
    "voxelmorph": Preset(VoxelMorph, Recipe(ncc=1.0, smoothness=1.0)),
    "tissue": Preset(
        TissueNet,
        Recipe(
            dice=1.0,
            cross_entropy=2.0,
            optimizer="muon",
            learning_rate=4e-3,
            anneal=True,
            freeze_norm=0.25,
            micro_batch=3,
            steps=8000,
        ),
        shape=(96, 96, 112),
    ),
}


def _preset(name: str) -> Preset:
    if name not in PRESETS:
        raise InputError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
    return PRESETS[name]


def build_network(preset: str, **settings: Any) -> Any:
    """An untrained network. `settings` are the keyword arguments of its class."""
    return _preset(preset).network(**settings)


def _parse(text: str, default: Any) -> Any:
    """`text` as a value of the same kind as `default`."""
    if isinstance(default, bool):
        return {"true": True, "on": True, "false": False, "off": False}[text.lower()]
    if isinstance(default, tuple):
        values = [int(part) for part in text.split(",")]
        values *= len(default) if len(values) == 1 else 1
        if len(values) != len(default) or min(values) < 1:
            raise ValueError
        return values
    value = type(default)(text)
    if not isinstance(value, str) and not 0 <= value < float("inf"):
        raise ValueError
    return value


def configure(preset: str, assignments: Sequence[str]) -> tuple[dict[str, Any], Recipe]:
    """The network's settings and the recipe, after each NAME=VALUE of `assignments`."""
    chosen = _preset(preset)
    of_network = {name: p.default for name, p in inspect.signature(chosen.network).parameters.items()}
    defaults = of_network | asdict(chosen.recipe)
    values = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if name not in defaults:
            raise InputError(f"--set {assignment}: the {preset} preset has {', '.join(defaults)}")
        try:
            values[name] = _parse(text, defaults[name])
        except (KeyError, ValueError):
            raise InputError(f"--set {assignment}: needs a value like its default, {defaults[name]}") from None
    if values.get("consistency") and chosen.network is not PyramidNet:
        raise InputError(f"--set consistency: the {preset} preset runs one way only")
    if values.get("synthesize") and chosen.network is not PyramidNet:
        raise InputError(f"--set synthesize: applies to the pyramid preset, not to {preset}")
    settings = {name: values.pop(name) for name in of_network if name in values}
    return settings, replace(chosen.recipe, **values)
