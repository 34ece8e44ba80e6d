"""Max-relative rolling and the warp as PyTorch operators, so that an export keeps each as one node.

They hand pointers and a stream to the kernels' libraries. A result is channels-last if the values that it came from
are. On a GPU without the CUDA library, those of stock.py take their place.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from hsganet.kernels import CPU, operators
from hsganet.kernels.cuda import ensure_kernel_library
from hsganet.kernels.cuda.gpu import Gpu, open_gpu
from hsganet.kernels.operators import Sampling
from hsganet.training import stock

_use_stock = False


@contextmanager
def stock_operators() -> Iterator[None]:
    """Use no fused kernel on any device or thread, for comparison."""
    global _use_stock
    before, _use_stock = _use_stock, True
    try:
        yield
    finally:
        _use_stock = before


@torch.compiler.assume_constant_result
def _has_kernels(device: torch.device) -> bool:
    """Whether our kernels run on `device`. The first call for a GPU builds them if necessary."""
    return device.type == "cpu" or (device.type == "cuda" and _ensure_cuda_kernels(device.index))


@cache
def _ensure_cuda_kernels(index: int) -> bool:
    major, minor = torch.cuda.get_device_capability(index)
    return ensure_kernel_library(10 * major + minor) is not None


def _is_fused(x: Tensor) -> bool:
    return not _use_stock and _has_kernels(x.device)


def _gpu(x: Tensor) -> tuple[Gpu, int] | None:
    """The GPU that holds `x`, and torch's current stream there."""
    return (open_gpu(x.device.index), torch.cuda.current_stream(x.device).cuda_stream) if x.is_cuda else None


def is_gpu_inference(x: Tensor) -> bool:
    """Whether the kernels of gpu_ops.py may take `x`: it is on a GPU that has them, and no gradient is recorded."""
    if not _is_fused(x) or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    return x.dtype in (torch.float16, torch.float32) and _gpu(x) is not None


def _native(x: Tensor) -> Tensor:
    """`x` in a type that its device's kernels take."""
    return x if x.dtype == torch.float16 and _gpu(x) else x.float()


def _layout(x: Tensor) -> torch.memory_format:
    return torch.channels_last_3d if x.shape[1] > 1 and x.stride(1) == 1 else torch.contiguous_format


def allocate_like(like: Tensor, *shape: int) -> Tensor:
    """An uninitialized tensor with the type, device and layout of `like`, and its shape unless `shape` is given."""
    return torch.empty(shape or like.shape, dtype=like.dtype, device=like.device, memory_format=_layout(like))


def _dense(x: Tensor, like: Tensor) -> Tensor:
    """`x` in FP32, laid out as `like` is."""
    return x.float().contiguous(memory_format=_layout(like))


def _describe(x: Tensor) -> operators.CTensor:
    return operators.tensor(x.data_ptr(), x.element_size(), x.shape, x.stride())


def call_kernel(name: str, first: Tensor, *others: Any) -> None:
    """Call the entry point `name` on the device that holds `first`, and on a GPU on torch's current stream."""
    if any(isinstance(other, Tensor) and other.device != first.device for other in others):
        raise ValueError(f"every tensor must be on {first.device}")
    arguments = [_describe(a) if isinstance(a, Tensor) else a for a in (first, *others)]
    if place := _gpu(first):
        place[0].invoke(name, *arguments, stream=place[1])
    else:
        CPU.call(name, torch.get_num_threads(), *arguments)


def _roll(name: str, x: Tensor, k: int, *results: Tensor) -> None:
    workspace = x.new_empty(operators.workspace_bytes(_describe(x), k, len(results) > 1), dtype=torch.uint8)
    call_kernel(name, x, ctypes.c_int64(k), *results, ctypes.c_void_p(workspace.data_ptr()))


def _max_relative_result(x: Tensor, k: int) -> Tensor:
    torch._check(x.dim() == 5, lambda: "max_relative takes (N, C, X, Y, Z)")
    return allocate_like(x, x.shape[0], 2 * x.shape[1], *x.shape[2:])


@torch.library.custom_op("hsg::max_relative", mutates_args=())
def _max_relative(x: Tensor, k: int) -> Tensor:
    out = _max_relative_result(x, k)
    values, result = _native(x), _native(out)
    _roll("hsgk_max_relative", values, k, result)
    return out if result is out else out.copy_(result)


@torch.library.custom_op("hsg::max_relative_backward", mutates_args=())
def _max_relative_backward(x: Tensor, k: int, gradient: Tensor) -> Tensor:
    values = _dense(x, x)
    to_x = allocate_like(values).zero_()
    _roll("hsgk_max_relative_backward", values, k, _dense(gradient, x), to_x)
    return to_x.to(x.dtype)


def _save_max_relative(ctx: Any, inputs: tuple[Tensor, int], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.k = inputs[1]


_max_relative.register_fake(_max_relative_result)
_max_relative_backward.register_fake(lambda x, k, gradient: allocate_like(x))
_max_relative.register_autograd(
    lambda ctx, gradient: (_max_relative_backward(ctx.saved_tensors[0], ctx.k, gradient), None),
    setup_context=_save_max_relative,
)


def _sampled_result(volume: Tensor, field: Tensor) -> Tensor:
    torch._check(volume.dim() == field.dim() == 5, lambda: "a volume and a field are both (N, C, X, Y, Z)")
    return allocate_like(volume, *volume.shape[:2], *field.shape[2:])


def _sampled(sampling: Sampling, volume: Tensor, field: Tensor) -> Tensor:
    out = _sampled_result(volume, field)
    values, result = _native(volume), _native(out)
    call_kernel("hsgk_warp", values, field.float(), sampling, result)
    return out if result is out else out.copy_(result)


def _gradient_results(
    volume: Tensor, field: Tensor, sampling: int, gradient: Tensor, wanted: list[bool]
) -> list[Tensor]:
    return [allocate_like(x) for x, needed in zip((volume, field), wanted, strict=True) if needed]


@torch.library.custom_op("hsg::warp_backward", mutates_args=())
def _warp_backward(volume: Tensor, field: Tensor, sampling: int, gradient: Tensor, wanted: list[bool]) -> list[Tensor]:
    """The gradients to the volume and to the field, less those that aren't wanted."""
    values, vectors = _dense(volume, volume) if wanted[0] else volume.float(), _dense(field, field)
    to_volume = allocate_like(values).zero_() if wanted[0] else None
    to_field = allocate_like(vectors) if wanted[1] else None
    call_kernel("hsgk_warp_backward", values, vectors, sampling, _dense(gradient, volume), to_volume, to_field)
    return [to.to(x.dtype) for to, x in ((to_volume, volume), (to_field, field)) if to is not None]


_warp_backward.register_fake(_gradient_results)


def _sampling_operator(sampling: Sampling) -> torch.library.CustomOpDef:
    def forward(volume: Tensor, field: Tensor) -> Tensor:
        return _sampled(sampling, volume, field)

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        found = iter(_warp_backward(*ctx.saved_tensors, int(sampling), gradient, list(ctx.needs_input_grad)))
        return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)

    operator = torch.library.custom_op(f"hsg::{sampling.name.lower()}", forward, mutates_args=())
    operator.register_fake(_sampled_result)
    operator.register_autograd(backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
    return operator


_SAMPLERS = {sampling: _sampling_operator(sampling) for sampling in Sampling}


def _read(volume: Tensor, field: Tensor, sampling: Sampling) -> Tensor:
    if _is_fused(volume):
        return _SAMPLERS[sampling](volume, field)
    return stock.sampled(volume, field, sampling)


def max_relative(x: Tensor, k: int) -> Tensor:
    """Algorithm 1 up to its convolution: (N, C, X, Y, Z) -> (N, 2C, X, Y, Z), x beside max(x - its neighbours)."""
    return _max_relative(x, k) if _is_fused(x) else stock.max_relative(x, k)


def warp(volume: Tensor, displacement: Tensor, *, nearest: bool = False) -> Tensor:
    """`volume` at p + displacement(p), for each voxel p of the displacement. Coordinates are FP32 whatever the type."""
    return _read(volume, displacement, Sampling.WARP_NEAREST if nearest else Sampling.WARP)


def sample(volume: Tensor, points: Tensor) -> Tensor:
    """Trilinear values of `volume` (N, C, X, Y, Z) at voxel coordinates (N, 3, a, b, c), clamped at the border."""
    return _read(volume, points, Sampling.SAMPLE)


def compose(field: Tensor, step: Tensor) -> Tensor:
    """step(p) + field(p + step(p)), in one pass. A field on a grid s times coarser is upsampled and scaled by s."""
    return _read(field, step, Sampling.COMPOSE)


def voxel_grid(shape: tuple[int, ...], device: torch.device | None = None) -> Tensor:
    """Every voxel's own index, (1, 3, X, Y, Z)."""
    axes = [torch.arange(n, dtype=torch.float32, device=device) for n in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))[None]
