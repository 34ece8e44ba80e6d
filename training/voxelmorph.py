"""VoxelMorph's U-Net (Balakrishnan et al., 2019), the baseline that the paper also tries SGA in."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.training.blocks import SGA, Head
from hsganet.training.convolution import Conv
from hsganet.training.network import Network
from hsganet.training.paper import DEFAULT_K


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, outputs, stride=stride), nn.LeakyReLU(0.2, inplace=True))


class VoxelMorph(Network):
    """Four strided convolutions down, four up with skips, and three more at full resolution."""

    def __init__(self, sga: bool = False, k: Sequence[int] = DEFAULT_K) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(_conv(inputs, outputs, stride=2), SGA(outputs, spacing) if sga else nn.Identity())
            for inputs, outputs, spacing in zip((2, 16, 32, 32), (16, 32, 32, 32), k, strict=True)
        )
        self.decoder = nn.ModuleList(_conv(inputs, 32) for inputs in (32, 64, 64, 48))
        self.last = nn.Sequential(_conv(34, 32), _conv(32, 16), _conv(16, 16), Head(16))

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        skips = [torch.cat([moving, fixed], 1)]
        for stage in self.encoder:
            skips.append(stage(skips[-1]))
        x = skips.pop()
        for stage in self.decoder:
            x = torch.cat([F.interpolate(stage(x), scale_factor=2.0, mode="nearest"), skips.pop()], 1)
        return self.last(x)
