"""Rewrites a network for GPU inference: each convolution, with the activation after it, becomes a `TensorCoreConv`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.kernels.operators import Activation
from hsganet.training.blocks import Head
from hsganet.training.convolution import Conv
from hsganet.training.detail import NormalizedEdges
from hsganet.training.gpu_ops import PACK, TensorCoreConv

_ACTIVATIONS: dict[type, Activation] = {nn.LeakyReLU: Activation.LEAKY_RELU, nn.Tanh: Activation.TANH}


class SpaceToDepth(nn.Module):
    """(N, 1, X, Y, Z) to channels-last FP16 (N, 8, X / 2, Y / 2, Z / 2): one channel per voxel of a 2x2x2 cell."""

    def forward(self, x: Tensor) -> Tensor:
        cells = x[:, 0].unfold(1, 2, 2).unfold(2, 2, 2).unfold(3, 2, 2)
        return cells.to(torch.float16, memory_format=torch.contiguous_format).flatten(4).movedim(4, 1)


def _convert_convolution(conv: nn.Conv3d) -> nn.Module:
    """`conv` on the tensor-core kernel, or itself, for cuDNN, if the kernel doesn't cover its shape."""
    if isinstance(conv, NormalizedEdges):
        fused = TensorCoreConv(conv.compute_zero_sum_weight(), None)
        fused.activation, fused.activation_parameter = Activation.RMS_NORM, conv.epsilon
        return fused
    geometry = conv.kernel_size[0], conv.stride[0]
    if geometry == (4, 2) and conv.in_channels == 1:  # 4 taps of stride 2 lie within 3 cells of 2 voxels
        cell_weight = F.pad(conv.weight[:, 0], (1,) * 6).unfold(1, 2, 2).unfold(2, 2, 2).unfold(3, 2, 2)
        return nn.Sequential(SpaceToDepth(), TensorCoreConv(cell_weight.flatten(4).movedim(4, 1), conv.bias))
    if geometry not in ((1, 1), (3, 1)) or (conv.in_channels > PACK and conv.in_channels % PACK):
        return conv
    groups = conv.weight.flatten(1).chunk(conv.groups)
    dense_weight = torch.block_diag(*groups).view(conv.out_channels, conv.in_channels, *conv.kernel_size)
    return TensorCoreConv(dense_weight, conv.bias, fp32_output=isinstance(conv, Head))


def _merge_activations(layers: list[nn.Module]) -> nn.Module:
    """The layers in sequence, with each activation that the kernel has moved into the convolution before it."""
    merged: list[nn.Module] = []
    for layer in layers:
        previous, activation = merged[-1] if merged else None, _ACTIVATIONS.get(type(layer))
        if activation and isinstance(previous, TensorCoreConv) and previous.activation == Activation.IDENTITY:
            previous.activation, previous.activation_parameter = activation, getattr(layer, "negative_slope", 0.0)
        elif type(layer) is nn.Sequential:
            merged += layer
        elif not isinstance(layer, nn.Identity):
            merged.append(layer)
    return merged[0] if len(merged) == 1 else nn.Sequential(*merged)


def fuse_convolutions(module: nn.Module) -> nn.Module:
    """Rewrite `module` in place, and return it or its replacement. Its BatchNorms must be folded already."""
    if isinstance(module, Conv | NormalizedEdges):
        return _convert_convolution(module)
    if type(module) is nn.Sequential:
        return _merge_activations([fuse_convolutions(layer) for layer in module])
    for name, child in module.named_children():
        setattr(module, name, fuse_convolutions(child))
    return module
