import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hsganet.training import losses
from hsganet.training.ops import voxel_grid


def test_local_ncc_is_the_mean_correlation_of_the_windows():
    rng = np.random.default_rng(0)
    fixed = rng.random((5, 6, 7))
    warped = fixed + rng.random(fixed.shape)
    windows = [tuple(slice(max(n - 1, 0), n + 2) for n in index) for index in np.ndindex(fixed.shape)]
    expected = np.mean([np.corrcoef(fixed[w].ravel(), warped[w].ravel())[0, 1] for w in windows])
    found = losses.local_ncc(*(torch.tensor(x)[None, None] for x in (fixed, warped)), window=3, floor=0)
    assert found.item() == pytest.approx(expected)


def test_local_ncc_stays_in_range_on_a_bright_flat_image():
    torch.manual_seed(0)
    fixed, warped = (1000 + 1e-3 * torch.randn(2, 1, 1, 12, 12, 12)).unbind()
    ncc = losses.local_ncc(fixed, warped.requires_grad_())
    ncc.backward()
    assert abs(ncc.item()) < 0.1
    assert warped.grad.isfinite().all()


def test_mse_smoothness_and_folding_of_linear_fields():
    grid = voxel_grid((4, 5, 6))
    assert losses.mse(grid, grid + 3).item() == pytest.approx(9)
    assert losses.smoothness(0.3 * grid).item() == pytest.approx(0.3**2 / 3)
    assert losses.folding(0.1 * grid).item() == 0
    assert losses.folding(-1.5 * grid).item() == pytest.approx(0.25 + 0.5**3)


@pytest.mark.parametrize("seed", range(3))
def test_folding_of_a_linear_field_follows_its_determinant(seed):
    matrix = np.random.default_rng(seed).normal(0, 0.5, (3, 3))
    field = torch.einsum("ij,njxyz->nixyz", torch.tensor(matrix).float(), voxel_grid((4, 5, 6)))
    assert losses.folding(field, margin=20).item() == pytest.approx(20 - np.linalg.det(np.eye(3) + matrix), rel=1e-5)


def test_a_round_trip_is_free_for_an_inverse_and_counts_only_scored_cells_that_stay_inside():
    grid, everywhere = voxel_grid((9, 9, 9)) - 4, torch.ones(1, 1, 9, 9, 9, dtype=torch.bool)
    there, back = (0.5 * grid).requires_grad_(), -grid / 3  # the outer cells leave the window
    assert losses.round_trip(there, back, everywhere).item() == pytest.approx(0, abs=1e-6)
    shift = torch.tensor([0.3, 0, 0.4]).view(1, 3, 1, 1, 1)
    assert losses.round_trip(there, back + shift, grid[:, :1] > 0).item() == pytest.approx(0.5)
    nowhere = losses.round_trip(there, back, ~everywhere)
    nowhere.backward()
    assert nowhere.item() == 0 and not there.grad.any()


@pytest.mark.parametrize("seed", range(3))
def test_soft_dice_from_points_equals_warping_one_hot_volumes(seed):
    torch.manual_seed(seed)
    moving, fixed = torch.randint(4, (2, 6, 7, 8))
    points = (voxel_grid((6, 7, 8)) + 2 * torch.randn(1, 3, 6, 7, 8)).movedim(1, -1)
    unit = (2 * points / torch.tensor([5, 6, 7]) - 1).flip(-1)
    hot_moving, hot_fixed = (F.one_hot(x).movedim(-1, 0).float()[None] for x in (moving, fixed))
    warped = F.grid_sample(hot_moving, unit, padding_mode="border", align_corners=True)
    sizes = (warped + hot_fixed).sum((0, 2, 3, 4))
    expected = 1 - (2 * (warped * hot_fixed).sum((0, 2, 3, 4)) / sizes)[1:].mean()
    found = losses.soft_dice_loss(fixed.flatten(), *losses.label_corners(moving, points.reshape(-1, 3)), sizes)
    assert found.item() == pytest.approx(expected.item(), abs=1e-5)


def test_recognition_is_chance_for_blank_features_and_nothing_for_telling_ones():
    labels, groups, nowhere = torch.arange(4).repeat(5), torch.tensor([0, 1, 1, 2]), torch.zeros(20, 3)
    blank, telling = (losses.Samples(gain * F.one_hot(labels).float(), nowhere, labels) for gain in (0, 5))
    chance = np.log([4, 2, 2, 4]).mean() + 0.5 * np.log(4)
    assert losses.recognition(blank, blank, groups).item() == pytest.approx(chance, abs=1e-3)
    assert losses.recognition(telling, telling, groups).item() == pytest.approx(0, abs=1e-3)
    assert losses.recognition(telling._replace(features=telling.features.roll(1, 1)), telling, groups) > 5
