"""How closely an inverse field undoes its forward field."""

import numpy as np

from .device import CPU, Device
from .volume import Field, Volume, c_volume


def compute_inverse_residual(
    field: Field, inverse: Field, *, threads: int | None = None, device: Device = CPU
) -> np.ndarray:
    """Return, for each voxel p of `inverse`, the distance in millimetres from p to field(inverse(p)).

    The result is float32, with the shape (X, Y, Z) of the grid of `inverse`.
    """
    residual = device.empty(inverse.grid_shape, np.float32, "F")
    target = c_volume(Volume(residual, inverse.affine), "")
    fields = device.describe_field(field), device.describe_field(inverse)
    device.call("hsgk_inverse_residual", threads, *fields, target, writes=target)
    return residual
