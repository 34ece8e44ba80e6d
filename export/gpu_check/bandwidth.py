"""How near each fused kernel comes to a plain copy of the bytes that it must move, and how far ahead of PyTorch."""

import itertools
from collections.abc import Callable
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hsganet.export.gpu_check import reference
from hsganet.export.gpu_check.operators import LAYOUTS, TYPES
from hsganet.export.gpu_check.results import Checks, Figure, Setup, expect
from hsganet.export.gpu_check.timing import kernel_ms
from hsganet.kernels.operators import Sampling
from hsganet.runtime.phantom import phantom_pair
from hsganet.training import ops, stock


def checks(setup: Setup) -> Checks:
    yield "a plain copy", lambda: [Figure("GB/s", _copy_rate(setup))]
    for (layout, dtype), k in itertools.product(itertools.product(LAYOUTS, TYPES), (20, 4)):
        if k == 20 or dtype == "FP16":  # the paper's K reads its neighbours directly, and a small one needs tables
            yield f"max_relative, K {k}, {dtype}, {layout}", partial(_max_relative, setup, k, dtype, layout)
    for channels, dtype, layout in ((1, "FP32", "linear"), (16, "FP16", "linear"), (16, "FP16", "channels last")):
        yield f"warp, {channels} channels, {dtype}, {layout}", partial(_warp, setup, channels, dtype, layout, False)
    yield "warp, nearest", partial(_warp, setup, 1, "FP32", "linear", True)
    yield "upsample and compose", partial(_compose, setup)


@cache
def _copy_rate(setup: Setup) -> float:
    """GB/s, counting what is read and what is written, by the faster of the driver's copy and a kernel's."""
    source = torch.ones(16, *setup.shape, device=setup.device)
    target = torch.empty_like(source)
    copies = partial(target.copy_, source), partial(torch.neg, source, out=target)
    return 2 * source.nbytes / min(kernel_ms(copy, setup) for copy in copies) / 1e6


@cache
def _field(setup: Setup) -> Tensor:
    """As smooth as a registration's."""
    return torch.from_numpy(phantom_pair(setup.shape).displacement)[None].to(setup.device)


def _random(setup: Setup, shape: tuple[int, ...], dtype: str, layout: str) -> Tensor:
    return torch.rand(shape, dtype=TYPES[dtype], device=setup.device).contiguous(memory_format=LAYOUTS[layout])


def _measure(
    setup: Setup, fused: Callable[..., Tensor], plain: Callable[..., Tensor], inputs: list[Tensor], speedup: float
) -> list[Figure]:
    found = fused(*inputs)
    # A nearest voxel can fall either way at a half, so a few may differ.
    wrong = ((found - plain(*inputs)).abs() <= 2e-3).logical_not().float().mean().item()
    expect(wrong < 1e-3, f"at this size, {wrong:.2%} of its values differ from PyTorch's")
    time = kernel_ms(lambda: fused(*inputs), setup)
    rate = sum(x.nbytes for x in (*inputs, found)) / time / 1e6
    return [
        Figure("ms", time),
        Figure("share of the copy bandwidth", rate / _copy_rate(setup), at_least=0.6),
        Figure("times PyTorch's speed", kernel_ms(lambda: plain(*inputs), setup) / time, at_least=speedup),
    ]


def _max_relative(setup: Setup, k: int, dtype: str, layout: str) -> list[Figure]:
    x = _random(setup, (2, 32, *(n // 2 for n in setup.shape)), dtype, layout)  # well past any L2 cache
    return _measure(setup, partial(ops.max_relative, k=k), partial(reference.roll_loop, k=k), [x], 10)


def _warp(setup: Setup, channels: int, dtype: str, layout: str, nearest: bool) -> list[Figure]:
    volume = _random(setup, (1, channels, *setup.shape), dtype, layout)
    plain = partial(stock.sampled, sampling=Sampling.WARP_NEAREST if nearest else Sampling.WARP)
    return _measure(setup, partial(ops.warp, nearest=nearest), plain, [volume, _field(setup)], 2)


def _compose(setup: Setup) -> list[Figure]:
    inputs = [F.avg_pool3d(_field(setup), 2) / 2, _field(setup)]
    return _measure(setup, ops.compose, partial(stock.sampled, sampling=Sampling.COMPOSE), inputs, 2)
