"""The models that are checked and timed, their stock PyTorch rivals, and a whole registration around either."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from hsganet import kernels
from hsganet.export.gpu_check.registration import scans
from hsganet.export.gpu_check.results import Figure, Setup, expect
from hsganet.export.gpu_check.timing import wall_ms
from hsganet.runtime.backends import Backend
from hsganet.runtime.phantom import PhantomPair, phantom_pair
from hsganet.runtime.probe import Predict, parity
from hsganet.training import checkpoint, ops
from hsganet.training.backend import reference
from hsganet.training.blocks import Head
from hsganet.training.inference import GraphedNetwork, half_precision
from hsganet.training.presets import build_network

#: Each preset, and the milliseconds that it aims for.
PRESETS = {"pyramid": 3.0, "paper": 10.0}


@cache
def pair(setup: Setup) -> PhantomPair:
    return phantom_pair(setup.shape)


def inputs(setup: Setup) -> list[torch.Tensor]:
    return [torch.from_numpy(image)[None, None].to(setup.device) for image in (pair(setup).moving, pair(setup).fixed)]


def _stock_answer(network: torch.nn.Module, setup: Setup) -> np.ndarray:
    with ops.stock_operators():
        return reference(network.to(setup.device))(pair(setup).moving, pair(setup).fixed)


def checkpoint_path(preset: str, setup: Setup) -> Path:
    """The bundled weights, or untrained ones whose head is scaled up until it moves three voxels."""
    path = setup.folder / f"{preset}.pt"
    if path.exists():
        return path
    model = checkpoint.load(checkpoint.BUNDLED)
    if preset != model.preset:
        torch.manual_seed(0)
        network = build_network(preset).eval()
        gain = 3 / float(np.linalg.norm(_stock_answer(network, setup), axis=0).mean())
        for head in network.modules():
            if isinstance(head, Head):
                head.weight.data *= gain
        model = checkpoint.Checkpoint(network, preset, {}, setup.shape, {})
    checkpoint.save(path, replace(model, shape=setup.shape))
    return path


def network(preset: str, setup: Setup) -> torch.nn.Module:
    return checkpoint.load(checkpoint_path(preset, setup)).network.to(setup.device)


@cache
def _answer(preset: str, setup: Setup) -> np.ndarray:
    return _stock_answer(network(preset, setup), setup)


def check_parity(predict: Predict, preset: str, setup: Setup) -> list[Figure]:
    """Over the whole foreground, against FP32 PyTorch with none of our kernels in it."""
    found = parity(_answer(preset, setup), predict(pair(setup).moving, pair(setup).fixed), pair(setup).fixed)
    expect(found.passed, found)
    return [Figure("mean error in voxels", found.mean), Figure("99.9th percentile", found.tail)]


def deployed(module: torch.nn.Module, setup: Setup) -> torch.nn.Module:
    """As the PyTorch backend runs it. A CPU lacks some of the layers in FP16."""
    return half_precision(module) if setup.on_gpu else module


def replay_ms(module: Callable[..., torch.Tensor], setup: Setup) -> float:
    """One forward pass, replayed from a CUDA graph if there is a GPU."""
    images = inputs(setup)
    if not setup.on_gpu:
        with torch.no_grad():
            return wall_ms(lambda: module(*images), setup)
    graphed = GraphedNetwork(module, setup.shape, torch.device(setup.device))  # type: ignore[arg-type]
    graphed.moving.copy_(images[0])
    graphed.fixed.copy_(images[1])
    return wall_ms(graphed.replay, setup)


def stock_ms(preset: str, kind: str, setup: Setup) -> float:
    """Stock PyTorch in FP16 and channels last: "eager" under autocast, or with BatchNorm folded and "graphed", or
    "compiled" as well. It is measured once in a run."""
    path = setup.folder / f"{preset}-{kind}.json"
    if not path.exists():
        with ops.stock_operators():
            path.write_text(json.dumps(_stock_ms(network(preset, setup), kind, setup)))
    return float(json.loads(path.read_text()))


def _stock_ms(module: torch.nn.Module, kind: str, setup: Setup) -> float:
    if kind == "graphed":
        return replay_ms(deployed(module, setup), setup)
    if kind == "compiled":
        setup.require_gpu()
        return replay_ms(torch.compile(deployed(module, setup), dynamic=False), setup)
    module, images = module.to(memory_format=torch.channels_last_3d), inputs(setup)
    autocast = torch.autocast(images[0].device.type, torch.float16, enabled=setup.on_gpu)
    with torch.no_grad(), autocast, torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return wall_ms(lambda: module(*images), setup)


def whole_registration(backend: Backend, setup: Setup) -> list[Figure]:
    """Two host arrays in; the field, the verdict and the warped image out, on the host."""
    moving, fixed, _ = scans(setup.shape)

    def register(device: kernels.Device) -> kernels.Finished:
        analysed = kernels.analyse(moving, device=device), kernels.analyse(fixed, device=device)
        prepared = kernels.prepare(*analysed, setup.shape, fitted=backend.description.fitted)
        finished = kernels.finish(prepared, backend.predict_prepared(prepared))
        kernels.resample(moving, finished.field, device=device)
        np.asarray(finished.field.data)
        return finished

    device = kernels.best_device(setup.device)
    found, expected = register(device), register(kernels.CPU)
    expect(found.causes == expected.causes, f"the verdict is {found.causes}, and on the CPU {expected.causes}")
    apart = float(np.linalg.norm(found.field.data - expected.field.data, axis=3)[fixed.data > 0].mean())
    expect(apart < 0.1, f"the field is {apart:.2g} mm from the one that is prepared and finished on the CPU")
    return [Figure("mm from the CPU's", apart), Figure("ms", wall_ms(lambda: register(device), setup), at_most=30)]
