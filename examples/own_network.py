"""SGA and the SSAFormer inside a network of your own, exported with hsganet's operators.

python examples/own_network.py own.onnx
"""

import sys

import onnx
import torch
from torch import Tensor, nn

from hsganet.export.graph import trace
from hsganet.training.blocks import SGA, Head, SSAFormer, upsample


class OwnNetwork(nn.Module):
    """Any backbone will do: both blocks take (N, C, X, Y, Z) and give the same shape back."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv3d(2, 16, kernel_size=4, stride=4)
        self.sga = SGA(16, k=3)
        self.attention = SSAFormer(16)
        self.head = Head(16)

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        features = self.attention(self.sga(self.patches(torch.cat([moving, fixed], 1))))
        return upsample(upsample(self.head(features)))


if __name__ == "__main__":
    torch.manual_seed(0)
    onnx.save(trace(OwnNetwork().eval(), (32, 48, 32)), sys.argv[1])
