import numpy as np
import pytest
import torch

from hsganet import kernels
from hsganet.runtime.images import load_volume
from hsganet.training.dataset import load_dataset
from hsganet.training.network import Level
from hsganet.training.objective import objective
from hsganet.training.ops import voxel_grid, warp
from hsganet.training.pairs import augmented_pair, plain_pair
from hsganet.training.presets import PRESETS, Recipe
from hsganet.training.subjects import read_subjects


@pytest.fixture(scope="module")
def dataset(subjects):
    return load_dataset(read_subjects(subjects), (64, 80, 96), PRESETS["pyramid"].recipe)


@pytest.fixture(scope="module")
def fitted(subjects):
    return load_dataset(read_subjects(subjects), (64, 64, 80), PRESETS["pyramid"].recipe, fitted=True)


@pytest.mark.parametrize("seed", range(20))
def test_augmented_images_are_windowed_and_show_the_clean_anatomy(dataset, fitted, seed):
    torch.manual_seed(seed)
    pair = augmented_pair(np.random.default_rng(seed), *(dataset, fitted)[seed % 2].anatomies[:2], stride=2)
    for view in (pair.moving, pair.fixed):
        assert 0 <= view.image.min() < 0.1 < 0.9 < view.image.max() <= 1
        brain = view.clean > 0.2
        assert np.corrcoef(view.image[brain], view.clean[brain])[0, 1] > 0.5


def test_a_plain_pair_on_a_fitted_grid_is_what_the_runtime_prepares(subjects, fitted):
    anatomy, scan = fitted.anatomies[0], load_volume(read_subjects(subjects).split("train")[0].image)
    expected = kernels.prepare(scan, scan, (64, 64, 80), fitted=True).fixed
    assert np.corrcoef(plain_pair(anatomy, anatomy, 1).fixed.image.flatten(), expected.ravel())[0, 1] > 0.98


def test_the_growth_flow_enlarges_the_ventricles_and_keeps_the_tissue(dataset):
    anatomy = dataset.anatomies[0]
    image = torch.nn.functional.avg_pool3d(anatomy.image, 2)
    ventricles = ((image < 0.36) & (anatomy.shape.outside < -20)).float()
    grown, grown_ventricles = (warp(x, anatomy.shape.growth.float() / 2) for x in (image, ventricles))
    assert 2 < grown_ventricles.sum() / ventricles.sum() < 5
    assert (grown > 0.4).sum() / (image > 0.4).sum() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("stride", [1, 2, 4])
def test_the_loss_is_least_at_the_true_displacement(dataset, stride):
    anatomy = dataset.anatomies[0]
    pair = plain_pair(anatomy, anatomy, min(stride, 2))
    # The moving view is the fixed one moved by 4 voxels along the first axis.
    for tensor in (pair.moving.clean, pair.moving.source):
        tensor.copy_(tensor.roll(4 // pair.stride, 2))
    terms = []
    for shift in (3, 4, 5):
        field = 0 * voxel_grid((48 // stride, 48 // stride, 48 // stride))
        field[:, 0] = shift / stride
        levels = [Level(field, stride, (8 // stride, 16 // stride, 24 // stride))]
        torch.manual_seed(0)
        terms.append(objective(pair, levels, Recipe(ncc=1, mse=1, dice=1), dataset.groups))
    for name in ("ncc", "mse", "dice"):
        assert terms[1][name] < min(terms[0][name], terms[2][name])
    assert terms[1]["mse"] < 1e-9
