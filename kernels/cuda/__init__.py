"""Finds the optional CUDA libraries, and builds them on first use."""

import ctypes
import functools
import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ..cache_directory import get_cache_directory

BUILD_COMMAND = "python -m hsganet.kernels.build"
KERNELS, PLUGINS = "libhsg_cuda.so", "libhsganet_plugins.so"
SOURCES = Path(__file__).parents[1]


@functools.cache
def source_digest() -> str:
    """Return the SHA-256 of the CUDA sources, and of toolchain.py, which holds the compiler flags."""
    files = [SOURCES / "api.h", SOURCES / "cuda" / "toolchain.py"]
    for part in ("core", "ops", "cuda", "plugins"):
        files += sorted(path for path in (SOURCES / part).glob("*") if path.suffix in (".h", ".inc", ".cu", ".cpp"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def list_library_directories() -> list[Path]:
    """Return the search path: `$HSG_CUDA_DIR` alone if it is set, or else the per-user cache and then the package."""
    if directory := os.environ.get("HSG_CUDA_DIR"):
        return [Path(directory).absolute()]
    with suppress(RuntimeError):  # raised for a user without a home directory
        return [get_cache_directory() / "cuda" / source_digest()[:16], SOURCES]
    return [SOURCES]


def stamp(library: Path) -> Path:
    """Return the path of the file that lists the source digest of `library`, and then its SM numbers."""
    return library.with_name(library.name + ".stamp")


def read_architectures(library: Path) -> list[int]:
    """Return the SM numbers that `library` has machine code for. The list is empty if its stamp has none."""
    return [int(sm) for sm in stamp(library).read_text().split()[1:]]


def supports_architecture(library: Path, sm: int) -> bool:
    """Return True if `library` runs on architecture `sm`. Machine code also runs on later minor versions."""
    architectures = read_architectures(library)
    return not architectures or any(built // 10 == sm // 10 and built <= sm for built in architectures)


def _find_library(name: str) -> Path | None:
    """Skip a library built from other sources: its arithmetic and its ABI may differ."""
    for directory in list_library_directories():
        with suppress(OSError):
            if (path := directory / name).is_file() and stamp(path).read_text().split()[:1] == [source_digest()]:
                return path
    return None


def kernel_library() -> Path | None:
    """Return the kernel library if it has been built. This never compiles."""
    return _find_library(KERNELS)


def plugin_library() -> Path | None:
    """Return the TensorRT plugin library if it has been built. This never compiles."""
    return _find_library(PLUGINS)


def ensure_kernel_library(sm: int) -> Path | None:
    """Return the kernel library for a GPU, compiling it first if needed. Threads and processes may call concurrently.

    Args:
        sm: The GPU's compute capability as one number, such as 90.

    Returns:
        The library's path, or None, with the cause on stderr, if it cannot be built.
    """
    if (library := kernel_library()) and supports_architecture(library, sm):
        return library
    from .first_use import build_kernel_library

    return build_kernel_library(sm)


def tensorrt_major(plugins: Path) -> int:
    """The major version of the headers that a plugin library was built with. No other TensorRT may load it."""
    return int(ctypes.CDLL(str(plugins)).hsg_tensorrt_major())
