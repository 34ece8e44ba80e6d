"""Where the kernels run."""

import ctypes as c
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._library import CField, call, library
from .volume import Field, address, c_field


class Device:
    """The CPU. `cuda.gpu.Gpu` has the same calls."""

    name = "cpu"

    @property
    def library(self) -> c.CDLL:
        return library()

    def empty(self, shape: Sequence[int], dtype: np.dtype | type, order: Any = "C") -> np.ndarray:
        """A host array for a result."""
        return np.empty(shape, dtype, order)

    def resident(self, shape: Sequence[int]) -> Any:
        """A C-ordered float32 array in the device's own memory."""
        return np.empty(shape, np.float32)

    def allocate_field(self, shape: Sequence[int], affine: np.ndarray) -> Field:
        """An uninitialized field on the grid (`shape`, `affine`), in the device's own memory."""
        return Field(np.empty((*shape, 3), np.float32, "F"), affine)

    def describe_field(self, field: Field) -> CField:
        """`field` as an argument of `call`."""
        return c_field(field)

    def call(self, name: str, threads: int | None, *arguments: Any, writes: object = None) -> None:
        """Calls an entry point of api.h. Of the host's volumes, fields and arrays, it changes only `writes`."""
        call(name, threads, *(address(a) if isinstance(a, np.ndarray) else a for a in arguments))


CPU = Device()


def best_device(name: str) -> Device:
    """The GPU called `name` ("cuda:N") if the CUDA kernels are built, and otherwise the CPU."""
    if name == "cpu":
        return CPU
    from .cuda import gpu, kernel_library

    return gpu.open_gpu(int(name.removeprefix("cuda:"))) if kernel_library() else CPU
