"""The ctypes mirror of ops/api.h and cuda/inference_api.h: the network's operators on raw pointers."""

import ctypes as c
import enum
from collections.abc import Sequence

import numpy as np

from ._library import call, library


class Sampling(enum.IntEnum):
    WARP = 0
    WARP_NEAREST = 1
    SAMPLE = 2
    COMPOSE = 3


class CTensor(c.Structure):
    _fields_ = (("data", c.c_void_p), ("precision", c.c_int32), ("shape", c.c_int64 * 5), ("strides", c.c_int64 * 5))


class Activation(enum.IntEnum):
    IDENTITY = 0
    LEAKY_RELU = 1
    TANH = 2
    RMS_NORM = 3


class CConvolution(c.Structure):
    _fields_ = (
        ("weights", c.c_void_p),
        ("bias", c.c_void_p),
        ("kernel_size", c.c_int32),
        ("packs_per_group", c.c_int32),
        ("activation", c.c_int32),
        ("activation_parameter", c.c_float),
        ("scale", c.c_float),
    )


def tensor(pointer: int, itemsize: int, shape: Sequence[int], strides: Sequence[int]) -> CTensor:
    """An FP32 or FP16 tensor (N, C, X, Y, Z), with strides in elements."""
    return CTensor(pointer, {4: 0, 2: 1}[itemsize], tuple(shape), tuple(strides))


def workspace_bytes(x: CTensor, k: int, backward: bool) -> int:
    """The scratch memory that max-relative needs, on either device."""
    size = library().hsgk_max_relative_workspace
    size.restype = c.c_int64
    return int(size(c.byref(x), c.c_int64(k), backward))


def sample(volume: np.ndarray, field: np.ndarray, sampling: Sampling, threads: int) -> np.ndarray:
    """The warp operator on the CPU, for float32 arrays (C, X, Y, Z) and (3, x, y, z)."""
    result = np.empty((len(volume), *field.shape[1:]), np.float32)
    values, vectors, out = (
        tensor(a.ctypes.data, a.itemsize, (1, *a.shape), [0, *(n // a.itemsize for n in a.strides)])
        for a in (volume, field, result)
    )
    call("hsgk_warp", threads, values, vectors, sampling, out)
    return result
