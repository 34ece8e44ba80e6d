"""The numerical steps of a registration, in C++ shared with the C library and the GPU. See docs/method.md."""

from ._library import MAX_SIDE, MAX_VOXELS, KernelError, default_threads
from .device import CPU, Device, best_device
from .fields import affine_field, invert, jacobian, map_points, resample, unmap_points
from .finishing import Finding, Finished, Quality, finish
from .preparation import Prepared, Scan, analyse, predict_displacement, prepare
from .residual import compute_inverse_residual
from .volume import Field, Volume

__all__ = [
    "CPU",
    "MAX_SIDE",
    "MAX_VOXELS",
    "Device",
    "Field",
    "Finding",
    "Finished",
    "KernelError",
    "Prepared",
    "Quality",
    "Scan",
    "Volume",
    "affine_field",
    "analyse",
    "best_device",
    "compute_inverse_residual",
    "default_threads",
    "finish",
    "invert",
    "jacobian",
    "map_points",
    "predict_displacement",
    "prepare",
    "resample",
    "unmap_points",
]
