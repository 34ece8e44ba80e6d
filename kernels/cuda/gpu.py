"""A GPU as a place for the kernels to run. Host arrays are copied there and back; the network's tensors stay."""

import collections
import ctypes as c
import functools
import math
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._library import CField, Context, CVolume, invoke
from ..device import Device
from ..volume import VOXEL_TYPES, Field, c_matrix
from . import BUILD_COMMAND, kernel_library

_MOST_PINNED_BYTES = 2**31
_MAX_RESIDENT_FIELDS = 4


class GpuArray:
    """A C-ordered array in a GPU's memory. `np.asarray` downloads it; torch, CuPy and an engine use it in place."""

    def __init__(self, gpu: "Gpu", shape: Sequence[int], dtype: type = np.float32) -> None:
        self.gpu, self.shape, self.dtype = gpu, tuple(shape), np.dtype(dtype)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        handle, self.pointer = gpu.allocate(self.nbytes, on_host=False)
        weakref.finalize(self, gpu.library.hsgk_free_memory, handle).atexit = False
        self._as_parameter_ = c.c_void_p(self.pointer)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return _interface(self.pointer, self.shape, self.dtype) | {"strides": None}

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a GPU's array can't be read without a copy")
        array = self.gpu.empty(self.shape, self.dtype)
        self.gpu.copy("download", array.ctypes.data, self.pointer, self.nbytes)
        return array.astype(dtype or self.dtype, copy=False)


class GpuField(Field):
    """A field in a GPU's memory. `data` is downloaded on first use, and is read-only so that both copies stay equal."""

    def __init__(self, gpu: "Gpu", shape: Sequence[int], affine: np.ndarray) -> None:
        self._shape, self._lock = tuple(shape), threading.Lock()
        self._host_data: np.ndarray | None = None
        self.device_array: GpuArray | None = GpuArray(gpu, (3, *reversed(shape)))
        object.__setattr__(self, "affine", affine)

    @property
    def grid_shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def data(self) -> np.ndarray:
        with self._lock:
            if self._host_data is None:
                self._host_data = np.asarray(self.device_array).T
                self._host_data.flags.writeable = False
            return self._host_data

    def move_to_host(self) -> None:
        """Download the field and free its device memory."""
        _ = self.data
        self.device_array = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, (self.data, self.affine)


def _interface(pointer: int, shape: tuple[int, ...], dtype: np.dtype) -> dict[str, Any]:
    return {"version": 3, "data": (pointer, False), "shape": shape, "typestr": dtype.str}


class _Pinned(SimpleNamespace):
    """Unlike its base, it can be weakly referenced."""


class Gpu(Device):
    def __init__(self, index: int, path: Path) -> None:
        self.name, self.index = f"cuda:{index}", index
        self._library = c.CDLL(str(path))
        self._library.hsgk_free_scan.restype = self._library.hsgk_free_memory.restype = None
        self._spare: dict[int, collections.deque[int]] = {}
        self._pinned_bytes = 0
        self._resident_fields: list[weakref.ref[GpuField]] = []
        self._fields_lock = threading.Lock()

    @property
    def library(self) -> c.CDLL:
        return self._library

    def invoke(self, name: str, *arguments: Any, stream: int = 0) -> None:
        """Calls an entry point whose pointers are already the device's."""
        try:
            invoke(self.library, name, Context(0, self.index, stream), *arguments)
        except MemoryError:
            raise MemoryError(f"{self.name} is out of memory") from None

    def allocate(self, size: int, on_host: bool) -> tuple[c.c_void_p, int]:
        handle, pointer = c.c_void_p(), c.c_void_p()
        self.invoke("hsgk_allocate", c.c_int64(size), int(on_host), c.byref(handle), c.byref(pointer))
        return handle, pointer.value or 0

    def copy(self, direction: str, target: int, source: int, size: int) -> None:
        self.invoke(f"hsgk_{direction}", c.c_void_p(target), c.c_void_p(source), c.c_int64(size))

    def resident(self, shape: Sequence[int]) -> GpuArray:
        return GpuArray(self, shape)

    def allocate_field(self, shape: Sequence[int], affine: np.ndarray) -> GpuField:
        return GpuField(self, shape, affine)

    def _track_field(self, field: GpuField) -> None:
        """Keep only the newest `_MAX_RESIDENT_FIELDS` on the GPU, so that results that a caller holds can't fill it.

        `field` must be written already: another thread may download it as soon as it is tracked.
        """
        with self._fields_lock:
            fields = [*(older for reference in self._resident_fields if (older := reference())), field]
            while len(fields) > _MAX_RESIDENT_FIELDS:
                fields.pop(0).move_to_host()
            self._resident_fields = list(map(weakref.ref, fields))

    def describe_field(self, field: Field) -> CField:
        array = field.device_array if isinstance(field, GpuField) else None
        if array is None or array.gpu is not self:
            return super().describe_field(field)
        x, y, z = field.grid_shape
        voxel_type = VOXEL_TYPES.index(array.dtype)
        volume = CVolume(array.pointer, voxel_type, (x, y, z), (1, x, x * y), c_matrix(field.affine, "field"))
        described = CField(volume, x * y * z)
        described.owner, described.gpu_field = array, field
        return described

    def empty(self, shape: Sequence[int], dtype: np.dtype | type, order: Any = "C") -> np.ndarray:
        """Page-locked where that pays: it downloads several times faster, but is slow to make, so it is reused."""
        dtype = np.dtype(dtype)
        count = math.prod(shape)
        size = 1 << (count * dtype.itemsize - 1).bit_length()
        pointer = self._pinned(size)
        if pointer is None:
            return super().empty(shape, dtype, order)
        owner = _Pinned(__array_interface__=_interface(pointer, (count,), dtype))
        weakref.finalize(owner, self._spare[size].append, pointer)
        return np.asarray(owner).reshape(shape, order=order)

    def _pinned(self, size: int) -> int | None:
        if size not in self._spare:  # a single registration would never use it again
            self._spare.setdefault(size, collections.deque())
            return None
        try:
            return self._spare[size].pop()
        except IndexError:
            if self._pinned_bytes + size > _MOST_PINNED_BYTES:
                return None
        try:
            pointer = self.allocate(size, on_host=True)[1]
        except MemoryError:
            return None
        self._pinned_bytes += size
        return pointer

    def call(self, name: str, threads: int | None, *arguments: Any, writes: object = None) -> None:
        twins: list[GpuArray] = []
        downloads, passed = [], []
        for argument in arguments:
            host = argument.owner if isinstance(argument, CVolume | CField) else argument
            if not isinstance(host, np.ndarray):
                passed.append(argument)
                continue
            # The whole span goes, so that the strides stay as they are.
            low, high = np.lib.array_utils.byte_bounds(host)
            twins.append(twin := GpuArray(self, (high - low,), np.uint8))
            if argument is writes:
                downloads.append((low, twin.pointer, twin.nbytes))
            else:
                self.copy("upload", twin.pointer, low, twin.nbytes)
            passed.append(_moved(argument, twin.pointer + host.ctypes.data - low))
        self.invoke(name, *passed)
        for download in downloads:
            self.copy("download", *download)
        if written_field := getattr(writes, "gpu_field", None):
            self._track_field(written_field)


def _moved(argument: CVolume | CField | np.ndarray, pointer: int) -> object:
    if isinstance(argument, np.ndarray):
        return c.c_void_p(pointer)
    moved = type(argument).from_buffer_copy(argument)
    (moved.volume if isinstance(moved, CField) else moved).data = pointer
    return moved


@functools.cache
def open_gpu(index: int) -> Gpu:
    if (path := kernel_library()) is None:
        raise FileNotFoundError(f"the CUDA kernels aren't built for this version: run `{BUILD_COMMAND}`")
    return Gpu(index, path)
