"""Run by test_cuda_emulated.py, under AddressSanitizer: hsg-gpu-check's tests, with the emulator as the GPU."""

import gc
import itertools
import json
import os
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from hsganet import kernels
from hsganet.export.gpu_check import layers, operators, plugins, registration
from hsganet.export.gpu_check.results import Result, Setup
from hsganet.kernels.cuda import plugin_library
from hsganet.kernels.cuda.gpu import GpuArray
from hsganet.runtime import Registrar
from hsganet.runtime.backends import Backend
from hsganet.runtime.description import Description
from hsganet.runtime.phantom import phantom_pair
from hsganet.runtime.probe import parity
from hsganet.training import checkpoint, ops
from hsganet.training.backend import reference
from hsganet.training.inference import half_precision

GPU = kernels.best_device("cuda:0")
assert GPU is not kernels.CPU
ops._gpu = lambda x: (GPU, 0)  # the emulated kernels take the host's tensors


class KnownAnswer(Backend):
    """Stands in for a network, so that the steps around it can be compared."""

    name = "known"
    description = Description((32, 48, 48), "pyramid", {})
    answer = phantom_pair((16, 24, 24)).displacement

    def _run(self, moving, fixed):
        assert isinstance(moving, np.ndarray) and moving.max() > 0.5
        return self.answer[None]


class InPlace(KnownAnswer):
    def _run(self, moving, fixed):
        raise AssertionError("the inputs left the GPU")

    def _run_in_place(self, moving, fixed):
        result = moving.gpu.resident(self.answer.shape)
        GPU.copy("upload", result.pointer, self.answer.ctypes.data, result.nbytes)
        return result


def registrar_uses_the_gpu():
    moving, fixed, labels = ((v.data, v.affine) for v in registration.scans((33, 40, 45)))
    expected = Registrar(KnownAnswer(Path(), "cpu", 1)).register(moving, fixed, no_affine=True)
    for backend in (KnownAnswer, InPlace):
        found = Registrar(backend(Path(), "cuda:0", 1)).register(moving, fixed, no_affine=True)
        assert found.fixed_subject.analysed(1).device is GPU
        np.testing.assert_allclose(found.field.data, expected.field.data, atol=1e-3)
        np.testing.assert_allclose(found.warped.dataobj, expected.warped.dataobj, atol=0.5)
        assert np.mean(np.not_equal(found.warp_labels(labels).dataobj, expected.warp_labels(labels).dataobj)) < 1e-3


def fields_stay_on_the_device():
    moving, fixed, _ = registration.scans((20, 24, 28))
    prepared = kernels.prepare(*(kernels.analyse(v, device=GPU) for v in (moving, fixed)), (16, 16, 16), search=False)
    with mock.patch.object(GPU, "copy", wraps=GPU.copy) as copy:
        field = kernels.finish(prepared, None).field
        kernels.resample(moving, kernels.invert(field, moving.data.shape, moving.affine, device=GPU), device=GPU)
        kernels.jacobian(field, device=GPU)
    transfers = [(call.args[0], call.args[3]) for call in copy.call_args_list]
    image_bytes = 4 * fixed.data.size
    assert transfers == [("upload", moving.data.nbytes), ("download", image_bytes), ("download", image_bytes)]

    newer_fields = [kernels.finish(prepared, None).field for _ in range(4)]
    assert field.device_array is None and all(newer.device_array for newer in newer_fields)
    np.testing.assert_array_equal(field.data, newer_fields[0].data)
    np.testing.assert_allclose(kernels.jacobian(field, device=GPU), 1, atol=1e-5)
    assert not field.data.flags.writeable


def fused_pyramid_matches_fp32():
    network, pair = checkpoint.load(checkpoint.BUNDLED).network, phantom_pair((32, 32, 48))
    with ops.stock_operators():
        expected = reference(network)(pair.moving, pair.fixed)
    fused = half_precision(network)
    assert sum(isinstance(module, torch.nn.Conv3d) for module in fused.modules()) == 2  # the wide ones of stride 2
    assert parity(expected, reference(fused)(pair.moving, pair.fixed), pair.fixed).passed


def pinned_results_stay_the_callers():
    GPU.empty((70, 3), np.float32)  # the first of a size isn't pinned
    first, second = GPU.empty((70, 3), np.float32, "F"), GPU.empty((70, 3), np.float32)
    assert first.flags.f_contiguous and not first.flags.owndata and not np.shares_memory(first, second)
    address, view = first.ctypes.data, first[1:]
    del first
    gc.collect()
    third = GPU.empty((70, 3), np.float32)
    assert third.ctypes.data != address
    del view
    assert GPU.empty((70, 3), np.float32).ctypes.data == address


def failures_are_exceptions():
    blank, scan = kernels.Volume(np.zeros((8, 8, 8), np.uint8), np.eye(4)), registration.scans((20, 24, 28))[0]
    with pytest.raises(kernels.KernelError, match="blank"):
        kernels.analyse(blank, device=GPU)
    with pytest.raises(MemoryError, match="cuda:0 is out of memory"):
        GpuArray(GPU, (2**20, 2**20))
    with pytest.raises(RuntimeError, match="can't use cuda:1"):
        kernels.analyse(scan, device=kernels.best_device("cuda:1"))
    with pytest.raises(kernels.KernelError, match="different devices"):
        kernels.prepare(kernels.analyse(scan, device=GPU), scan, (16, 16, 16))


def checks(folder):
    for order in ("forward", "reverse"):
        os.environ["HSG_THREAD_ORDER"] = order
        for module, device in ((operators, "cpu"), (layers, "cpu"), (registration, "cuda:0")):
            for name, check in module.checks(Setup(device, (32, 48, 48), folder)):
                yield f"{module.__name__.rpartition('.')[2]} {order}", name, check
    for check in (
        registrar_uses_the_gpu,
        fields_stay_on_the_device,
        pinned_results_stay_the_callers,
        failures_are_exceptions,
    ):
        yield "python", check.__name__, check
    if plugin_library():
        del os.environ["LD_PRELOAD"]  # nvcc is about to run
        registry = plugins.Registry(plugin_library(), folder)
        for layout, dtype in itertools.product(operators.LAYOUTS.values(), operators.TYPES.values()):
            yield "plugins", f"{layout} {dtype}", partial(plugins.compare, registry, "cpu", layout, dtype, True)


if __name__ == "__main__":
    if sys.argv[1] == "--network":
        sys.exit(fused_pyramid_matches_fp32())
    folder = Path(sys.argv[1])
    results = [asdict(Result.of(*check)) for check in checks(folder)]
    (folder / "results.json").write_text(json.dumps(results))
