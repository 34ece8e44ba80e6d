"""The inference-only layers against PyTorch's own operators in FP64, on sizes that don't fill the kernels' tiles."""

import copy
import itertools
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.export.gpu_check.operators import assert_near
from hsganet.export.gpu_check.results import Checks, Setup, Skipped, expect
from hsganet.training import gpu_ops, ops
from hsganet.training.blocks import Head
from hsganet.training.convolution import Conv
from hsganet.training.detail import NormalizedEdges
from hsganet.training.gpu_fusion import fuse_convolutions

#: (inputs, outputs): every group size, several groups, a padded last group, and partial packs on both sides.
_CHANNELS = ((1, 8), (3, 3), (8, 16), (16, 3), (24, 24), (32, 8), (40, 16))
_SMALL_GRID = (2, 5, 9, 3)
#: 200 tiles, from which a block takes several output packs.
_MANY_TILES = (100, 5, 2, 3)


def checks(setup: Setup) -> Checks:
    for check in (check_convolutions, check_wide_blocks, check_fused_operands, check_rewritten_layers, check_stencils):
        yield check.__name__.removeprefix("check_").replace("_", " "), partial(_run_seeded, check, setup.device)


def _run_seeded(check: Callable[[str], None], device: str) -> None:
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        if not ops.is_gpu_inference(torch.zeros(1, device=device)):
            raise Skipped("it needs a GPU")
        torch.default_generator.manual_seed(0)
        check(device)


def _draw_values(channels: int, grid: tuple[int, ...] = _SMALL_GRID) -> Tensor:
    """Multiples of 1/8 in [-2, 2]. FP16 holds them and their pairwise products exactly."""
    return torch.randint(-16, 17, (grid[0], channels, *grid[1:])) / 8


def _compare_layer(layer: nn.Module, x: Tensor, device: str, scale: float = 1, **operands: Tensor) -> None:
    """Compare `layer` on the tensor-core kernel with the same layer in FP64."""
    for parameter in layer.parameters():
        parameter.copy_(torch.randint(-8, 9, parameter.shape) / 64)
    if isinstance(layer, NormalizedEdges):
        layer.weight.copy_(layer.weight - layer.weight.flip(2))  # a zero mean, so that the weights stay exact
    fused = fuse_convolutions(copy.deepcopy(layer).eval().to(device))
    expect(not any(isinstance(part, nn.Conv3d) for part in fused.modules()), f"{layer} was not rewritten")
    found = gpu_ops.apply_layer(fused, x.to(device), scale=scale, **{n: t.to(device) for n, t in operands.items()})
    in_fp64 = {name: operand.double() for name, operand in operands.items()}
    expected = gpu_ops.apply_layer(layer.eval().double(), x.double(), scale=scale, **in_fp64)
    assert_near(found, expected, (layer, x.dtype, list(operands)))


def check_convolutions(device: str) -> None:
    for (inputs, outputs), kernel_size in itertools.product(_CHANNELS, (1, 3)):
        _compare_layer(Conv(inputs, outputs, kernel_size), _draw_values(inputs), device)
    _compare_layer(Conv(8, 8), _draw_values(8).half(), device)
    _compare_layer(Conv(2, 8), _draw_values(4, (1, 9, 1, 40))[:, 1::2, ::2, :, 1::2], device)


def check_wide_blocks(device: str) -> None:
    for inputs, outputs, kernel_size in ((16, 16, 1), (8, 48, 1), (3, 16, 3)):
        _compare_layer(Conv(inputs, outputs, kernel_size), _draw_values(inputs, _MANY_TILES), device)


def check_fused_operands(device: str) -> None:
    for dtype in (torch.float16, torch.float32):
        x, factors, multiplier, residual = (_draw_values(channels).to(dtype) for channels in (32, 16, 8, 8))
        _compare_layer(Conv(32, 8, 1), x, device, input_multiplier=factors, residual=residual)
        _compare_layer(Conv(32, 8, 1), x, device, scale=-1, multiplier=multiplier, residual=residual)
    _compare_layer(Head(3), _draw_values(3), device, scale=4, residual=_draw_values(3))


def check_rewritten_layers(device: str) -> None:
    _compare_layer(nn.Sequential(Conv(1, 8), nn.Tanh()), _draw_values(1), device)
    _compare_layer(NormalizedEdges(2, 8, 3, padding=1, bias=False), _draw_values(2), device)
    _compare_layer(Conv(16, 16, groups=16), _draw_values(16), device)
    strided = nn.Sequential(nn.Sequential(Conv(1, 16, 4, stride=2), nn.Identity()), nn.LeakyReLU(0.2))
    _compare_layer(strided, _draw_values(1, (2, 10, 4, 18)), device)


def check_stencils(device: str) -> None:
    grids, layouts = (_SMALL_GRID, (1, 1, 2, 1)), (torch.contiguous_format, torch.channels_last_3d)
    for grid, layout in itertools.product(grids, layouts):
        upload = partial(Tensor.to, device=device, memory_format=layout, copy=True)
        for channels, dtype in itertools.product((3, 16), (torch.float16, torch.float32)):
            x = _draw_values(channels, grid).to(dtype)
            expected = F.interpolate(x.double(), scale_factor=2.0, mode="trilinear")
            assert_near(gpu_ops.upsample(upload(x)), expected, ("upsample", x.shape, dtype))

        field, step = _draw_values(3, grid), _draw_values(3, grid)
        sums, counts = (F.avg_pool3d(F.pad(x.double(), (1,) * 6), 3, stride=1) for x in (field, torch.ones_like(field)))
        assert_near(gpu_ops.subtract_local_mean(upload(field)), field - sums / counts, ("local mean", grid))

        padded = F.pad(field.double(), (1,) * 6, mode="replicate")
        jacobian = torch.stack(torch.gradient(padded, dim=(2, 3, 4)), -1)[:, :, 1:-1, 1:-1, 1:-1].movedim(1, -2)
        expected = field + step + torch.einsum("nxyzca,naxyz->ncxyz", jacobian, step.double())
        assert_near(gpu_ops.compose_first_order(upload(field), upload(step)), expected, ("composition", grid))
        expected = torch.linalg.det(jacobian + torch.eye(3))[:, None]
        assert_near(gpu_ops.compute_determinant(upload(field)), expected, ("determinant", grid))
