"""Reads and writes the two protocols by which libraries share GPU arrays: DLPack and `__cuda_array_interface__`."""

import ctypes
import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

DLPACK_CUDA = 2
_DLPACK_FLOAT32 = (2, 32, 1)
_ALIGNMENT = 256  # what TensorRT asks of every address


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def protocol_stream(stream: int) -> int:
    """Both protocols forbid 0, and call the legacy default stream 1, which the driver accepts too."""
    return stream or 1


@dataclass(frozen=True)
class View:
    """Where another library's array lies. `producer` is a stream that may still be working on it."""

    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in bytes
    is_float32: bool
    writable: bool = True
    producer: int | None = None

    @classmethod
    def of(cls, array: Any, name: str, stream: int) -> "View":
        if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == DLPACK_CUDA:
            return cls.from_dlpack(array.__dlpack__(stream=protocol_stream(stream)))
        if hasattr(array, "__cuda_array_interface__"):
            face = array.__cuda_array_interface__
            if face.get("mask") is not None:
                raise ValueError(f"{name} has a mask, which the engine would ignore")
            pointer, read_only = face["data"]
            is_float32 = np.dtype(face["typestr"]) == np.float32
            return cls(
                pointer, tuple(face["shape"]), face.get("strides"), is_float32, not read_only, face.get("stream")
            )
        raise TypeError(f"{name} is not on a GPU: give it DLPack or __cuda_array_interface__, or use predict()")

    @classmethod
    def from_dlpack(cls, capsule: object) -> "View":
        """Only looks: the memory stays its producer's, and the unused capsule cleans up after itself."""
        tensor = _tensor(capsule)
        strides = tuple(n * tensor.bits // 8 for n in tensor.strides[: tensor.ndim]) if tensor.strides else None
        is_float32 = (tensor.code, tensor.bits, tensor.lanes) == _DLPACK_FLOAT32
        return cls(tensor.data + tensor.byte_offset, tuple(tensor.shape[: tensor.ndim]), strides, is_float32)

    def require(self, name: str, shape: tuple[int, ...]) -> None:
        """Refuse what isn't a float32, C-ordered array of `shape`, whose leading ones may be left out."""
        if not self.is_float32 or (1,) * (len(shape) - len(self.shape)) + self.shape != shape:
            raise ValueError(
                f"{name} must be float32 {shape}; it is {self.shape}{'' if self.is_float32 else ' of another type'}"
            )
        dense = [4 * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        if self.strides and any(n > 1 and a != b for n, a, b in zip(self.shape, self.strides, dense, strict=True)):
            raise ValueError(f"{name} must be contiguous in C order")
        if self.pointer % _ALIGNMENT:
            raise ValueError(f"{name} must start at a multiple of {_ALIGNMENT} bytes, as a whole allocation does")


def array_interface(pointer: int, shape: tuple[int, ...]) -> dict[str, Any]:
    return {"version": 3, "data": (pointer, False), "shape": shape, "typestr": "<f4", "strides": None}


def to_dlpack(pointer: int, shape: tuple[int, ...], device: int, owner: object) -> object:
    """A capsule for float32 GPU memory, which keeps `owner` alive until its consumer lets go.

    numpy makes the capsule, and never reads through the pointer. Its deleter is safe on any thread and at exit,
    as a ctypes callback is not.
    """
    capsule = np.asarray(SimpleNamespace(__array_interface__=array_interface(pointer, shape), owner=owner)).__dlpack__()
    tensor = _tensor(capsule)
    tensor.device_type, tensor.device_id = DLPACK_CUDA, device
    return capsule
