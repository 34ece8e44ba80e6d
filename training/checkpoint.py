"""The `.pt` file: weights with all that is needed to rebuild their network. It holds tensors and plain data only."""

import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from hsganet import runtime
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path
from hsganet.training.network import Network, Triple
from hsganet.training.presets import build_network
from hsganet.training.pyramid import CORE_ONLY

FORMAT = "hsganet-checkpoint"
FORMAT_VERSION = 3
BUNDLED = Path(runtime.__file__).parent / "models" / "pyramid.pt"
#: The pyramid's settings that each earlier format didn't have yet.
_LACKING = {1: CORE_ONLY, 2: {"composed": False, "fitted": False}}


@dataclass(frozen=True)
class Checkpoint:
    network: Network
    preset: str
    settings: dict[str, Any]
    shape: Triple
    provenance: dict[str, Any]
    progress: dict[str, Any] = field(default_factory=dict)  # what a killed run resumes from; empty in best.pt


def trained_settings(provenance: dict[str, Any]) -> dict[str, Any]:
    """The settings that rebuild the network of a checkpoint or an export, from its provenance."""
    run = provenance.get("run", {})
    settings = dict(run.get("settings", {}))
    if run.get("preset") != "pyramid" or provenance.get("hsganet") not in ("0.1.0", "0.2.0"):
        return settings
    return settings | _LACKING[2 if "recognition" in run else 1]


def save(path: Path | str, checkpoint: Checkpoint) -> None:
    content = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "preset": checkpoint.preset,
        "settings": checkpoint.settings,
        "shape": list(checkpoint.shape),
        "provenance": checkpoint.provenance,
        "progress": checkpoint.progress,
        "weights": {name: value.cpu().contiguous() for name, value in checkpoint.network.state_dict().items()},
    }
    with atomic_path(Path(path)) as temporary, temporary.open("wb") as file:
        torch.save(content, file)


def load(path: Path | str, *, allow_tissue: bool = False) -> Checkpoint:
    """The checkpoint at `path`, with its network on the CPU in evaluation mode.

    A tissue network is refused unless `allow_tissue` is set, since it cannot register.
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not verify the checksums
            corrupt_member = archive.testzip()
        content = None if corrupt_member else torch.load(path, map_location="cpu", weights_only=True)
    except (
        OSError,
        RuntimeError,
        EOFError,
        ValueError,
        LookupError,
        pickle.UnpicklingError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"{path}: not a checkpoint, or a damaged one") from error
    if corrupt_member:
        raise InputError(f"{path}: is damaged: CRC-32 mismatch in {corrupt_member}")
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path}: not a checkpoint written by hsg-train")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path}: checkpoint format {content['format_version']} needs a newer hsganet")
    if content["preset"] == "tissue" and not allow_tissue:
        raise InputError(f"{path}: holds a tissue network, but a registration network is required")
    if content["preset"] == "pyramid":
        content["settings"] = content["settings"] | _LACKING.get(content["format_version"], {})
    network = build_network(content["preset"], **content["settings"])
    try:
        network.load_state_dict(content["weights"])
    except RuntimeError as error:
        raise InputError(f"{path}: its weights don't fit the {content['preset']} network") from error
    shape = tuple(content["shape"])
    return Checkpoint(
        network.eval(), content["preset"], content["settings"], shape, content["provenance"], content["progress"]
    )
