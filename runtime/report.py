"""What report.json holds."""

import json
import math
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from hsganet import kernels
from hsganet.runtime.backends import Backend
from hsganet.runtime.folder import REPORT_FORMAT
from hsganet.runtime.images import Image

Report = dict[str, Any]

INVERSE_TOLERANCE_MM = 0.5
"""An inverse has not converged at a voxel that the forward field returns further than this from its start."""


class Stopwatch:
    """Wall-clock seconds, by stage."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = round(time.perf_counter() - start, 4)


def build_report(
    moving: Image,
    fixed: Image,
    affine: np.ndarray,
    finished: kernels.Finished,
    backend: Backend,
    stages: list[str],
    clock: Stopwatch,
) -> Report:
    return {
        "format": REPORT_FORMAT,
        "verdict": "pass" if finished.passed else "fail",
        "causes": [cause.name for cause in finished.causes],
        "advice": [cause.advice for cause in finished.causes],
        "notes": [
            *(f"{image.name}: {note}" for image in (moving, fixed) for note in image.grid.notes),
            *(note.advice for note in finished.notes),
        ],
        # JSON has no NaN.
        "quality": {name: value if math.isfinite(value) else None for name, value in asdict(finished.quality).items()},
        "stages": stages,
        "affine": affine.tolist(),
        "moving": _describe(moving),
        "fixed": _describe(fixed),
        "backend": backend.name,
        "device": backend.device,
        "model": {"path": str(backend.path), **backend.description.summary()},
        "timings": clock.seconds,
        "versions": dict(versions()),
    }


@dataclass(frozen=True, eq=False)
class InverseCheck:
    """Where an inverse field fails to undo its forward field, which happens where that folds."""

    unconverged: np.ndarray
    """uint8 (X, Y, Z) on the inverse's grid: 1 where the residual exceeds INVERSE_TOLERANCE_MM."""
    max_residual_mm: float

    def add_to(self, report: Report) -> Report:
        """Return `report` with an "inverse" entry, and a note if any voxel has not converged."""
        count = int(np.count_nonzero(self.unconverged))
        entry = {
            "unconverged_voxels": count,
            "tolerance_mm": INVERSE_TOLERANCE_MM,
            "max_residual_mm": round(self.max_residual_mm, 4),
        }
        note = (
            f"The inverse did not converge at {count:,} voxels, where the field folds; it is up to "
            f"{self.max_residual_mm:.1f} mm off there. inverse_unconverged.nii.gz marks them."
        )
        return {**report, "inverse": entry, "notes": [*report["notes"], note] if count else report["notes"]}


def check_inverse(
    forward: kernels.Field, inverse: kernels.Field, threads: int | None = None, device: kernels.Device = kernels.CPU
) -> InverseCheck:
    """Find the voxels of `inverse` that `forward` does not map back to themselves."""
    residual = kernels.compute_inverse_residual(forward, inverse, threads=threads, device=device)
    return InverseCheck((residual > INVERSE_TOLERANCE_MM).view(np.uint8), float(residual.max()))


def write_report(path: Path, report: Report) -> None:
    path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


@cache
def versions() -> dict[str, str]:
    python = platform.python_version()
    return {"hsganet": version("hsganet"), "python": python, "numpy": np.__version__, "nibabel": nib.__version__}


def _describe(image: Image) -> dict[str, Any]:
    return {"path": image.path and str(image.path.absolute()), "grid": image.grid.to_json()}
