"""ONNX Runtime, on the CPU or with its CUDA provider."""

import hashlib
import platform
from pathlib import Path
from typing import Any

import numpy as np

from hsganet.runtime.backends.base import Backend
from hsganet.runtime.description import INPUTS, OUTPUT
from hsganet.runtime.errors import InputError
from hsganet.runtime.extras import require
from hsganet.runtime.gpu import ON_THE_CPU, gpu_index, require_gpu
from hsganet.runtime.onnx_file import OnnxFile

_CUDA = "CUDAExecutionProvider"


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"

    def __init__(self, path: Path, device: str, threads: int) -> None:
        super().__init__(path, device, threads)
        file = OnnxFile.read(path)
        self.description = file.description
        on_gpu = device != "cpu"
        # ONNX Runtime selects its CPU kernels at run time and doesn't report them, so each host is verified.
        hardware = require_gpu(gpu_index(device), f"--device {device}", ON_THE_CPU).name if on_gpu else platform.node()
        ort = require("onnxruntime", "onnxruntime-gpu" if on_gpu else "onnxruntime")
        provider: Any = "CPUExecutionProvider"
        if on_gpu:
            if _CUDA not in ort.get_available_providers():
                raise InputError(
                    f"--device {device}: this onnxruntime is the CPU build; "
                    "run `pip uninstall onnxruntime`, then `pip install onnxruntime-gpu`"
                )
            ort.preload_dlls()  # finds CUDA and cuDNN where pip put them
            provider = (_CUDA, {"device_id": gpu_index(device), "use_tf32": 0})  # TF32 has a 10-bit mantissa
        digest = hashlib.sha256(file.content).hexdigest()
        self.fingerprint = f"onnxruntime {ort.__version__} {provider} {hardware} {digest}"

        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3  # errors only
        # Idle threads would spin while the rest of the registration needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = ort.InferenceSession(file.content, options, [provider], enable_fallback=False)
        except Exception as error:  # its error types have no other base in common
            raise InputError(f"{path}: ONNX Runtime can't load it on {device}: {error}") from error
        if on_gpu and _CUDA not in self._session.get_providers():  # it would run on the CPU, with only a log line
            raise InputError(f"--device {device}: ONNX Runtime's CUDA provider did not start; it needs CUDA and cuDNN")

    def _run(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        return self._session.run([OUTPUT], dict(zip(INPUTS, (moving, fixed), strict=True)))[0]
