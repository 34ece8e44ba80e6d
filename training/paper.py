"""The paper's U-Net at its published size, and its variants."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hsganet.training.blocks import SGA, Head, SSAFormer, upsample
from hsganet.training.convolution import Conv
from hsganet.training.network import Network

#: SGA's spacing at 1/2, 1/4, 1/8 and 1/16. An axis no longer than K has no neighbours, so it shrinks with the grid.
DEFAULT_K = (20, 10, 4, 2)
_RECOMPUTE_FROM = 2**22  # voxels


class _InstanceNorm(nn.InstanceNorm3d):
    def forward(self, input: Tensor) -> Tensor:
        if self.training and len(input) == 1:  # the same numbers, without a copy out of the channels-last layout
            return F.batch_norm(input, None, None, training=True, eps=self.eps)
        return super().forward(input)


def _conv(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, outputs, kernel), nn.LeakyReLU(0.2, inplace=True), _InstanceNorm(outputs))


def _descend(stage: nn.Module, fine: Tensor) -> Tensor:
    return stage(F.avg_pool3d(fine, 2))


def _join(conv: nn.Module, coarse: Tensor, skip: Tensor) -> Tensor:
    return conv(torch.cat([upsample(coarse), skip], 1))


@contextmanager
def _statistics_held(network: nn.Module) -> Iterator[None]:
    """A recomputed BatchNorm sees a pair that its running statistics have counted already."""
    momenta = {norm: norm.momentum for norm in network.modules() if isinstance(norm, nn.BatchNorm3d)}
    for norm in momenta:
        norm.momentum = 0.0
    try:
        yield
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum


class PaperNet(Network):
    """Five resolutions, SGA in each encoder stage below the first, and the SSAFormer at the bottom.

    The settings are the paper's ablations: `sga` and `ssaformer` (Table 5; without SGA, only mean pooling is left
    between the stages), `linear` and `ffn` (Table 6), `multi_head` (Table 7) and `k` (Figure 8).
    """

    def __init__(
        self,
        k: Sequence[int] = DEFAULT_K,
        sga: bool = True,
        linear: bool = True,
        ffn: bool = True,
        ssaformer: bool = True,
        multi_head: bool = False,
    ) -> None:
        super().__init__()
        self.stem = _conv(2, 16)
        # The last stage projects to tokens with a 1x1x1 kernel, which keeps the published 0.382 M parameters.
        convs = [_conv(16, 32), _conv(32, 32), _conv(32, 32), _conv(32, 32, kernel=1)]
        graphs = [SGA(32, spacing, linear, ffn) if sga else nn.Identity() for spacing in k]
        self.encoder = nn.ModuleList(nn.Sequential(*stage) for stage in zip(convs, graphs, strict=True))
        self.bottom = SSAFormer(32, multi_head) if ssaformer else nn.Identity()
        self.joins = nn.ModuleList(_conv(32 + n, n) for n in (32, 32, 32, 16))
        self.decoder = nn.ModuleList(_conv(n, n) for n in (32, 32, 32, 16))
        self.head = Head(16)

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        def run(part: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
            """On a large grid, training recomputes a part's activations rather than keep them."""
            if not self.training or fixed.numel() < _RECOMPUTE_FROM:
                return part(*inputs)
            contexts = nullcontext(), _statistics_held(self)
            return checkpoint(part, *inputs, use_reentrant=False, context_fn=lambda: contexts)

        both = torch.cat([moving, fixed], 1)
        skips = [run(self.stem, both.contiguous(memory_format=torch.channels_last_3d) if self.training else both)]
        for stage in self.encoder:
            skips.append(run(partial(_descend, stage), skips[-1]))
        x = self.bottom(skips.pop())
        for join, conv in zip(self.joins, self.decoder, strict=True):
            x = run(conv, run(partial(_join, join), x, skips.pop()))
        return self.head(x)
