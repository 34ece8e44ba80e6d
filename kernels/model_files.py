"""Reading and checking model files, as the C library does it: the ctypes mirror of model/api.h."""

import ctypes as c
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ._library import KernelError, Triple, library
from .volume import address

_Sink = c.CFUNCTYPE(None, c.c_void_p, c.c_int64)


class _Recipe(c.Structure):
    _fields_ = (*((name, c.c_char_p) for name in ("path", "model", "package", "version")), ("sm", c.c_int32))


class _Parity(c.Structure):
    _fields_ = (("measures", c.c_double * 4), ("passed", c.c_int32), ("summary", c.c_char * 156))


@dataclass(frozen=True)
class Parity:
    """How far a field lies from FP32 PyTorch's, and how far that one moves on average, in voxels."""

    mean: float
    tail: float
    displacement: float
    scale: float
    """The share of the usual limits that applies: less than 1 for a model that hardly moves."""
    passed: bool
    summary: str

    def __str__(self) -> str:
        return self.summary


@dataclass(frozen=True)
class Recipe:
    """How the plan at `path` was built."""

    path: Path
    model: str
    package: str
    version: str
    sm: int

    def advice(self, device: int) -> str:
        """How to build it again for GPU `device`, which is -1 on a machine with none."""
        return os.fsdecode(_call("hsgk_plan_advice", self._c(), device)[0])

    def require(self, device: int, sm: int, gpu_name: str, installed_version: str) -> None:
        _call("hsgk_require_plan", self._c(), device, sm, gpu_name.encode(), installed_version.encode())

    def _c(self) -> Any:
        texts = str(self.path), self.model, self.package, self.version
        return c.byref(_Recipe(*map(os.fsencode, texts), self.sm))


def model_format() -> int:
    return int(library().hsgk_model_format())


def plan_format() -> int:
    return int(library().hsgk_plan_format())


def read_onnx(path: Path) -> tuple[bytes, dict[str, str]]:
    """The content and the metadata, if the file is whole and describes a model of this version."""
    return _file(_call("hsgk_read_onnx", os.fsencode(path)))


def read_plan(path: Path, device: int) -> tuple[bytes, dict[str, str]]:
    """The content and the keys of its JSON, if its files are whole and belong together. `device` is for the advice."""
    return _file(_call("hsgk_read_plan", os.fsencode(path), device))


def fuse_for_cpu(model: bytes, threads: int) -> bytes:
    """The ONNX `model` in standard operators and `hsg.Step`, whose first input says which kernel to call."""
    return _call("hsgk_fuse_for_cpu", model, c.c_int64(len(model)), threads)[0]


def get_library_build_id() -> str:
    """Return a string that changes whenever the CPU kernel library is rebuilt or reinstalled."""
    status = os.stat(library()._name)
    return f"{status.st_size} {status.st_mtime_ns}"


def step_shapes(step: bytes) -> list[list[int]]:
    """The shapes of the step's outputs, which are float32."""
    return [np.frombuffer(shape, np.int64).tolist() for shape in _call("hsgk_step_shapes", step, c.c_int64(len(step)))]


def run_step(step: bytes, tensors: list[np.ndarray]) -> None:
    """`tensors` are its other inputs and then its outputs, all C-ordered float32."""
    pointers = (c.c_void_p * len(tensors))(*map(address, tensors))
    sizes = (c.c_int64 * len(tensors))(*(tensor.nbytes // 4 for tensor in tensors))
    _call("hsgk_run_step", step, c.c_int64(len(step)), pointers, sizes, len(tensors))


def compare(answer: np.ndarray, field: np.ndarray, points: np.ndarray) -> Parity:
    """A (3, x, y, z) `field` against the (3, N) `answer` at N of its flat indices."""
    points, result = np.ascontiguousarray(points, np.uint32), _Parity()
    answer = np.ascontiguousarray(answer, np.float32).reshape(3, len(points))
    field = np.ascontiguousarray(field, np.float32).reshape(3, -1)
    reference = address(points), address(answer), c.c_int64(len(points))
    _call("hsgk_compare", *reference, address(field), c.c_int64(field.shape[1]), c.byref(result))
    mean, tail, displacement, scale = result.measures
    return Parity(mean, tail, displacement, scale, bool(result.passed), result.summary.decode())


def draw_phantom(shape: tuple[int, int, int], seed: int) -> list[np.ndarray]:
    """The arrays of hsgk_phantom, in its order."""
    arrays = [np.empty(shape, dtype) for dtype in ("f4", "f4", "u1", "u1")] + [np.empty((3, *shape), "f4")]
    _call("hsgk_draw_phantom", Triple(*map(int, shape)), c.c_int64(seed), (c.c_void_p * 5)(*map(address, arrays)))
    return arrays


def _call(name: str, *arguments: Any) -> list[bytes]:
    pieces: list[bytes] = []
    status = getattr(library(), name)(*arguments, _Sink(lambda start, size: pieces.append(c.string_at(start, size))))
    if status:
        raise (KernelError if status == 1 else MemoryError)(os.fsdecode(pieces[-1]))
    return pieces


def _file(pieces: list[bytes]) -> tuple[bytes, dict[str, str]]:
    texts = [piece.decode(errors="replace") for piece in pieces[1:]]
    return pieces[0], dict(zip(texts[::2], texts[1::2], strict=True))
