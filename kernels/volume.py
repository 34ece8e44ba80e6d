"""Arrays with their place in the world, and how they cross into C."""

import ctypes as c
from dataclasses import dataclass

import numpy as np

from ._library import CField, CVolume, KernelError, Matrix, Triple

VOXEL_TYPES = tuple(np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"))


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3-D array of any strides, and the 4x4 matrix from its indices to RAS millimetres."""

    data: np.ndarray
    affine: np.ndarray


@dataclass(frozen=True, eq=False)
class Field:
    """Displacements (X, Y, Z, 3) in RAS millimetres: the world point p of a voxel maps to p + data[voxel]."""

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """(X, Y, Z)."""
        return self.data.shape[:3]


def address(array: np.ndarray) -> c.c_void_p:
    return c.c_void_p(array.ctypes.data)


def c_matrix(matrix: np.ndarray, subject: str) -> "c.Array[c.c_double]":
    values = np.asarray(matrix, dtype=np.float64)
    if values.shape != (4, 4):
        raise KernelError(f"the affine matrix must be 4 x 4, not of shape {values.shape}", subject)
    return Matrix(*values.flat)


def readable(data: np.ndarray, subject: str) -> np.ndarray:
    """The array itself where C can read it in place, and otherwise a copy with the same values."""
    data = np.asarray(data)
    if data.dtype.kind not in "buif":
        raise KernelError(f"the voxels are {data.dtype}, not real numbers", subject)
    if data.dtype.kind == "b":
        data = data.view(np.uint8)
    native = data.dtype.newbyteorder("=")
    span = sum(abs(stride) * (side - 1) for stride, side in zip(data.strides, data.shape, strict=True))
    in_place = data.flags.aligned and span < (2**31 - 1) * data.itemsize
    return data.astype(native if native in VOXEL_TYPES else np.dtype(np.float32), copy=not in_place)


def c_volume(volume: Volume, subject: str) -> CVolume:
    data = readable(volume.data, subject)
    if data.ndim != 3:
        raise KernelError(f"the array is {data.ndim}-D, not 3-D", subject)
    strides = Triple(*(stride // data.itemsize for stride in data.strides))
    matrix = c_matrix(volume.affine, subject)
    result = CVolume(address(data), VOXEL_TYPES.index(data.dtype), Triple(*data.shape), strides, matrix)
    result.owner = data  # C holds only the address
    return result


def c_field(field: Field) -> CField:
    data = readable(np.asarray(field.data, dtype=np.float32), "field")
    if data.ndim != 4 or data.shape[3] != 3:
        raise KernelError(f"a field's shape is (X, Y, Z, 3), not {data.shape}", "field")
    result = CField(c_volume(Volume(data[..., 0], field.affine), "field"), data.strides[3] // data.itemsize)
    result.owner = data
    return result
