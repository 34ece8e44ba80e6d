"""The networks' convolution: `nn.Conv3d`, kept away from PyTorch's slow paths while it trains on a CPU."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv3d_weight

_SLAB = 8


@cache
def has_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _slabs(x: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each slab's place along the depth, and its values in FP32 with one more slice on either side."""
    depth = x.shape[2]
    for start in range(0, depth, _SLAB):
        end = min(start + _SLAB, depth)
        slab = x[:, :, max(start - 1, 0) : end + 1].float()
        yield slice(start, end), F.pad(slab, (0, 0, 0, 0, int(start == 0), int(end == depth)))


class _InSlabs(torch.autograd.Function):
    """A 3x3x3 convolution stored in bf16 and computed in FP32, for CPUs that have no bf16 arithmetic.

    PyTorch's fallback for those unfolds the whole input 27 times over: 18 GB for one layer of `paper`.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        output = x.new_empty(len(x), *x.shape[2:], len(weight)).movedim(-1, 1)
        with torch.autocast("cpu", enabled=False):
            for place, slab in _slabs(x):
                output[:, :, place] = F.conv3d(slab, weight, bias, padding=(0, 1, 1))
        return output.detach()  # not a view, so that an activation may work in place

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        to_x = torch.empty_like(x) if ctx.needs_input_grad[0] else None
        to_weight, to_bias = torch.zeros_like(weight), weight.new_zeros(len(weight))
        for (place, slab), (_, around) in zip(_slabs(x), _slabs(gradient), strict=True):
            inner = around[:, :, 1:-1]
            to_weight += conv3d_weight(slab, weight.shape, inner, padding=(0, 1, 1))
            to_bias += inner.sum((0, 2, 3, 4))
            if to_x is not None:
                to_x[:, :, place] = F.conv3d(around, weight.flip(2, 3, 4).transpose(0, 1), padding=(0, 1, 1))
        return to_x, to_weight, to_bias if ctx.needs_input_grad[2] else None


class Conv(nn.Conv3d):
    """A convolution that keeps the size (or halves it, with stride 2), and trains faster on a CPU than the plain one.

    There PyTorch gives pointwise kernels, and a small batch of one, to a fallback that is up to seven times slower and
    drops the channels-last layout. So training passes the first as a matrix product and the second as two halves.
    """

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, bias: bool = True, groups: int = 1
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, groups=groups, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if self.training and input.is_cpu and min(input.shape[2:]) <= 2 and torch.is_autocast_enabled("cpu"):
            # With AVX-512's bf16, PyTorch 2.13 reads stray memory into the weights' gradient of so thin a volume.
            with torch.autocast("cpu", enabled=False):
                return super().forward(input.float()).bfloat16()
        if not (self.training and input.is_cpu and self.stride[0] == 1 and self.groups == 1):
            return super().forward(input)
        batch, channels, depth, height, _ = input.shape
        last = input.movedim(1, -1)
        if self.kernel_size[0] == 1:
            return F.linear(last, self.weight.flatten(1), self.bias).movedim(-1, 1)
        if self.kernel_size[0] == 3 and torch.is_autocast_enabled("cpu") and not has_bf16():
            return _InSlabs.apply(input.bfloat16(), self.weight, self.bias)
        if self.kernel_size[0] != 3 or batch > 1 or depth % 2 or channels * depth * height > 20480:
            return super().forward(input)
        padded = F.pad(last.squeeze(0), (0, 0, 0, 0, 0, 0, 1, 1))
        halves = torch.stack([padded[: depth // 2 + 2], padded[depth // 2 :]]).movedim(-1, 1)
        output = F.conv3d(halves, self.weight, self.bias, padding=(0, 1, 1))
        return output.movedim(1, -1).reshape(1, *input.shape[2:], -1).movedim(-1, 1)
