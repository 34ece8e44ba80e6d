"""A TensorRT plan behind the backend contract."""

from pathlib import Path

import numpy as np

from hsganet.kernels.cuda.gpu import GpuArray
from hsganet.runtime.backends.base import Backend
from hsganet.runtime.engine import Engine
from hsganet.runtime.errors import InputError
from hsganet.runtime.gpu import ON_THE_CPU, gpu_index


class TensorRtBackend(Backend):
    name = "tensorrt"

    def __init__(self, path: Path, device: str, threads: int) -> None:
        super().__init__(path, device, threads)
        if device == "cpu":
            raise InputError(f"{path}: a plan runs only on a GPU; {ON_THE_CPU}")
        self.engine = Engine.load(path, gpu_index(device))
        self.description = self.engine.description

    def _run(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        return self.engine.predict(moving, fixed)[None]

    def _run_in_place(self, moving: GpuArray, fixed: GpuArray) -> GpuArray:
        displacement = moving.gpu.resident(self.engine.output_shape[1:])
        self.engine.run(moving.pointer, fixed.pointer, displacement.pointer)
        return displacement
