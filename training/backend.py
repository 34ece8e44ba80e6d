"""The PyTorch backend: FP32 on the CPU, where it is the reference; FP16, channels last and a CUDA graph on a GPU."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from hsganet.kernels.cuda.gpu import GpuArray
from hsganet.runtime.backends.base import Backend
from hsganet.runtime.description import Description
from hsganet.runtime.errors import InputError
from hsganet.runtime.gpu import ON_THE_CPU, gpu_index, require_gpu
from hsganet.runtime.probe import ParityError, Predict, Probe
from hsganet.training import checkpoint
from hsganet.training.inference import GraphedNetwork, half_precision
from hsganet.training.ops import stock_operators


def reference(network: nn.Module) -> Predict:
    """`network` in true FP32, wherever its weights are, with the signature of `Backend.predict`."""
    device = next(network.parameters()).device

    def predict(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        images = [torch.tensor(image, device=device)[None, None] for image in (moving, fixed)]
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return network(*images)[0].contiguous().cpu().numpy()

    return predict


def require_cuda_build(device: str) -> None:
    if not torch.cuda.is_available():
        raise InputError(f"--device {device}: torch {torch.__version__} can't use the GPU; install a CUDA build")


def _description(loaded: checkpoint.Checkpoint) -> Description:
    return Description(loaded.shape, loaded.preset, loaded.provenance, fitted=loaded.network.fitted)


class TorchBackend(Backend):
    name = "pytorch"

    def __init__(self, path: Path, device: str, threads: int) -> None:
        super().__init__(path, device, threads)
        if device != "cpu":
            require_gpu(gpu_index(device), f"--device {device}", ON_THE_CPU)
            require_cuda_build(device)
        loaded = checkpoint.load(path)
        self.description = _description(loaded)
        self._predict = reference(loaded.network) if device == "cpu" else self._on_gpu(loaded.network)

    @staticmethod
    def describe(path: Path) -> Description:
        return _description(checkpoint.load(path))

    def _on_gpu(self, network: nn.Module) -> Predict:
        device, shape = torch.device(self.device), self.description.shape
        try:
            with stock_operators():  # so that the fused kernels are checked too
                probe = Probe.record(reference(network.to(device)), shape)
            self._graphed = GraphedNetwork(half_precision(network), shape, device)
        except torch.OutOfMemoryError as error:
            raise InputError(f"--device {device}: the GPU is out of memory: free some, or use the CPU") from error
        if not (parity := probe.check(self._graphed.predict, shape)).passed:
            raise ParityError(f"{self.path}: in FP16 on {device} it is {parity}; run it with --device cpu")
        return self._graphed.predict

    def _run(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        torch.set_num_threads(self.threads)
        return self._predict(moving[0, 0], fixed[0, 0])[None]

    def _run_in_place(self, moving: GpuArray, fixed: GpuArray) -> GpuArray:
        graphed = self._graphed
        displacement = moving.gpu.resident(graphed.output.shape[1:])
        with torch.cuda.device(self.device):
            graphed.moving.copy_(torch.as_tensor(moving, device=self.device))
            graphed.fixed.copy_(torch.as_tensor(fixed, device=self.device))
            graphed.replay()
            torch.as_tensor(displacement, device=self.device).copy_(graphed.output[0])
            torch.cuda.current_stream().synchronize()
        return displacement
