"""The pyramid's last stage, and the two ways in which it is shown single voxels."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hsganet.training.anatomy import Anatomy
from hsganet.training.detail import ComposedDetail, Detail, WholeImages
from hsganet.training.network import Level
from hsganet.training.ops import voxel_grid, warp
from hsganet.training.pairs import PairCloseup, plain_pair


def test_the_untrained_filters_give_a_ramps_slopes_at_both_corners():
    slopes = torch.tensor([0.3, -0.2, 0.1])
    ramp = (voxel_grid((12, 12, 12)) * slopes.view(1, 3, 1, 1, 1)).sum(1, keepdim=True)
    corners = WholeImages(ramp, ramp).fixed(Level(torch.zeros(1, 3, 6, 6, 6), 2))
    found = torch.conv3d(corners, Detail().filters.compute_zero_sum_weight(), padding=1)[0, 2:, 3, 3, 3]
    torch.testing.assert_close(found.detach(), slopes.repeat_interleave(2), atol=0.03, rtol=0)


@pytest.mark.parametrize("stage", [Detail, ComposedDetail])
@pytest.mark.parametrize("seed", range(3))
def test_untrained_it_already_steps_towards_a_small_shift(seed, stage):
    torch.manual_seed(seed)
    fixed, shift = (
        F.interpolate(torch.rand(1, 1, 10, 10, 10), (32, 32, 32), mode="trilinear"),
        torch.rand(1, 3, 1, 1, 1),
    )
    moving = warp(fixed, -shift.expand(1, 3, 32, 32, 32))
    with torch.no_grad():
        field = 2 * stage()(WholeImages(moving, fixed), Level(torch.zeros(1, 3, 16, 16, 16), 2)).field
    assert (field - shift)[..., 3:-3, 3:-3, 3:-3].norm(dim=1).mean() < 0.6 * shift.norm()


@pytest.mark.parametrize(("slope", "share"), [(-0.5, 1), (-1.5, 0.7)])
def test_steps_are_composed_exactly_with_a_linear_field_and_shortened_if_they_fold(slope, share):
    torch.manual_seed(0)
    matrix, cells, stage = 0.15 * torch.randn(3, 3), voxel_grid((8, 8, 8)), ComposedDetail()
    steps = torch.rand(1, 3, 1, 1, 1).repeat(1, 1, 8, 8, 8)
    steps[:, 0] += slope * cells[:, 0]
    for head in (*stage.heads, *stage.recalls):
        head.register_forward_hook(lambda module, *_: steps * (module is stage.heads[0]))

    def linear(points):
        return (matrix @ points.flatten(2)).view(points.shape)

    found = stage(WholeImages(*torch.rand(2, 1, 1, 16, 16, 16)), Level(linear(cells), 2)).field
    inside = (..., *[slice(3, -3)] * 3)
    torch.testing.assert_close(found[inside], (share * steps + linear(cells + share * steps))[inside])


def test_training_reads_the_voxels_that_inference_reads():
    torch.manual_seed(0)
    moving, fixed = torch.rand(2, 1, 1, 32, 32, 32)
    pair = plain_pair(*(Anatomy(image, 1.0, None, None) for image in (moving, fixed)), stride=2)
    training, inference = PairCloseup(pair), WholeImages(moving, fixed)
    whole = Level(torch.randn(1, 3, 16, 16, 16).clamp(-2, 2), 2)
    window = Level(whole.field[..., 4:12, 6:12, 4:10], 2, (4, 6, 4))
    for side in ("moving", "fixed"):
        found, expected = getattr(training, side)(window), window.crop(getattr(inference, side)(whole))
        assert np.corrcoef(found.flatten(), expected.flatten())[0, 1] > 0.99
