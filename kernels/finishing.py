"""From the network's output to one transform, with its measures and verdict."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._library import CVerdict, library
from .preparation import Prepared, check_displacement
from .volume import Field


@dataclass(frozen=True)
class Quality:
    """The measures behind the verdict, in the order of hsgk_quality. docs/method.md defines them."""

    similarity_before: float
    similarity_affine: float
    similarity_after: float
    overlap: float
    coverage: float
    volume_ratio: float
    anisotropy: float
    folded_fraction: float
    similarity_deep: float


@dataclass(frozen=True)
class Finding:
    name: str
    advice: str


@dataclass(frozen=True, eq=False)
class Finished:
    field: Field
    quality: Quality
    causes: tuple[Finding, ...]
    """Why the registration failed; empty on a pass."""
    notes: tuple[Finding, ...]
    """What a user should know even on a pass."""

    @property
    def passed(self) -> bool:
        return not self.causes


def _findings(bits: int) -> tuple[Finding, ...]:
    name, advice = library().hsgk_finding_name, library().hsgk_finding_advice
    return tuple(Finding(name(n).decode(), advice(n).decode()) for n in range(bits.bit_length()) if bits >> n & 1)


def finish(prepared: Prepared, displacement: Any, *, threads: int | None = None) -> Finished:
    """Composes the affine with the network's `displacement` (3, x, y, z), or with none, and judges the result.

    It is a numpy array, or one that `resident` made on the scans' device.
    """
    device, shape = prepared.fixed_scan.device, None
    if displacement is not None:
        displacement, shape = check_displacement(displacement, device)
    fixed = prepared.fixed_scan.volume
    field, verdict = device.allocate_field(np.shape(fixed.data), fixed.affine), CVerdict()
    scans = prepared.moving_scan.handle, prepared.fixed_scan.handle
    target = device.describe_field(field)
    device.call("hsgk_finish", threads, *scans, prepared.alignment, displacement, shape, target, verdict, writes=target)
    return Finished(field, Quality(*verdict.quality), _findings(verdict.causes), _findings(verdict.notes))
