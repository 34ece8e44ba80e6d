"""The sources of a pair's transform: a model that runs now, or the fields that another tool saved."""

import resource
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hsganet.runtime.errors import InputError
from hsganet.runtime.folder import FIELD
from hsganet.runtime.formats import FORMATS
from hsganet.runtime.registrar import Registrar
from hsganet.runtime.transform import Transform
from hsganet.training.evaluation.pairs import Pair


class Method(Protocol):
    @property
    def name(self) -> str: ...

    def transform(self, pair: Pair) -> tuple[Transform, float]:
        """The transform, and the seconds that it took or NaN."""

    def costs(self) -> dict[str, float]:
        """What is known of peak memory, parameters and arithmetic, once every pair has run."""


@dataclass(frozen=True)
class Model:
    name: str
    registrar: Registrar
    affine: bool = True
    network: bool = True

    def transform(self, pair: Pair) -> tuple[Transform, float]:
        start = time.perf_counter()
        result = self.registrar.register(
            pair.moving.open_image(), pair.fixed.open_image(), no_affine=not self.affine, affine_only=not self.network
        )
        return result, time.perf_counter() - start

    def costs(self) -> dict[str, float]:
        if not self.network:
            return {}
        # Read before torch is loaded for the counts. It is in bytes on macOS, and in kB elsewhere.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        from hsganet.training.checkpoint import trained_settings
        from hsganet.training.complexity import complexity

        description = self.registrar.backend.description
        settings = trained_settings(description.provenance)
        parameters, macs = complexity(description.preset, settings, description.shape)
        return {"Peak GB": peak / 1e9, "M parameters": parameters / 1e6, "GMAC": macs / 1e9}


@dataclass(frozen=True)
class SavedFields:
    name: str
    folder: Path
    format: str = "itk"

    @classmethod
    def parse(cls, text: str) -> "SavedFields":
        """NAME=DIR, or NAME=DIR:FORMAT."""
        name, equals, place = text.partition("=")
        if not (name and equals):
            raise InputError(f"--fields {text}: must be NAME=DIR, or NAME=DIR:FORMAT")
        folder, _, format = place.rpartition(":")
        return cls(name, Path(folder), format.lower()) if format.lower() in FORMATS else cls(name, Path(place))

    def path(self, pair: Pair) -> Path:
        places = [
            self.folder / f"{pair.name}.nii.gz",
            self.folder / f"{pair.name}.nii",
            self.folder / pair.name / FIELD,
        ]
        for place in places:
            if place.is_file():
                return place
        raise InputError(f"{places[0]}: no such field; --list-pairs gives the names that are needed")

    def transform(self, pair: Pair) -> tuple[Transform, float]:
        return Transform.load_field(
            self.path(pair), pair.moving.open_image(), pair.fixed.open_image(), self.format
        ), float("nan")

    def costs(self) -> dict[str, float]:
        return {}
