"""One transform's scores on one labelled pair."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hsganet import kernels
from hsganet.runtime.errors import InputError
from hsganet.runtime.images import Image, load_labels
from hsganet.runtime.transform import Transform
from hsganet.training import metrics
from hsganet.training.evaluation.pairs import Pair
from hsganet.training.structures import Structures, every_label
from hsganet.training.subjects import Subject


@dataclass(frozen=True)
class Score:
    pair: str
    structures: np.ndarray  # Dice of each, NaN where neither scan has it
    hausdorff95: float  # NaN unless asked for
    folded_percent: float  # of the fixed image's labelled voxels, as is SDlogJ
    sd_log_jacobian: float
    seconds: float

    @property
    def dice(self) -> float:
        return float(np.nanmean(self.structures))


def _read(subject: Subject) -> Image:
    return load_labels(subject.open_labels())


class Scorer:
    """Warps labels by nearest neighbour onto the fixed image's own grid. Without `structures`, scores every label."""

    def __init__(self, pairs: list[Pair], structures: Structures | None, hausdorff: bool = False) -> None:
        self._read = lru_cache(8)(_read)
        subjects = dict.fromkeys(subject for pair in pairs for subject in (pair.moving, pair.fixed))
        self.structures = structures or every_label(self._read(s).data for s in subjects)
        self.hausdorff = hausdorff

    def __call__(self, pair: Pair, transform: Transform, seconds: float) -> Score:
        moving, fixed = (self._read(subject) for subject in (pair.moving, pair.fixed))
        warped = transform.resample(self.structures.index(moving.data), moving.grid, nearest=True)
        wanted = self.structures.index(fixed.data)
        if not wanted.any():
            raise InputError(f"{fixed.name}: has none of the structures that are scored")
        return Score(
            pair.name,
            metrics.dice(warped, wanted, len(self.structures.names)),
            metrics.hausdorff95(warped, wanted, fixed.grid.affine) if self.hausdorff else float("nan"),
            *metrics.regularity(kernels.jacobian(transform.field, threads=transform.threads)[fixed.data != 0]),
            seconds,
        )
