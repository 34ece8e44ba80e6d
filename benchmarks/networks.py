"""The `paper` network through our export, beside a stock export and PyTorch, on the CPU."""

import logging
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.tools import warm_seconds
from hsganet.export.gpu_check import models
from hsganet.export.gpu_check.reference import roll_loop
from hsganet.export.gpu_check.results import Setup
from hsganet.export.model import export
from hsganet.kernels import default_threads
from hsganet.kernels.operators import Sampling, sample
from hsganet.runtime.backends import open_backend
from hsganet.training import blocks, stock
from hsganet.training.convolution import has_bf16
from hsganet.training.ops import stock_operators

OURS = "Our export, in OpenVINO"


class _Warping(torch.nn.Module):
    """The network as its authors publish it, which also returns the warped image."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, moving: torch.Tensor, fixed: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        displacement = self.network(moving, fixed)
        return stock.sampled(moving, displacement, Sampling.WARP), displacement


def _ours(setup: Setup) -> Callable[[], object]:
    export(models.checkpoint_path("paper", setup), setup.folder / "ours.onnx")
    backend, pair = open_backend(setup.folder / "ours.onnx"), models.pair(setup)
    return lambda: sample(pair.moving[None], backend.predict(pair.moving, pair.fixed), Sampling.WARP, backend.threads)


def _stock_export(setup: Setup) -> Callable[[], object]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    path, images = setup.folder / "stock.onnx", models.inputs(setup)
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with patch.object(blocks, "max_relative", roll_loop), warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(_Warping(models.network("paper", setup)).eval(), tuple(images), path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = default_threads()
    session = onnxruntime.InferenceSession(path, options)
    return partial(session.run, None, {"moving": images[0].numpy(), "fixed": images[1].numpy()})


def _pytorch(setup: Setup, compiled: bool = False) -> Callable[[], object]:
    network = _Warping(models.network("paper", setup)).to(memory_format=torch.channels_last_3d)
    images = models.inputs(setup)
    for module in network.modules():
        if isinstance(module, torch.nn.InstanceNorm3d):
            module.train()  # the same numbers, by the path that keeps channels last
    predict = torch.compile(network) if compiled else network

    def run() -> object:
        with torch.inference_mode(), stock_operators(), torch.autocast("cpu", torch.bfloat16, enabled=has_bf16()):
            return predict(*images)

    return run


def paper_seconds(scratch: Path, shape: tuple[int, int, int], repeats: int) -> dict[str, float]:
    """For the field and the warped image. Each way is freed before the next, since each needs several GB."""
    setup = Setup(folder=scratch, shape=shape, device="cpu")
    ways = {
        OURS: _ours,
        "`torch.onnx.export` with the roll loop and 5-D GridSample, in ONNX Runtime": _stock_export,
        "PyTorch, channels last, in bf16 if the CPU has it": _pytorch,
        "The same, through `torch.compile`": partial(_pytorch, compiled=True),
    }
    return {name: warm_seconds(way(setup), repeats) for name, way in ways.items()}
