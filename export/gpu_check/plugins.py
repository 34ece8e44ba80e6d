"""Each plugin through TensorRT's real registry: create, clone, shape queries, serialise, restore and enqueue."""

import ctypes as c
import itertools
import os
from collections.abc import Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from hsganet.export.gpu_check import reference
from hsganet.export.gpu_check.operators import LAYOUTS, TYPES, assert_near
from hsganet.export.gpu_check.results import Checks, Setup, Skipped, expect
from hsganet.kernels.cuda import plugin_library, tensorrt_major, toolchain

_Allocate = c.CFUNCTYPE(c.c_void_p, c.c_size_t)


class _Tensor(c.Structure):
    _fields_ = (("data", c.c_void_p), ("half", c.c_int32), ("channels_last", c.c_int32), ("shape", c.c_int64 * 5))


def _tensorrt(major: int) -> Path:
    """The lean runtime's library, or else the full one's."""
    specs = [find_spec(package) for package in ("tensorrt_lean_libs", "tensorrt_libs")]
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    folders += [Path(root, "lib") for root in [os.environ.get("TENSORRT_ROOT")] if root]
    for folder, name in itertools.product(folders, ("libnvinfer_lean", "libnvinfer")):
        if (path := folder / f"{name}.so.{major}").exists():
            return path
    raise Skipped(f"neither tensorrt-lean nor tensorrt is installed in version {major}, which the plugins are for")


class Registry:
    """TensorRT's registry with `plugins` loaded into it, which can be done once in a process."""

    def __init__(self, plugins: Path, folder: Path) -> None:
        tensorrt = _tensorrt(tensorrt_major(plugins))
        driver = toolchain.build_against_tensorrt(Path(__file__).with_name("registry.cpp"), folder)
        if driver is None:
            raise Skipped("TensorRT's headers weren't found: set TENSORRT_ROOT")
        self._driver = c.CDLL(str(driver))
        self._driver.load.restype = self._driver.exercise.restype = c.c_char_p
        failure = self._driver.load(bytes(tensorrt), bytes(plugins))
        expect(not failure, failure and failure.decode())

    def exercise(self, name: str, tensors: Sequence[Tensor], k: int = 0, k_bits: int = 0, enqueue: bool = True) -> None:
        """The last tensor is the output. Each is contiguous or channels-last."""
        workspaces = []

        def allocate(size: int) -> int:
            workspaces.append(tensors[0].new_empty(size, dtype=torch.uint8))
            return workspaces[-1].data_ptr()

        described = [
            _Tensor(x.data_ptr(), x.element_size() == 2, not x.is_contiguous(), tuple(x.shape)) for x in tensors
        ]
        stream = c.c_void_p(torch.cuda.current_stream().cuda_stream if tensors[0].is_cuda else 0)
        arguments = name.encode(), c.c_int64(k), k_bits, (_Tensor * len(described))(*described), len(described)
        failure = self._driver.exercise(*arguments, _Allocate(allocate) if enqueue else None, stream)
        expect(not failure, failure and f"{name}: {failure.decode()}")


@cache
def _registry(folder: Path) -> Registry:
    if (plugins := plugin_library()) is None:
        raise Skipped("the plugins aren't built: set TENSORRT_ROOT")
    return Registry(plugins, folder)


def checks(setup: Setup) -> Checks:
    for layout, dtype in itertools.product(LAYOUTS, TYPES):
        yield f"{dtype}, {layout}", partial(_check, setup, LAYOUTS[layout], TYPES[dtype])


def _check(setup: Setup, layout: torch.memory_format, dtype: torch.dtype) -> None:
    registry = _registry(setup.folder)
    compare(registry, setup.device, layout, dtype, enqueue=setup.on_gpu)
    if not setup.on_gpu:
        raise Skipped("all passed but enqueue, which needs a GPU")


def compare(registry: Registry, device: str, layout: torch.memory_format, dtype: torch.dtype, enqueue: bool) -> None:
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2, 16, 5, 19, 20, generator=generator).to(dtype)
    field = 3 * torch.randn(2, 3, 4, 6, 7, generator=generator)
    cases = [("MaxRelative", [x], k, bits, reference.roll_loop(x, k)) for k, bits in ((2, 32), (4, 64))]
    cases.append(("Warp", [x, field], 0, 0, reference.warp(x, field)))
    for name, inputs, k, bits, expected in cases:
        tensors = [t.to(device, memory_format=layout) for t in (*inputs, torch.zeros_like(expected, dtype=dtype))]
        registry.exercise(name, tensors, k, bits, enqueue)
        if enqueue:
            assert_near(tensors[-1], expected, name, exact=name == "MaxRelative")
