"""The parity check, and the stored answer that lets any backend take it without PyTorch or scans."""

import base64
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hsganet.kernels.model_files import Parity, compare
from hsganet.runtime.errors import InputError
from hsganet.runtime.phantom import Shape, phantom_pair

Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]

_POINTS = 4096
_RECORD = np.dtype([("point", "<u4"), ("answer", "<f4", 3)])


class ParityError(InputError):
    """A model ran, and its answer was wrong."""


def foreground(fixed: np.ndarray, field_shape: tuple[int, ...]) -> np.ndarray:
    """Flat indices of the field's cells that lie in the fixed image's foreground."""
    stride = fixed.shape[0] // field_shape[-3]
    return np.flatnonzero(fixed[stride // 2 :: stride, stride // 2 :: stride, stride // 2 :: stride] > 0)


def parity(reference: np.ndarray, field: np.ndarray, fixed: np.ndarray) -> Parity:
    """Compare two (3, x, y, z) fields over the foreground of the (X, Y, Z) network input `fixed`."""
    points = foreground(fixed, reference.shape)
    return compare(_at(reference, points), field, points)


def _at(field: np.ndarray, points: np.ndarray) -> np.ndarray:
    return field.reshape(3, -1)[:, points]


@dataclass(frozen=True, eq=False)
class Probe:
    """A model's FP32 answer to the phantom pair: (3, N) displacements at N flat indices of its output."""

    points: np.ndarray
    answer: np.ndarray

    @classmethod
    def record(cls, predict: Predict, shape: Shape) -> "Probe":
        pair = phantom_pair(shape)
        field = predict(pair.moving, pair.fixed)
        inside = foreground(pair.fixed, field.shape)
        points = np.sort(np.random.default_rng(0).choice(inside, min(_POINTS, inside.size), replace=False))
        return cls(points, _at(field, points))

    def check(self, predict: Predict, shape: Shape) -> Parity:
        pair = phantom_pair(shape)
        return compare(self.answer, predict(pair.moving, pair.fixed), self.points)

    def encode(self) -> str:
        records = np.empty(len(self.points), _RECORD)
        records["point"], records["answer"] = self.points, self.answer.T
        return base64.b64encode(records.tobytes()).decode()

    @classmethod
    def decode(cls, text: str) -> "Probe":
        records = np.frombuffer(base64.b64decode(text, validate=True), _RECORD)
        return cls(records["point"], records["answer"].T)
