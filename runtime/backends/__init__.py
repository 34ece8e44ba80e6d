"""Opens a model with the library that can run it. Each library is imported only when it is used."""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from hsganet.kernels import default_threads
from hsganet.runtime.backends.base import Backend
from hsganet.runtime.description import Description
from hsganet.runtime.errors import InputError
from hsganet.runtime.extras import needs
from hsganet.runtime.files import StrPath
from hsganet.runtime.gpu import ON_THE_CPU, gpu_index, gpus, require_gpu
from hsganet.runtime.onnx_file import OnnxFile

__all__ = ["BUNDLED", "SUFFIXES", "Backend", "choose_device", "identify_model_file", "open_backend", "read_description"]

# Both libraries report usage over the network unless they are told otherwise before they load.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

BUNDLED = Path(__file__).parents[1] / "models" / "pyramid.onnx"
#: The model files that each backend reads. The first backend for a suffix is its default.
SUFFIXES = {
    "openvino": (".onnx",),
    "onnxruntime": (".onnx",),
    "tensorrt": (".plan", ".engine", ".trt"),
    "pytorch": (".pt", ".pth"),
}
_CLASSES = {"openvino": "OpenVinoBackend", "onnxruntime": "OnnxRuntimeBackend", "tensorrt": "TensorRtBackend"}


def open_backend(
    model: StrPath | None = None,
    backend: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    *,
    verify: bool = True,
) -> Backend:
    """Load a model. Its first load on a machine verifies the output against the model's reference output.

    Args:
        model: An .onnx, .plan or .pt file; by default the bundled model.
        backend: A key of `SUFFIXES`. By default the suffix of `model` selects it; the bundled model on a GPU uses
            PyTorch if a CUDA build is installed, and otherwise ONNX Runtime.
        device: "cpu", "cuda" or "cuda:N"; by default "cuda:0" for a plan and otherwise "cpu". The first use of a GPU
            compiles the CUDA kernels.
        threads: CPU threads; by default all that the process may use.
        verify: False skips the verification of an .onnx model, for a caller that runs `self_test` itself.

    Raises:
        InputError: The model cannot run on `device`, or fails verification (ParityError).
    """
    device = choose_device(model, backend, device)
    if device != "cpu" and model is None and backend is None:
        backend = _choose_gpu_backend(device)
    path, backend = _choose(model, backend, device)
    if device != "cpu" and backend != "openvino":
        _ensure_cuda_kernels(device)  # before the PyTorch backend is imported, since that looks for them
    opened: Backend = _backend_class(backend)(path, device, threads or default_threads())
    if verify:
        opened.verify_once()
    return opened


def choose_device(model: StrPath | None, backend: str | None, device: str | None) -> str:
    """Where `open_backend` would run the model: "cpu" or "cuda:N"."""
    if device is None:
        return "cuda:0" if _choose(model, backend, None)[1] == "tensorrt" else "cpu"
    return device if device == "cpu" else f"cuda:{gpu_index(device)}"


def read_description(model: StrPath | None = None, backend: str | None = None) -> Description:
    """What `open_backend` would find, without compiling the model. Only a checkpoint needs its library for this."""
    path, backend = _choose(model, backend, None)
    if backend == "tensorrt":
        from hsganet.runtime.engine.plan import read_for_gpu

        return read_for_gpu(path, 0)[0].description
    return _backend_class(backend).describe(path) if backend == "pytorch" else OnnxFile.read(path).description


def identify_model_file(backend: Backend) -> Path:
    """Return the file that identifies the model of `backend`. Both forms of the bundled model give `BUNDLED`."""
    return BUNDLED if backend.path == BUNDLED.with_suffix(".pt") else backend.path


def _choose(model: StrPath | None, backend: str | None, device: str | None) -> tuple[Path, str]:
    if backend is not None and backend not in SUFFIXES:
        raise InputError(f"unknown backend {backend!r}: choose from {', '.join(SUFFIXES)}")
    path = Path(model) if model is not None else BUNDLED.with_suffix(".pt" if backend == "pytorch" else ".onnx")
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a model' if path.is_dir() else 'no such file'}")

    able = [name for name, suffixes in SUFFIXES.items() if path.suffix.lower() in suffixes]
    if not able:
        raise InputError(f"{path}: not a model; give an .onnx, a .plan or a .pt file")
    if backend is None:
        backend = "onnxruntime" if "onnxruntime" in able and device not in (None, "cpu") else able[0]
    if backend not in able:
        advice = "; make one with `hsg-build model.onnx -o engine.plan`" if backend == "tensorrt" else ""
        raise InputError(f"{path}: the {backend} backend needs a {SUFFIXES[backend][0]} file{advice}")
    return path, backend


def _choose_gpu_backend(device: str) -> str:
    """Return the fastest installed backend that runs the bundled model on `device`."""
    require_gpu(gpu_index(device), f"--device {device}", ON_THE_CPU)
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        return "pytorch"
    if importlib.util.find_spec("onnxruntime") and (
        "CUDAExecutionProvider" in importlib.import_module("onnxruntime").get_available_providers()
    ):
        return "onnxruntime"
    raise InputError(
        f"--device {device}: neither a CUDA build of torch that supports this driver nor onnxruntime-gpu is installed; "
        "in hsganet's source directory, run `pip install '.[cuda]'` (PyTorch) or `pip install '.[onnxruntime-gpu]'`"
    )


def _ensure_cuda_kernels(device: str) -> None:
    from hsganet.kernels.cuda import ensure_kernel_library

    if (index := gpu_index(device)) < len(gpus()):  # the backend reports a missing GPU
        ensure_kernel_library(gpus()[index].sm)


def _backend_class(name: str) -> Any:
    if name in _CLASSES:
        return getattr(importlib.import_module(f"{__name__}.{name}"), _CLASSES[name])
    from importlib.metadata import entry_points  # slow to import, and the other backends don't need it

    with needs("train"):
        return entry_points(group="hsganet.backends")[name].load()
