"""Both networks through the PyTorch backend: parity, and speed against stock PyTorch."""

from functools import cache, partial

import torch

from hsganet.export.gpu_check import models
from hsganet.export.gpu_check.results import Checks, Figure, Setup, expect
from hsganet.kernels import default_threads
from hsganet.training import ops
from hsganet.training.backend import TorchBackend
from hsganet.training.presets import build_network


def checks(setup: Setup) -> Checks:
    for preset in models.PRESETS:
        yield f"{preset}: parity", partial(_parity, preset, setup)
        yield f"{preset}: gradients", partial(_gradients, preset, setup)
    yield "a whole registration", lambda: models.whole_registration(_backend("pyramid", setup), setup)
    for kind, target in (("eager", 2), ("graphed", None), ("compiled", 1)):  # compiling takes minutes, so it is last
        for preset in models.PRESETS:
            yield f"{preset}: against {kind} PyTorch", partial(_speed, preset, kind, target, setup)


def _backend(preset: str, setup: Setup) -> TorchBackend:
    return TorchBackend(models.checkpoint_path(preset, setup), setup.device, default_threads())


def _parity(preset: str, setup: Setup) -> list[Figure]:
    return models.check_parity(_backend(preset, setup).predict, preset, setup)


def _gradients(preset: str, setup: Setup) -> list[Figure]:
    """Through the whole network, as training takes them."""
    torch.manual_seed(0)
    network = build_network(preset).to(setup.device, memory_format=torch.channels_last_3d)
    moving, fixed = torch.rand(2, 1, 1, 32, 48, 48, device=setup.device)

    def gradient() -> torch.Tensor:
        field = network(moving, fixed) + 0.3  # off the voxels' centres, where a warp's gradient jumps
        loss = (ops.warp(moving, field) * field[:, :1]).square().mean()
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(network.parameters()))])

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = gradient()
        with ops.stock_operators():
            expected = gradient()
    error = float((found - expected).norm() / expected.norm())
    expect(error < 0.01, f"the gradient is off by {error:.2%}")
    return [Figure("relative error", error)]


@cache
def _our_ms(preset: str, setup: Setup) -> float:
    return models.replay_ms(models.deployed(models.network(preset, setup), setup), setup)


def _speed(preset: str, kind: str, target: float | None, setup: Setup) -> list[Figure]:
    theirs, ours = models.stock_ms(preset, kind, setup), _our_ms(preset, setup)
    return [
        Figure("ms", ours, at_most=models.PRESETS[preset] if kind == "eager" else None),
        Figure("its ms", theirs),
        Figure("times its speed", theirs / ours, at_least=target),
    ]
