"""OpenVINO on the CPU, the default backend."""

import hashlib
import importlib
import io
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hsganet.kernels.model_files import fuse_for_cpu, get_library_build_id
from hsganet.runtime import cache
from hsganet.runtime.backends.base import Backend
from hsganet.runtime.backends.openvino_import import ov
from hsganet.runtime.backends.openvino_steps import HsgStep, convert_step, steps_released_with
from hsganet.runtime.description import INPUTS
from hsganet.runtime.errors import InputError
from hsganet.runtime.onnx_file import OnnxFile
from hsganet.runtime.parallel import uninterrupted


class OpenVinoBackend(Backend):
    name = "openvino"

    def __init__(self, path: Path, device: str, threads: int) -> None:
        super().__init__(path, device, threads)
        if device != "cpu":
            raise InputError(f"the openvino backend runs on the CPU only; for {device} use a .plan or onnxruntime")
        file = OnnxFile.read(path)
        self.description = file.description
        compiled, cache_key = uninterrupted(partial(self._load, file))
        self.fingerprint = f"{cache_key} {get_library_build_id()}"
        self._request = compiled.create_infer_request()
        self._output_shape = tuple(compiled.output().shape)

    def _load(self, file: OnnxFile) -> tuple[Any, str]:
        with steps_released_with(self):
            return _compile(file, self.threads)

    def predict(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        return uninterrupted(partial(super().predict, moving, fixed))

    def _run(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        displacement = np.empty(self._output_shape, np.float32)
        self._request.set_output_tensor(ov.Tensor(displacement, shared_memory=True))
        try:
            self._request.infer(dict(zip(INPUTS, (moving, fixed), strict=True)), share_inputs=True, share_outputs=True)
        except RuntimeError as error:
            if "MemoryError" in str(error):  # a step's error comes back only as text
                raise MemoryError("out of memory in the network") from error
            raise
        return displacement


def _compile(file: OnnxFile, threads: int) -> tuple[Any, str]:
    """Return the compiled model and its cache key, which covers the weights and the metadata."""
    settings = {
        # Left alone, OpenVINO computes coordinates in bf16 or FP16 where it can, and is off by whole voxels.
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Pinned, several jobs would all crowd onto the first cores.
        "ENABLE_CPU_PINNING": False,
    }
    core = ov.Core()
    core.add_extension(HsgStep)
    # Its fused elementwise kernels take half the time of loading, and save 2% of a run. The switch isn't public.
    with suppress(RuntimeError):
        core.set_property("CPU", {"SNIPPETS_MODE": "DISABLE"})
        settings["SNIPPETS_MODE"] = "DISABLE"
    # A cluster's nodes share a home folder, and what is compiled depends on the instructions that the CPU has.
    cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    cpu.append(os.environ.get("ONEDNN_MAX_CPU_ISA"))
    try:
        fused = fuse_for_cpu(file.content, threads)
        key = f"openvino {ov.__version__} {cpu} {settings} {hashlib.sha256(fused).hexdigest()}"
        if stored := cache.read(key):
            with suppress(RuntimeError):
                return core.import_model(io.BytesIO(stored), "CPU", settings), key
        frontend = importlib.import_module("openvino.frontend.onnx")
        core.add_extension(frontend.ConversionExtension("Step", "hsg", convert_step))
        compiled = core.compile_model(core.read_model(fused), "CPU", settings)
    except (RuntimeError, ValueError, LookupError) as error:
        raise InputError(f"{file.path}: OpenVINO can't load it: {str(error).strip()[-200:]}") from error
    cache.write(key, compiled.export_model().getvalue())
    return compiled, key
