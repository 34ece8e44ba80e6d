"""The CUDA library's inference-only layers on PyTorch tensors of shape (N, C, X, Y, Z). None has a backward pass.

The networks call them only where `ops.is_gpu_inference` holds, and PyTorch's own operators elsewhere.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.kernels.operators import Activation, CConvolution
from hsganet.training.ops import allocate_like, call_kernel

#: Channels per 16-byte vector of FP16.
PACK = 8


def upsample(x: Tensor) -> Tensor:
    """`x` at twice the resolution, trilinear and cell-centred."""
    out = allocate_like(x, *x.shape[:2], *(2 * side for side in x.shape[2:]))
    call_kernel("hsgk_upsample", x, out)
    return out


def subtract_local_mean(x: Tensor) -> Tensor:
    """FP32 `x` minus its mean over the 3x3x3 neighbours that lie inside the volume."""
    call_kernel("hsgk_subtract_local_mean", x, out := allocate_like(x))
    return out


def compose_first_order(field: Tensor, step: Tensor) -> Tensor:
    """`field + step + J step`, where J holds the central differences of `field`. Both are FP32, in cells."""
    call_kernel("hsgk_compose_first_order", field, step, out := allocate_like(field))
    return out


def compute_determinant(field: Tensor) -> Tensor:
    """The Jacobian determinant (N, 1, X, Y, Z) of p + field(p), by central differences with a repeated border."""
    call_kernel("hsgk_compute_determinant", field, out := allocate_like(field, len(field), 1, *field.shape[2:]))
    return out


def _pack_weights(weight: Tensor, packs_per_group: int) -> Tensor:
    """(outputs, inputs, k, k, k) weights in FP16, in the order that kernels/cuda/convolution.cu describes."""
    outputs, inputs, size = weight.shape[:3]
    weight = F.pad(weight, (0,) * 7 + (-inputs % (packs_per_group * PACK), 0, -outputs % PACK))
    weight = weight.reshape(len(weight) // PACK, PACK, -1, packs_per_group, PACK, size, size, size)
    slots = weight.permute(0, 2, 5, 6, 1, 7, 3, 4).flatten(5, 6)  # output pack, group, dx, dy, output, slot, input
    pairs = F.pad(slots, (0, 0, 0, slots.shape[5] % 2)).reshape(*slots.shape[:5], -1, 2, 4, 2)
    return pairs.permute(0, 1, 2, 5, 3, 4, 7, 6, 8).half().contiguous()


def _to_packed_half(x: Tensor) -> Tensor:
    return x.to(torch.float16, memory_format=torch.channels_last_3d).contiguous(memory_format=torch.channels_last_3d)


def _to_operand(x: Tensor) -> Tensor:
    """`x` as the kernel can read it: FP16 in whole packs, or else FP32."""
    return _to_packed_half(x) if x.dtype == torch.float16 and x.shape[1] % PACK == 0 else x.float()


class TensorCoreConv(nn.Module):
    """A 1x1x1 or 3x3x3 convolution that keeps the size, with FP16 products and FP32 sums.

    Parameters
    ----------
    weight : (outputs, inputs, k, k, k). `inputs` is at most 8, or a multiple of 8.
    bias : (outputs,) or None.
    fp32_output : Return contiguous FP32, as it always does unless `outputs` is a multiple of 8. Otherwise the output
        is channels-last FP16.
    """

    weights: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None, fp32_output: bool = False) -> None:
        super().__init__()
        self.out_channels, self.in_channels, self.kernel_size = weight.shape[:3]
        input_packs = -(-self.in_channels // PACK)
        self.packs_per_group = min(input_packs, 2 if input_packs % 3 and input_packs % 2 == 0 else 3)
        self.fp32_output = fp32_output or self.out_channels % PACK != 0
        self.activation, self.activation_parameter = Activation.IDENTITY, 0.0
        bias = weight.new_zeros(self.out_channels) if bias is None else bias
        self.register_buffer("weights", _pack_weights(weight.detach(), self.packs_per_group))
        self.register_buffer("bias", F.pad(bias.detach().float(), (0, -self.out_channels % PACK)))

    def forward(
        self,
        x: Tensor,
        input_multiplier: Tensor | None = None,
        scale: float = 1,
        multiplier: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        """One kernel launch for what `apply_layer` defines."""
        if x.shape[1] != self.in_channels:
            raise ValueError(f"x has {x.shape[1]} channels, but the layer takes {self.in_channels}")
        x = _to_operand(x) if self.in_channels <= PACK and input_multiplier is None else _to_packed_half(x)
        out = torch.empty(
            (len(x), self.out_channels, *x.shape[2:]),
            dtype=torch.float32 if self.fp32_output else torch.float16,
            device=x.device,
            memory_format=torch.contiguous_format if self.fp32_output else torch.channels_last_3d,
        )
        layer = CConvolution(
            self.weights.data_ptr(),
            self.bias.data_ptr(),
            self.kernel_size,
            self.packs_per_group,
            self.activation,
            self.activation_parameter,
            scale,
        )
        factors = None if input_multiplier is None else _to_packed_half(input_multiplier)
        operands = (None if operand is None else _to_operand(operand) for operand in (multiplier, residual))
        call_kernel("hsgk_convolve", x, layer, factors, *operands, out)
        return out


def apply_layer(
    layer: nn.Module,
    x: Tensor,
    *,
    input_multiplier: Tensor | None = None,
    scale: float = 1,
    multiplier: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`residual + scale * layer(input_multiplier * x) * multiplier`, in one kernel if `layer` is a `TensorCoreConv`.

    The channels of `input_multiplier` repeat to match those of `x`.
    """
    if isinstance(layer, TensorCoreConv):
        return layer(x, input_multiplier, scale, multiplier, residual)
    if input_multiplier is not None:
        x = torch.cat([input_multiplier] * (x.shape[1] // input_multiplier.shape[1]), 1) * x
    y = layer(x) if multiplier is None else layer(x) * multiplier
    if residual is not None and scale == -1:
        return residual - y
    y = y if scale == 1 else scale * y
    return y if residual is None else residual + y
