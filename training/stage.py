"""The pyramid's matching stage: warp, compare, predict a step, compose."""

from collections.abc import Callable
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.training.blocks import Head, upsample
from hsganet.training.convolution import Conv
from hsganet.training.gpu_ops import apply_layer
from hsganet.training.network import Level
from hsganet.training.ops import warp

SLOPE = 0.2


def linear_conv(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv3d:
    conv = Conv(inputs, outputs, kernel, bias=False)
    nn.init.kaiming_normal_(conv.weight, a=SLOPE)
    return conv


def steering_conv(channels: int) -> nn.Conv3d:
    """A convolution that starts as [1, a spatial derivative of each channel].

    Times the images' difference, that is the difference itself and the force of classical demons registration.
    """
    conv = Conv(channels, 2 * channels)
    with torch.no_grad():
        conv.weight.mul_(0.2)
        cast(Tensor, conv.bias).copy_(torch.arange(2 * channels) < channels)
        for channel in range(channels):
            taps = conv.weight[channels + channel, channel].movedim(channel % 3, 0)
            taps[:, 1, 1] = torch.tensor([-1.0, 0.0, 1.0])
    return conv


def edge_filters(channels: int) -> nn.Sequential:
    """Saturating edge filters, which depend little on an image's brightness and contrast."""
    conv = Conv(1, channels, bias=False)
    with torch.no_grad():
        conv.weight.normal_(std=0.1)
        for channel in range(channels - 1):
            profile = torch.tensor([-1.0, 0.0, 1.0] if channel < 3 else [-1.0, 2.0, -1.0])
            taps = conv.weight[channel, 0].movedim(channel % 3, 0)
            taps[:, 1, :] += 0.7 * profile[:, None]
            taps[:, :, 1] += 0.7 * profile[:, None]
        conv.weight -= conv.weight.mean((2, 3, 4), keepdim=True)
        conv.weight[-1, 0, 1, 1, 1] += 1.5  # one channel keeps the brightness
    return nn.Sequential(conv, nn.Tanh())


class Stage(nn.Module):
    """Improves a field `passes` times with shared weights: warp, compare, predict a step, compose.

    Nothing between the difference and the step has a bias, so an image registered to itself does not move at all.
    """

    def __init__(self, channels: int, width: int, depth: int, passes: int, embed: nn.Module | None = None) -> None:
        super().__init__()
        self.passes = passes
        self.embed = embed or nn.Identity()
        self.steer = steering_conv(channels)
        self.mix = linear_conv(2 * channels, width, kernel=1)
        self.recall = linear_conv(3, width)  # shows the stage how rough the field is already
        self.body = nn.Sequential(
            *(m for _ in range(depth) for m in (linear_conv(width, width), nn.LeakyReLU(SLOPE, True)))
        )
        self.head = Head(width, bias=False)
        with torch.no_grad():
            self.recall.weight.sub_(self.recall.weight.mean((2, 3, 4), keepdim=True)).mul_(0.5)

    def forward(
        self,
        moving: Tensor,
        fixed: Tensor,
        level: Level,
        comparison: Callable[[Level], Tensor] | None = None,
        gain: Tensor | None = None,
    ) -> Level:
        target = self.embed(level.crop(fixed))
        steering = apply_layer(self.steer, target, multiplier=gain)
        state = self.recall(_local_detail(level.field))
        for _ in range(self.passes):
            difference = apply_layer(self.embed, warp(moving, level.offset_field()), scale=-1, residual=target)
            state = apply_layer(self.mix, steering, input_multiplier=difference, residual=state)
            state = self.body(state + comparison(level) if comparison else state)
            level = level.after(self.head(state))
        return level


def _local_detail(field: Tensor) -> Tensor:
    """A field less its local mean: small numbers, which survive half precision and zero padding."""
    return field - upsample(F.avg_pool3d(field, 2))
