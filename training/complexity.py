"""A network's size and arithmetic."""

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from hsganet.training.presets import build_network


def complexity(preset: str, settings: dict[str, Any], shape: tuple[int, ...]) -> tuple[int, int]:
    """The parameters, and the multiply-accumulates of the convolutions and matrix products for one pair."""
    network = build_network(preset, **settings).eval().to("meta")
    image = torch.empty(1, 1, *shape, device="meta")
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(image, image)
    return sum(weight.numel() for weight in network.parameters()), counter.get_total_flops() // 2
