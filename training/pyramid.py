"""The coarse-to-fine H-SGANet: one encoder for both images, and a matching stage at each resolution."""

from dataclasses import replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hsganet.training.blocks import SGA, SSAFormer, conv_bn, roughness, upsample
from hsganet.training.detail import ComposedDetail, Detail, StridedImages, WholeImages
from hsganet.training.network import Closeup, Level, Network, Triple, crop
from hsganet.training.ops import is_gpu_inference
from hsganet.training.recogniser import Recogniser
from hsganet.training.stage import SLOPE, Stage, edge_filters

#: The settings that leave out what a trained network can be given later.
CORE_ONLY = dict.fromkeys(("recogniser", "detail", "symmetric", "composed", "fitted"), False)
#: Cells a side of the training windows, by stride. Smaller windows buy more steps in the same time.
_WINDOWS = {4: 28, 2: 40}
_SHARPENING = 0.35
_LOSS_WEIGHTS = {8: 0.4, 4: 1.0, 2: 2.5}


def _finer(level: Level, focus: Triple | None) -> Level:
    """The same displacement at twice the resolution, cut to the training window around `focus` if there is one."""
    field, stride = upsample(2 * level.field), level.stride // 2
    origin = cast(Triple, tuple(2 * n for n in level.origin))
    if focus is not None and stride in _WINDOWS:
        size = tuple(min(_WINDOWS[stride], n) for n in field.shape[2:])
        wanted = (at // stride - first - n // 2 for at, first, n in zip(focus, origin, size, strict=True))
        room = (whole - n for whole, n in zip(field.shape[2:], size, strict=True))
        start = cast(Triple, tuple(max(0, min(at, most)) // 2 * 2 for at, most in zip(wanted, room, strict=True)))
        field = crop(field, start, size)
        origin = cast(Triple, tuple(a + b for a, b in zip(origin, start, strict=True)))
    return Level(field, stride, origin, _LOSS_WEIGHTS[stride])


def meet_halfway(there: Level, back: Level) -> Level:
    """The displacement midway between `there` and the inverse of `back`, to first order."""
    return there.after(-0.5 * back.after(there.field).field)


def _down(inputs: int, outputs: int) -> list[nn.Module]:
    return [conv_bn(inputs, outputs, 4, stride=2), nn.LeakyReLU(SLOPE, True), conv_bn(outputs, outputs, 3)]


class PyramidNet(Network):
    """Features at 1/4, 1/8 and 1/16 with SGA and the SSAFormer, then stages from 1/8 up to 1/2.

    `recogniser` adds anatomical features and a third pass at 1/8; `detail` adds a third pass at 1/2 and then a stage
    that sees single voxels; `symmetric` also runs the stage at 1/8 with the images swapped, and goes on from the mean
    of the two answers; `composed` picks the longer form of the stage that `detail` adds. No convolution runs at full
    resolution, and the displacement comes out at half.
    """

    input_stride = 2

    def __init__(
        self,
        sga: bool = True,
        ssaformer: bool = True,
        recogniser: bool = True,
        detail: bool = True,
        symmetric: bool = True,
        composed: bool = True,
        fitted: bool = True,
    ) -> None:
        super().__init__()
        self.quarter = nn.Sequential(*_down(1, 16))
        self.eighth = nn.Sequential(*_down(16, 32), SGA(32, k=4) if sga else nn.Identity())
        self.sixteenth = nn.Sequential(
            *_down(32, 32), SGA(32, k=2) if sga else nn.Identity(), SSAFormer(32) if ssaformer else nn.Identity()
        )
        self.context = conv_bn(32, 32)
        self.stages = nn.ModuleList(
            [
                Stage(32, width=40, depth=2, passes=3 if recogniser else 2),
                Stage(16, width=24, depth=2, passes=3),
                Stage(8, width=16, depth=1, passes=3 if detail else 2, embed=edge_filters(8)),
            ]
        )
        self.recogniser = Recogniser() if recogniser else None
        self.detail = (ComposedDetail() if composed else Detail()) if detail else None
        self.symmetric, self.fitted = symmetric, fitted

    def _middle(self, quarter: Tensor, anatomy: Tensor | None, coarse: Level, focus: Triple | None) -> Level:
        level = _finer(coarse, focus)
        comparison = self.recogniser.comparison(anatomy, level) if self.recogniser and anatomy is not None else None
        return self.stages[1](*quarter.chunk(2), level, comparison)

    def levels(
        self,
        moving: Tensor,
        fixed: Tensor,
        focus: Triple | None = None,
        closeup: Closeup | None = None,
        both_ways: bool = False,
    ) -> list[Level]:
        quarter = self.quarter(torch.cat([moving, fixed]))
        eighth = self.eighth(quarter)
        eighth = eighth + upsample(self.context(self.sixteenth(eighth)))
        anatomy, eighth = self.recogniser(quarter, eighth) if self.recogniser else (None, eighth)

        still = Level(torch.zeros(1, 3, *eighth.shape[2:], device=moving.device), 8, weight=_LOSS_WEIGHTS[8])
        if self.symmetric and not self.training and is_gpu_inference(eighth):  # one batch takes half the launches
            batch = self.stages[0](eighth, eighth.flip(0), replace(still, field=torch.cat([still.field] * 2)))
            coarse, back = (replace(batch, field=field) for field in batch.field.chunk(2))
        else:
            coarse = self.stages[0](*eighth.chunk(2), still)
            if self.symmetric or both_ways:
                with torch.no_grad():  # it is the same stage, so one direction's gradient trains both
                    back = self.stages[0](*eighth.chunk(2)[::-1], still)
        middle = self._middle(quarter, anatomy, meet_halfway(coarse, back) if self.symmetric else coarse, focus)
        middle = replace(middle, anatomy=anatomy)
        if both_ways:
            with torch.no_grad():
                start = meet_halfway(back, coarse) if self.symmetric else back
                swapped = self._middle(quarter.flip(0), None if anatomy is None else anatomy.flip(0), start, focus)
            coarse, middle = replace(coarse, back=back.field), replace(middle, back=swapped.field)

        fine = _finer(middle, focus)
        gain = self.recogniser.gain(anatomy, fine) if self.recogniser and anatomy is not None else None
        fine = self.stages[2](moving, fixed, fine, gain=gain)
        return [coarse, middle, self.detail(closeup, fine, gain) if self.detail and closeup else fine]

    def forward(self, moving: Tensor, fixed: Tensor) -> Tensor:
        closeup_type = StridedImages if is_gpu_inference(fixed) else WholeImages
        closeup = closeup_type(moving, fixed) if self.detail else None
        halves = [F.avg_pool3d(image, 2) for image in (moving, fixed)]
        if self.fitted:  # then both images have been interpolated, which blurs them
            halves = [half + _SHARPENING * roughness(half) for half in halves]
        finest = self.levels(halves[0], halves[1], closeup=closeup)[-1]
        return finest.field * finest.stride
