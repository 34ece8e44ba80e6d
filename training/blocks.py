"""The paper's blocks as plain modules over (N, C, X, Y, Z) tensors. Equation numbers are the paper's."""

from collections.abc import Iterable
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.training import gpu_ops
from hsganet.training.convolution import Conv
from hsganet.training.ops import is_gpu_inference, max_relative


def conv_bn(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    """A convolution and its BatchNorm, which folds into it at export."""
    conv = Conv(inputs, outputs, kernel, stride, bias=False)
    # A batch is one pair, so the running statistics need a long memory.
    return nn.Sequential(conv, nn.BatchNorm3d(outputs, momentum=0.03))


class MRConv(nn.Module):
    """Algorithm 1: max-relative graph convolution over every k-th voxel along each axis."""

    def __init__(self, channels: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.conv = conv_bn(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(max_relative(x, self.k))


class Grapher(nn.Module):
    """Eq. 2: Y = GELU(MRConv(X W_in)) W_out + X."""

    def __init__(self, channels: int, k: int, linear: bool = True) -> None:
        super().__init__()
        self.w_in = conv_bn(channels, channels) if linear else nn.Identity()
        self.mrconv = MRConv(channels, k)
        self.w_out = conv_bn(channels, channels) if linear else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.w_out(F.gelu(self.mrconv(self.w_in(x)))) + x


class FFN(nn.Module):
    """Eq. 3: Z = GELU(Y W_1) W_2 + Y."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.w_1 = conv_bn(channels, channels)
        self.w_2 = conv_bn(channels, channels)

    def forward(self, y: Tensor) -> Tensor:
        return self.w_2(F.gelu(self.w_1(y))) + y


class SGA(nn.Sequential):
    """Sparse graph attention: a Grapher, then an FFN. `linear` and `ffn` switch off the parts of that name."""

    def __init__(self, channels: int, k: int, linear: bool = True, ffn: bool = True) -> None:
        super().__init__(Grapher(channels, k, linear), FFN(channels) if ffn else nn.Identity())


class SeparableAttention(nn.Module):
    """Eq. 4 to 8 over tokens (N, T, d): one score per token, so the cost is linear in T."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.w_i = nn.Linear(channels, 1, bias=False)  # the softmax would cancel a bias
        self.w_k = nn.Linear(channels, channels)
        self.w_v = nn.Linear(channels, channels)
        self.w_o = nn.Linear(channels, channels)

    def forward(self, tokens: Tensor) -> Tensor:
        scores = torch.softmax(self.w_i(tokens) * tokens.shape[-1] ** -0.5, dim=1)
        context = (scores * self.w_k(tokens)).sum(1, keepdim=True)
        return self.w_o(context * F.relu(self.w_v(tokens)))


class MultiHeadAttention(nn.Module):
    """The Transformer's attention over tokens (N, T, d), quadratic in T: what Table 7 compares with."""

    def __init__(self, channels: int, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.w_qkv = nn.Linear(channels, 3 * channels)
        self.w_o = nn.Linear(channels, channels)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (t.unflatten(2, (self.heads, -1)).transpose(1, 2) for t in self.w_qkv(tokens).chunk(3, 2))
        scores = torch.softmax(query @ key.transpose(2, 3) * query.shape[-1] ** -0.5, dim=-1)
        return self.w_o((scores @ value).transpose(1, 2).flatten(2))


class SSAFormer(nn.Module):
    """A MetaFormer block: separable attention mixes the tokens, then depthwise and pointwise convolutions."""

    def __init__(self, channels: int, multi_head: bool = False) -> None:
        super().__init__()
        self.token_norm = nn.LayerNorm(channels)
        self.attention = MultiHeadAttention(channels) if multi_head else SeparableAttention(channels)
        self.channel_norm = nn.LayerNorm(channels)
        self.depthwise = Conv(channels, channels, groups=channels)
        self.pointwise = Conv(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(2).transpose(1, 2)
        tokens = tokens + self.attention(self.token_norm(tokens))
        mixed, normed = (t.transpose(1, 2).reshape(x.shape) for t in (tokens, self.channel_norm(tokens)))
        return mixed + self.pointwise(F.gelu(self.depthwise(normed)))


class Head(Conv):
    """The convolution that emits a displacement. It starts near zero, and its output is always FP32."""

    def __init__(self, channels: int, bias: bool = True) -> None:
        super().__init__(channels, 3, bias=bias)
        nn.init.normal_(self.weight, std=1e-5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).float()


def roughness(x: Tensor) -> Tensor:
    """Each value less the mean of the 3x3x3 around it."""
    if x.dtype == torch.float32 and is_gpu_inference(x):
        return gpu_ops.subtract_local_mean(x)
    return x - F.avg_pool3d(x, 3, stride=1, padding=1, count_include_pad=False)


def jacobian_determinant(slopes: Iterable[Tensor]) -> Tensor:
    """Of p + field(p), (N, 1, X, Y, Z), from the field's differences along each axis."""
    (a, b, c), (d, e, f), (g, h, i) = (slope.split(1, 1) for slope in slopes)
    a, e, i = a + 1, e + 1, i + 1
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def upsample(x: Tensor) -> Tensor:
    """Twice the resolution, trilinear and cell-centred, in the type that `x` has."""
    if is_gpu_inference(x):
        return gpu_ops.upsample(x)
    # Autocast would widen the largest tensors of the network to FP32.
    with (
        torch.autocast(x.device.type, enabled=False) if x.requires_grad and x.dtype == torch.bfloat16 else nullcontext()
    ):
        return F.interpolate(x, scale_factor=2.0, mode="trilinear", align_corners=False)
