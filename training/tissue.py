"""The tissue network: a U-Net with SGA and the SSAFormer that segments a head of any contrast at 2 mm."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.training.blocks import SGA, SSAFormer, conv_bn, upsample
from hsganet.training.convolution import Conv
from hsganet.training.tensors import resize_volume

#: The output channels. Left and right are one class.
TISSUE_CLASSES = (
    "background",
    "outer_csf",
    "white_matter",
    "cortex",
    "ventricle",
    "cerebellar_white_matter",
    "cerebellar_cortex",
    "thalamus",
    "caudate",
    "putamen",
    "pallidum",
    "accumbens",
    "hippocampus",
    "amygdala",
    "ventral_diencephalon",
    "brain_stem",
)
_WIDTHS = (16, 24, 48, 64, 80)


def _build_conv_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(*conv_bn(inputs, outputs, 3), nn.LeakyReLU(0.1, True))


class TissueNet(nn.Module):
    """Maps a windowed image (N, 1, X, Y, Z) to the logits of TISSUE_CLASSES. X, Y and Z are multiples of 16."""

    def __init__(self, sga: bool = True, ssaformer: bool = True) -> None:
        super().__init__()
        encoders = [nn.Sequential(_build_conv_block(*widths)) for widths in pairwise((1, *_WIDTHS))]
        for encoder, width in zip(encoders[2:], _WIDTHS[2:], strict=True):
            encoder.append(_build_conv_block(width, width))
        if sga:
            encoders[3].append(SGA(_WIDTHS[3], k=2))
            encoders[4].append(SGA(_WIDTHS[4], k=2))
        if ssaformer:
            encoders[4].append(SSAFormer(_WIDTHS[4]))
        self.encoders = nn.ModuleList(encoders)
        self.projections = nn.ModuleList(conv_bn(coarse, fine) for fine, coarse in pairwise(_WIDTHS))
        self.decoders = nn.ModuleList(_build_conv_block(width, width) for width in _WIDTHS[:-1])
        self.classifier = Conv(_WIDTHS[0], len(TISSUE_CLASSES), 1)

    def forward(self, image: Tensor) -> Tensor:
        # Both forms of resizing give the same values. The exporter and the fused CPU kernels recognize PyTorch's.
        skips = [self.encoders[0](image)]
        for encoder in self.encoders[1:]:
            skips.append(encoder(resize_volume(skips[-1], 0.5) if self.training else F.avg_pool3d(skips[-1], 2)))
        features = skips.pop()
        for projection, decoder in zip(self.projections[::-1], self.decoders[::-1], strict=True):
            features = projection(features)
            features = decoder(skips.pop() + (resize_volume(features, 2) if self.training else upsample(features)))
        return self.classifier(features)
