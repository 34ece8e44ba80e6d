"""What a model says about itself, as flat text keys that an ONNX file's metadata and a plan's JSON both hold."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hsganet.kernels import model_files
from hsganet.runtime.errors import InputError
from hsganet.runtime.phantom import Shape
from hsganet.runtime.probe import Probe

INPUTS, OUTPUT = ("moving", "fixed"), "displacement"
#: TensorRT indexes a tensor with 32 bits, and 32 channels on a grid of this size reach that.
MAX_GRID_VOXELS = 2**26

_CONVENTIONS = {
    "hsg_axes": "LIA",
    "hsg_preprocessing": "affinely aligned, resampled onto the grid, foreground windowed to [0, 1]",
    "hsg_output": "cell-centred; in voxels of the input grid, along the array axes; warped(p) = moving(p + d(p))",
}


@dataclass(frozen=True)
class Description:
    """`probe` is None for a checkpoint, which is itself the reference. For `fitted`, see `kernels.prepare`."""

    shape: Shape
    preset: str
    provenance: dict[str, Any]
    probe: Probe | None = None
    fitted: bool = False

    def summary(self) -> dict[str, Any]:
        """For a report: plain JSON data, without the probe."""
        return {"preset": self.preset, "shape": list(self.shape), "provenance": self.provenance}

    def to_metadata(self) -> dict[str, str]:
        return {
            "hsg_format": str(model_files.model_format()),
            "hsg_shape": " ".join(map(str, self.shape)),
            "hsg_placement": "fitted" if self.fitted else "1mm",
            "hsg_preset": self.preset,
            **_CONVENTIONS,
            "hsg_provenance": json.dumps(self.provenance),
            **({"hsg_probe": self.probe.encode()} if self.probe else {}),
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> "Description":
        """From the keys that `model_files` has read and checked."""
        try:
            x, y, z = map(int, metadata["hsg_shape"].split())
            provenance, probe = json.loads(metadata["hsg_provenance"]), Probe.decode(metadata["hsg_probe"])
            return cls((x, y, z), metadata["hsg_preset"], provenance, probe, metadata.get("hsg_placement") == "fitted")
        except (KeyError, ValueError) as error:
            raise InputError(f"{path}: its description is damaged ({error})") from error


def check_shape(shape: Shape) -> None:
    """Refuse a grid that no network can have."""
    text = "x".join(map(str, shape))
    if any(n < 32 or n % 16 for n in shape):
        raise InputError(f"grid {text}: each side must be a multiple of 16, and at least 32")
    if shape[0] * shape[1] * shape[2] >= MAX_GRID_VOXELS:
        raise InputError(f"grid {text}: must have fewer than {MAX_GRID_VOXELS:,} voxels")
