"""From two scans to the network's inputs."""

import ctypes as c
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._library import Alignment, KernelError, ScanInfo, Triple
from .device import CPU, Device
from .volume import Volume, c_matrix, c_volume


@dataclass(frozen=True, eq=False)
class Scan:
    """One analysed image. Any number of registrations and threads may share it."""

    volume: Volume
    window: tuple[float, float]
    """The intensities that become 0 and 1."""
    foreground_ml: float
    handle: c.c_void_p = field(repr=False)
    device: Device = field(repr=False)


@dataclass(frozen=True, eq=False)
class Prepared:
    """The network's inputs, and what `finish` needs to turn its output into a transform."""

    moving: Any
    """float32 (X, Y, Z), as is `fixed`: a numpy array, or a GpuArray if the scans are on a GPU."""
    fixed: Any
    moving_scan: Scan
    fixed_scan: Scan
    alignment: Alignment = field(repr=False)

    @property
    def grid_to_world(self) -> np.ndarray:
        """From an index of the inputs to the fixed image's world."""
        return np.array(self.alignment.grid_to_world).reshape(4, 4)

    @property
    def affine(self) -> np.ndarray:
        """From the fixed image's world to the moving image's."""
        return np.array(self.alignment.affine).reshape(4, 4)

    @property
    def retried(self) -> bool:
        """Whether the affine turns more than 70 degrees from where its search began."""
        return bool(self.alignment.retried)


def analyse(
    image: Volume,
    mask: Volume | None = None,
    *,
    lesion_mask: Volume | None = None,
    threads: int | None = None,
    device: Device = CPU,
) -> Scan:
    """The half of `prepare` that needs only one image.

    Voxels where `mask` is zero or `lesion_mask` is non-zero drive neither the registration nor the verdict. Each may
    lie on any grid. Masks that are evidently inverted raise KernelError.
    """
    handle, info = c.c_void_p(), ScanInfo()
    masks = [volume and c_volume(volume, name) for volume, name in ((mask, "mask"), (lesion_mask, "lesion_mask"))]
    device.call("hsgk_analyse", threads, c_volume(image, "image"), *masks, c.byref(handle), info)
    # Not at exit: a daemon thread may still be using it.
    weakref.finalize(handle, device.library.hsgk_free_scan, c.c_void_p(handle.value)).atexit = False
    return Scan(image, (info.low, info.high), info.foreground_ml, handle, device)


def _scan(image: Volume | Scan, role: str, threads: int | None) -> Scan:
    try:
        return image if isinstance(image, Scan) else analyse(image, threads=threads)
    except KernelError as error:
        raise KernelError(str(error), role) from None


def prepare(
    moving: Volume | Scan,
    fixed: Volume | Scan,
    shape: Sequence[int],
    *,
    fitted: bool = False,
    init: np.ndarray | None = None,
    search: bool = True,
    allow_reorientation: bool = False,
    threads: int | None = None,
) -> Prepared:
    """Aligns two scans with an affine and samples both on a model's grid of `shape`.

    A `fitted` grid has the smallest voxels that hold the fixed anatomy, and any other keeps to 1 mm if it can.
    `init` maps the fixed world to the moving one and is where the search starts. Without `search` it is the affine.
    An affine that turns more than 70 degrees from its start fails the verdict, unless `allow_reorientation` is set.
    It runs, as `finish` will, on the device where the scans were analysed.
    """
    scans = _scan(moving, "moving", threads), _scan(fixed, "fixed", threads)
    device = scans[0].device
    if scans[1].device is not device:
        raise KernelError(f"the scans were analysed on different devices, {device.name} and {scans[1].device.name}")
    inputs = device.resident(shape), device.resident(shape)
    start = None if init is None else c_matrix(init, "init")
    alignment = Alignment()
    handles = (scan.handle for scan in scans)
    options = int(fitted), start, int(search), int(allow_reorientation)
    device.call("hsgk_prepare", threads, *handles, Triple(*shape), *options, *inputs, alignment)
    return Prepared(*inputs, *scans, alignment)


def predict_displacement(prepared: Prepared, predict: Callable[[Prepared], Any], *, threads: int | None = None) -> Any:
    """Run the network on `prepared`, and return the displacement (3, x, y, z), in voxels, for `finish`.

    `predict` is one pass of the network, such as `Backend.predict_prepared`. It is called once, or several times if a
    scan has a mask: between passes, the masked voxels of `prepared.moving` and `prepared.fixed` are refilled in place.
    """
    displacement = predict(prepared)
    for _ in range(prepared.alignment.pass_count - 1):
        scans = prepared.moving_scan.handle, prepared.fixed_scan.handle
        arguments = *scans, prepared.alignment, *check_displacement(displacement, prepared.fixed_scan.device)
        prepared.fixed_scan.device.call("hsgk_refill_inputs", threads, *arguments, prepared.moving, prepared.fixed)
        displacement = predict(prepared)
    return displacement


def check_displacement(displacement: Any, device: Device) -> tuple[Any, Any]:
    """Return `displacement` as a C-ordered float32 array that `device.call` accepts, and its (x, y, z) shape."""
    if getattr(displacement, "gpu", None) is not device:
        displacement = np.require(displacement, np.float32, ("C", "A"))
    if len(displacement.shape) != 4 or displacement.shape[0] != 3:
        raise KernelError(f"a displacement's shape is (3, x, y, z), not {displacement.shape}", "displacement")
    return displacement, Triple(*displacement.shape[1:])
