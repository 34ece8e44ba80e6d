"""What the training loop and the exporter need from a network."""

from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor, nn

from hsganet.training.ops import compose, is_gpu_inference, warp
from hsganet.training.tensors import get_constant

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Level:
    """A displacement at one resolution, over all of the grid or a window of it."""

    field: Tensor  # (1, 3, x, y, z), in this level's cells
    stride: int  # grid voxels per cell
    origin: Triple = (0, 0, 0)  # the window's first cell
    weight: float = 1.0  # of this level in the loss
    anatomy: Tensor | None = None  # (2, C, ...) over the grid: features of both images that should tell labels apart
    back: Tensor | None = None  # the field over the same cells with the images swapped, without a gradient

    def crop(self, volume: Tensor) -> Tensor:
        """This level's window of a volume that covers the grid at the same stride."""
        return crop(volume, self.origin, self.field.shape[2:])

    def after(self, step: Tensor) -> "Level":
        """The displacement that takes `step` first and then this one. Unlike `ops.compose`, it can be exported."""
        field = compose(self.field, step) if is_gpu_inference(step) else step + warp(self.field, step)
        return replace(self, field=field)

    def offset_field(self) -> Tensor:
        """The displacement that reads this window's values from a volume that covers the grid."""
        if not any(self.origin):
            return self.field
        return self.field + get_constant(self.origin, self.field.device).view(1, 3, 1, 1, 1)


def crop(volume: Tensor, origin: Triple, size: tuple[int, ...]) -> Tensor:
    if tuple(size) == tuple(volume.shape[2:]):
        return volume
    window = (slice(start, start + n) for start, n in zip(origin, size, strict=True))
    # Sliced with the channels last, so that the gradient comes back in the layout that the convolutions use.
    return volume.movedim(1, -1)[(slice(None), *window)].movedim(-1, 1)


class Closeup(Protocol):
    """The two images at the grid's own resolution, as two channels: each cell's first voxel and its last."""

    def moving(self, level: Level) -> Tensor:
        """Where the cells of a level at 1/2 have moved to."""

    def fixed(self, level: Level) -> Tensor:
        """Where they are."""


class Network(nn.Module):
    """`forward(moving, fixed)` takes two (1, 1, X, Y, Z) images and gives the displacement in grid voxels."""

    #: Grid voxels per voxel of the images that `levels` takes. Training makes its pairs at this resolution.
    input_stride = 1
    #: Whether its grid is fitted to the anatomy, as in `kernels.prepare`.
    fitted = False

    def levels(
        self,
        moving: Tensor,
        fixed: Tensor,
        focus: Triple | None = None,
        closeup: Closeup | None = None,
        both_ways: bool = False,
    ) -> list[Level]:
        """The displacements that the loss scores, finest last. Fine levels may cover only a window around `focus`.

        `both_ways` asks for `Level.back`, at the levels where it is cheap.
        """
        return [Level(self(moving, fixed), stride=1)]
