"""Builds the CUDA libraries into the per-user cache when a GPU first needs them."""

import fcntl
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import (
    BUILD_COMMAND,
    kernel_library,
    list_library_directories,
    plugin_library,
    read_architectures,
    supports_architecture,
    toolchain,
)


def build_kernel_library(sm: int) -> Path | None:
    """Return the kernel library for architecture `sm`, built unless a concurrent process does so first."""
    return _build_once(sm, list_library_directories()[0])


def ensure_plugin_library(sm: int) -> Path | None:
    """Return the plugin library for architecture `sm`, built if needed, or None without TensorRT's headers.

    Raises:
        toolchain.BuildError: The headers were found, or `$TENSORRT_ROOT` is set, and the build failed.
    """

    def find_library() -> Path | None:
        library = plugin_library()
        return library if library and supports_architecture(library, sm) else None

    if not find_library() and toolchain.has_tensorrt_headers():
        with _lock_directory(directory := list_library_directories()[0]):
            if not find_library():
                _compile_libraries(sm, directory, with_plugins=True)
    return find_library()


@functools.cache  # A process attempts and reports a failing build once.
def _build_once(sm: int, directory: Path) -> Path | None:
    try:
        toolchain.find_nvcc()
        with _lock_directory(directory):
            if (library := kernel_library()) and supports_architecture(library, sm):
                return library
            return _compile_libraries(sm, directory, with_plugins=False).kernels
    except (toolchain.BuildError, OSError) as error:
        cause, *compiler_output = str(error).splitlines()
        advice = f" run `{BUILD_COMMAND} --sm {sm}` for its output" if compiler_output else ""
        _log(f"the CUDA kernels for SM {sm} were not built, so slower code runs instead: {cause}{advice}")
        return None


def _compile_libraries(sm: int, directory: Path, with_plugins: bool) -> toolchain.Built:
    """Keep the architectures already built: the nodes of a cluster share a cache, and may have different GPUs."""
    existing = kernel_library()
    architectures = [sm, *(read_architectures(existing) if existing else [])]
    _log(f"compiling the CUDA kernels{' and TensorRT plugins' * with_plugins} for SM {sm} into {directory} (first use)")
    return toolchain.build(architectures, output_directory=directory, with_plugins=with_plugins)


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    toolchain.prepare_output_directory(directory)
    with (directory / ".build.lock").open("a") as lock_file:
        with suppress(OSError):  # Without flock support, concurrent builds are redundant but still atomic.
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _log(message: str) -> None:
    print(f"hsganet: {message}", file=sys.stderr, flush=True)
