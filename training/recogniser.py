"""The pyramid's anatomical features, for the boundaries that intensities hardly show."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from hsganet.training.blocks import upsample
from hsganet.training.convolution import Conv
from hsganet.training.gpu_ops import apply_layer
from hsganet.training.network import Level, Triple, crop
from hsganet.training.ops import warp
from hsganet.training.stage import SLOPE, linear_conv, steering_conv


def _silent(conv: nn.Conv3d) -> nn.Conv3d:
    """Starts near zero, so that stages that are already trained hear nothing new at first."""
    nn.init.normal_(conv.weight, std=1e-5)
    return conv


class Recogniser(nn.Module):
    """Features at 1/4 that say which structure a cell lies in, and the ways by which the stages hear of them."""

    def __init__(self) -> None:
        super().__init__()
        self.deepen = nn.Sequential(
            linear_conv(32, 48), nn.LeakyReLU(SLOPE, True), linear_conv(48, 48), nn.LeakyReLU(SLOPE, True)
        )
        self.to_eighth = _silent(linear_conv(48, 32, kernel=1))
        self.from_eighth = Conv(48, 24, 1)
        self.from_quarter = linear_conv(16, 24, kernel=1)
        self.decode = nn.Sequential(nn.LeakyReLU(SLOPE, True), Conv(24, 16))
        self.steer = steering_conv(16)
        self.mix = _silent(linear_conv(32, 24, kernel=1))
        self.trust = _silent(linear_conv(16, 16, kernel=1))

    def forward(self, quarter: Tensor, eighth: Tensor) -> tuple[Tensor, Tensor]:
        """The anatomical features, and `eighth` with what was learnt on the way to them."""
        deep = self.deepen(eighth)
        anatomy = self.decode(upsample(self.from_eighth(deep)) + self.from_quarter(quarter))
        return anatomy, eighth + self.to_eighth(deep)

    def comparison(self, anatomy: Tensor, level: Level) -> Callable[[Level], Tensor]:
        """What the two images' anatomy adds to the state of the stage at 1/4, as its field changes."""
        moving, fixed = anatomy.chunk(2)
        target = level.crop(fixed)
        steering = self.steer(target)
        return lambda now: apply_layer(self.mix, steering, input_multiplier=target - warp(moving, now.offset_field()))

    def gain(self, anatomy: Tensor, level: Level) -> Tensor:
        """Scales the forces at 1/2: intensities mark some boundaries well and mislead at others."""
        origin = cast(Triple, tuple(n // 2 for n in level.origin))
        fixed = crop(anatomy.chunk(2)[1], origin, tuple(n // 2 for n in level.field.shape[2:]))
        return upsample(2 * torch.sigmoid(self.trust(fixed)))
