"""The ctypes mirror of api.h."""

import ctypes as c
import functools
from pathlib import Path
from typing import Any

MAX_SIDE = 4096
MAX_VOXELS = 2**29

Matrix = c.c_double * 16
Triple = c.c_int64 * 3


class KernelError(ValueError):
    """An input that can't be used. `subject` names the argument at fault, or is empty."""

    def __init__(self, message: str, subject: str = "") -> None:
        super().__init__(message)
        self.subject = subject


class Error(c.Structure):
    _fields_ = (("subject", c.c_char * 16), ("message", c.c_char * 240))


class Context(c.Structure):
    _fields_ = (("threads", c.c_int32), ("device", c.c_int32), ("stream", c.c_void_p))


class CVolume(c.Structure):
    _fields_ = (("data", c.c_void_p), ("type", c.c_int32), ("shape", Triple), ("strides", Triple), ("to_world", Matrix))


class CField(c.Structure):
    _fields_ = (("volume", CVolume), ("component_stride", c.c_int64))


class ScanInfo(c.Structure):
    _fields_ = (("low", c.c_double), ("high", c.c_double), ("foreground_ml", c.c_double))


class Alignment(c.Structure):
    _fields_ = (
        ("shape", Triple),
        ("grid_to_world", Matrix),
        ("affine", Matrix),
        ("searched", c.c_int32),
        ("retried", c.c_int32),
        ("mirrored", c.c_int32),
        ("one_skull", c.c_int32),
        ("allow_reorientation", c.c_int32),
        ("pass_count", c.c_int32),
    )


class CVerdict(c.Structure):
    _fields_ = (("quality", c.c_double * 9), ("causes", c.c_uint32), ("notes", c.c_uint32))


@functools.cache
def library() -> c.CDLL:
    loaded = c.CDLL(str(Path(__file__).with_name("libhsg_cpu.so")))
    loaded.hsgk_free_scan.restype = None
    loaded.hsgk_finding_name.restype = loaded.hsgk_finding_advice.restype = c.c_char_p
    return loaded


def default_threads() -> int:
    """The cores that this process may use: its affinity, capped by the CPU quota of its container or job."""
    return int(library().hsgk_default_threads())


def call(name: str, threads: int | None, *arguments: Any) -> None:
    invoke(library(), name, Context(threads or 0), *arguments)


def invoke(loaded: c.CDLL, name: str, context: Context, *arguments: Any) -> None:
    """Calls an entry point with its context first and its error last. Structures go by reference."""
    error = Error()
    passed = [c.byref(a) if isinstance(a, c.Structure) else a for a in (context, *arguments, error)]
    status = getattr(loaded, name)(*passed)
    message = error.message.decode()
    if status == 1:
        raise KernelError(message, error.subject.decode())
    if status:
        raise MemoryError(message) if status == 2 else RuntimeError(message)
