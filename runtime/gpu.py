"""Which NVIDIA GPUs this machine has, asked of the driver alone, so that the answer needs no other package."""

import ctypes
import functools
import re
from dataclasses import dataclass

from hsganet.runtime.errors import InputError

ON_THE_CPU = "to register on the CPU, run `hsg-run MOVING FIXED` with no --device, and no model or an .onnx one"

_COMPUTE_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    sm: int


@functools.cache
def _survey() -> tuple[list[Gpu], str]:
    """The GPUs, and the reason if there are none."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return [], "no NVIDIA driver is installed"
    count, found = ctypes.c_int(), []
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
        status = (
            status
            or driver.cuDeviceGet(ctypes.byref(device), index)
            or driver.cuDeviceGetName(name, len(name), device)
            or driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_CAPABILITY[0], device)
            or driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_CAPABILITY[1], device)
        )
        found.append(Gpu(index, name.value.decode(), 10 * major.value + minor.value))
    if status not in (0, _NO_DEVICE):
        return [], f"the NVIDIA driver failed with CUDA error {status}"
    return found, "the NVIDIA driver shows none"


def gpus() -> list[Gpu]:
    return _survey()[0]


def gpu_index(device: str) -> int:
    if not (match := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", device)):
        raise InputError(f"--device {device}: unknown; devices are named cpu, cuda and cuda:N")
    return int(match[1] or 0)


def no_gpu() -> str:
    return f"there is no GPU here ({_survey()[1]})"


def require_gpu(index: int, subject: object, instead: str) -> Gpu:
    """GPU `index`, or an InputError saying that `subject` needs it, and what to do `instead`."""
    if not (found := gpus()):
        raise InputError(f"{subject}: needs an NVIDIA GPU, and {no_gpu()}; {instead}")
    if index >= len(found):
        raise InputError(f"{subject}: there is no GPU cuda:{index}; the last one here is cuda:{len(found) - 1}")
    return found[index]
