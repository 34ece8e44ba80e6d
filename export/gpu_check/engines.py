"""Exported models on the GPU: TensorRT's engines, the examples that use one, and ONNX Runtime's CUDA provider."""

import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

from hsganet.export.gpu_check import models
from hsganet.export.gpu_check.results import Checks, Figure, Setup, Skipped, expect
from hsganet.export.gpu_check.timing import wall_ms
from hsganet.kernels.cuda import plugin_library
from hsganet.runtime.backends import open_backend
from hsganet.runtime.engine import Engine
from hsganet.runtime.engine.build import build_plan
from hsganet.runtime.gpu import gpu_index

_EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
_KINDS = ("TensorRT with plugins", "TensorRT", "TensorRT-RTX")


def checks(setup: Setup) -> Checks:
    for kind in _KINDS:
        for preset in models.PRESETS:
            yield f"{kind}, {preset}: parity", partial(_parity, kind, preset, setup)
            yield f"{kind}, {preset}: speed", partial(_speed, kind, preset, setup)
        yield f"{kind}: a whole registration", partial(_registration, kind, setup)
    for library in ("pycuda", "torch"):
        yield f"the {library} example", partial(_example, library, setup)
    for preset in models.PRESETS:
        yield f"ONNX Runtime, {preset}: parity", partial(_onnx_runtime, preset, setup)


def _needs(*modules: str) -> None:
    for module in modules:
        if not find_spec(module):
            raise Skipped(f"{module} isn't installed")


def _onnx(preset: str, setup: Setup) -> Path:
    _needs("onnx", "onnxscript", "openvino")  # an export is checked by OpenVINO before it is written
    from hsganet.export.model import export

    path = setup.folder / f"{preset}.onnx"
    if not path.exists():
        export(models.checkpoint_path(preset, setup), path)
    return path


def _plan_path(kind: str, preset: str, setup: Setup) -> Path:
    return setup.folder / f"{preset}-{_KINDS.index(kind)}.plan"


def _plan(kind: str, preset: str, setup: Setup) -> Path:
    rtx, plugins = kind.endswith("RTX"), kind.endswith("plugins")
    _needs("tensorrt_rtx" if rtx else "tensorrt")
    setup.require_gpu()
    if plugins and not plugin_library():
        raise Skipped("the plugins aren't built: set TENSORRT_ROOT")
    if rtx and torch.cuda.get_device_capability() in ((9, 0), (10, 0), (10, 3)):
        raise Skipped("TensorRT-RTX doesn't build for this GPU")
    if not (path := _plan_path(kind, preset, setup)).exists():
        build_plan(_onnx(preset, setup), path, rtx=rtx, device=setup.device, plugins=plugins)
    return path


def _parity(kind: str, preset: str, setup: Setup) -> list[Figure]:
    with Engine.load(_plan(kind, preset, setup), gpu_index(setup.device)) as engine:
        for _ in range(3):  # plain launches, then the capture, then a replay
            figures = models.check_parity(engine.predict, preset, setup)
    return figures


def _speed(kind: str, preset: str, setup: Setup) -> list[Figure]:
    with Engine.load(_plan(kind, preset, setup), gpu_index(setup.device)) as engine:
        (moving, fixed), out = models.inputs(setup), torch.empty(engine.output_shape, device=setup.device)
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        addresses = moving.data_ptr(), fixed.data_ptr(), out.data_ptr()
        time = wall_ms(lambda: engine.enqueue(*addresses, stream.cuda_stream), setup)
    best = min(models.stock_ms(preset, rival, setup) for rival in ("eager", "graphed", "compiled"))
    return [
        Figure("ms", time, at_most=models.PRESETS[preset]),
        Figure("times the best stock PyTorch's speed", best / time, at_least=2),
    ]


def _registration(kind: str, setup: Setup) -> list[Figure]:
    return models.whole_registration(open_backend(_plan(kind, "pyramid", setup), device=setup.device), setup)


def _example(library: str, setup: Setup) -> None:
    _needs(library)
    script = _EXAMPLES / f"engine_{library}.py"
    plans = [path for kind in _KINDS if (path := _plan_path(kind, "pyramid", setup)).exists()]
    if not (script.exists() and plans):
        raise Skipped("no engine was built" if script.exists() else "the examples are only in the source folder")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    index = gpu_index(setup.device)  # the examples use the first GPU that they see
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": visible.split(",")[index] if visible else str(index)}
    result = subprocess.run([sys.executable, script, plans[0]], env=environment, capture_output=True, text=True)
    expect(result.returncode == 0, f"exit status {result.returncode}\n{result.stderr}")


def _onnx_runtime(preset: str, setup: Setup) -> list[Figure]:
    _needs("onnxruntime")
    import onnxruntime

    if setup.on_gpu and "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise Skipped("this onnxruntime is the CPU build")
    return models.check_parity(open_backend(_onnx(preset, setup), "onnxruntime", setup.device).predict, preset, setup)
