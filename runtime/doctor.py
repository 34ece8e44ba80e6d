"""Tries every backend on every device that it could use here."""

import platform
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from hsganet.kernels import default_threads
from hsganet.kernels.cuda import kernel_library
from hsganet.runtime.backends import BUNDLED, SUFFIXES, Backend, open_backend
from hsganet.runtime.engine.build import build_plan
from hsganet.runtime.engine.plan import Plan
from hsganet.runtime.errors import InputError
from hsganet.runtime.gpu import gpu_index, gpus, no_gpu
from hsganet.runtime.onnx_file import OnnxFile
from hsganet.runtime.probe import ParityError, Probe


@dataclass(frozen=True)
class Diagnosis:
    backend: str
    device: str
    state: Literal["ok", "unavailable", "FAILED"]
    detail: str


def machine() -> str:
    cards = ", ".join(f"cuda:{gpu.index} {gpu.name} (SM {gpu.sm})" for gpu in gpus()) or "no GPU"
    if gpus():
        cards += ", CUDA kernels built" if kernel_library() else ", CUDA kernels not built yet"
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    return f"hsganet {version('hsganet')}, {system}, {default_threads()} threads, {cards}"


def diagnose(model: Path | None, gpu: str) -> Iterator[Diagnosis]:
    """Run the probe through each backend that reads `model`, or through all of them on the bundled model."""
    gpu = f"cuda:{gpu_index(gpu)}"
    suffix = model.suffix.lower() if model else None
    if model and suffix in SUFFIXES["tensorrt"]:
        Plan.read(model)  # a damaged plan is the user's error, with or without a GPU
        trials, probe = [("tensorrt", gpu)], None
    elif model and suffix not in SUFFIXES["openvino"]:
        raise InputError(f"{model}: give an .onnx or a .plan file, since only they hold a probe")
    else:
        probe = OnnxFile.read(model or BUNDLED).description.probe
        trials = [("openvino", "cpu"), ("onnxruntime", "cpu"), ("onnxruntime", gpu)]
        trials += [] if model else [("pytorch", "cpu"), ("pytorch", gpu)]
        trials += [("tensorrt", gpu), ("tensorrt-rtx", gpu)]
    return (_try(model, name, device, probe) for name, device in trials)


def _try(model: Path | None, name: str, device: str, probe: Probe | None) -> Diagnosis:
    try:
        backend = _open(model, name, device, build=probe is not None)
        parity = probe.check(backend.predict, backend.description.shape) if probe else backend.self_test()
    except ParityError as error:
        return Diagnosis(name, device, "FAILED", str(error))
    except InputError as error:
        return Diagnosis(name, device, "unavailable", str(error))
    except Exception as error:  # a broken library is a finding, and the other backends still deserve their turn
        return Diagnosis(name, device, "FAILED", f"{type(error).__name__}: {error}")
    return Diagnosis(name, device, "ok" if parity.passed else "FAILED", str(parity))


def _open(model: Path | None, name: str, device: str, build: bool) -> Backend:
    if device != "cpu" and not gpus():
        raise InputError(no_gpu())
    if not (name.startswith("tensorrt") and build):
        return open_backend(model, name, device, verify=False)
    with tempfile.TemporaryDirectory() as folder:
        plan, _ = build_plan(model, Path(folder, "engine.plan"), rtx=name.endswith("rtx"), device=device)
        return open_backend(plan.path, device=device)
