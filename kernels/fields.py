"""What can be done with a displacement field. Results are Fortran-ordered, as NIfTI stores them."""

import ctypes as c
from collections.abc import Sequence

import numpy as np

from ._library import KernelError, call
from .device import CPU, Device
from .volume import Field, Volume, address, c_field, c_matrix, c_volume, readable


def _empty_like(field: Field, dtype: np.dtype | type, device: Device) -> Volume:
    return Volume(device.empty(field.grid_shape, dtype, "F"), field.affine)


def resample(
    image: Volume,
    field: Field,
    *,
    nearest: bool = False,
    background: float = 0.0,
    threads: int | None = None,
    device: Device = CPU,
) -> np.ndarray:
    """The image on the field's grid: float32 if linear, and its own values and type, exactly, if nearest.

    Points more than half a voxel outside the image get `background`. So do NaN voxels, if linear.
    """
    data = readable(image.data, "image")
    out = _empty_like(field, data.dtype if nearest else np.float32, device)
    inputs = c_volume(Volume(data, image.affine), "image"), device.describe_field(field)
    target = c_volume(out, "")
    device.call("hsgk_resample", threads, *inputs, int(nearest), c.c_double(background), target, writes=target)
    return out.data


def _move_points(field: Field, points: np.ndarray, reverse: bool) -> np.ndarray:
    moved = np.array(points, dtype=np.float64, order="C")
    if moved.ndim != 2 or moved.shape[1] != 3:
        raise KernelError(f"points have the shape (N, 3), not {moved.shape}")
    threads = None if len(moved) > 10_000 else 1
    call(
        "hsgk_map_points", threads, c_field(field), int(reverse), address(moved), c.c_int64(len(moved)), address(moved)
    )
    return moved


def map_points(field: Field, points: np.ndarray) -> np.ndarray:
    """Fixed points (N, 3) to moving points. Past its grid the field goes on with its mean slope."""
    return _move_points(field, points, reverse=False)


def unmap_points(field: Field, points: np.ndarray) -> np.ndarray:
    """Moving points (N, 3) to fixed points."""
    return _move_points(field, points, reverse=True)


def invert(
    field: Field, shape: Sequence[int], affine: np.ndarray, *, threads: int | None = None, device: Device = CPU
) -> Field:
    """The field that undoes `field`, on the grid (`shape`, `affine`)."""
    out = device.allocate_field(shape, affine)
    target = device.describe_field(out)
    device.call("hsgk_invert", threads, device.describe_field(field), target, writes=target)
    return out


def jacobian(field: Field, *, threads: int | None = None, device: Device = CPU) -> np.ndarray:
    """The transform's Jacobian determinant in world space, by central differences."""
    out = _empty_like(field, np.float32, device)
    device.call("hsgk_jacobian", threads, device.describe_field(field), target := c_volume(out, ""), writes=target)
    return out.data


def affine_field(matrix: np.ndarray, shape: Sequence[int], affine: np.ndarray, *, threads: int | None = None) -> Field:
    """A world-to-world `matrix` as a field on the grid (`shape`, `affine`)."""
    out = CPU.allocate_field(shape, affine)
    call("hsgk_affine_field", threads, c_matrix(matrix, ""), c_field(out))
    return out
