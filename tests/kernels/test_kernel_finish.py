import numpy as np
import pytest
from grids import centred, motion, world
from kernel_cases import brain
from nibabel.affines import apply_affine
from scipy import ndimage

from hsganet import kernels
from hsganet.kernels import KernelError, Volume

GRID = (32, 48, 64)


@pytest.fixture(scope="module")
def prepared():
    shape = (70, 61, 47)
    fixed = brain(shape, centred(shape, (-2.5, 3, 3.5), 20))
    return kernels.prepare(brain(pose=motion(10, (4, -3, 2), (1.05, 1, 0.95))), fixed, GRID)


def random_displacement(size, step=2):
    shape = (3, *(side // step for side in GRID))
    values = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), (0, 1, 1, 1))
    return (size * values / values.std()).astype(np.float32)


@pytest.mark.parametrize("step", [1, 2])
def test_the_field_is_the_affine_after_the_cell_centred_displacement(prepared, step):
    displacement = random_displacement(0.5, step)
    field = kernels.finish(prepared, displacement).field
    points = world(field.data.shape[:3], field.affine)
    index = apply_affine(np.linalg.inv(prepared.grid_to_world), points)
    cells = np.moveaxis((index - (step - 1) / 2) / step, -1, 0)
    moved = index + np.stack([ndimage.map_coordinates(d, cells, order=1, mode="nearest") for d in displacement], -1)
    expected = apply_affine(prepared.affine @ prepared.grid_to_world, moved) - points
    np.testing.assert_allclose(field.data, expected, atol=5e-4)
    assert field.data.flags.f_contiguous


def test_no_displacement_is_the_affine_alone(prepared):
    result = kernels.finish(prepared, None)
    points = world(result.field.data.shape[:3], result.field.affine)
    np.testing.assert_allclose(result.field.data + points, apply_affine(prepared.affine, points), atol=1e-4)
    quality = result.quality
    assert result.passed and not result.notes
    assert quality.similarity_before < 0.6 < 0.9 < quality.similarity_affine == quality.similarity_after <= 1
    assert quality.volume_ratio == pytest.approx(1.05 * 0.95, abs=0.01)
    assert quality.anisotropy == pytest.approx(1.05 / 0.95, abs=0.01)
    assert quality.overlap > 0.95 and quality.coverage > 0.99 and quality.folded_fraction == 0


def test_a_scan_against_itself_does_not_move():
    scan = brain(affine=centred((56, 66, 54), 3, 20))
    result = kernels.finish(kernels.prepare(scan, scan, GRID), np.zeros((3, *GRID), np.float32))
    assert np.abs(result.field.data).max() < 1e-9
    assert result.passed


def test_folds_are_counted_in_the_foreground_and_fail_the_verdict(prepared):
    result = kernels.finish(prepared, random_displacement(2))
    expected = np.mean(kernels.jacobian(result.field)[prepared.fixed_scan.volume.data > 60] <= 0)
    assert result.quality.folded_fraction == pytest.approx(expected, rel=0.02)
    assert "folding" in [cause.name for cause in result.causes]


def test_similarity_is_finite_on_a_nearly_constant_image():
    noise = np.random.default_rng(1).normal(1000, 1e-3, (2, 40, 40, 40)).astype(np.float32)
    result = kernels.finish(kernels.prepare(*(Volume(n, centred(n.shape, 4)) for n in noise), GRID), None)
    assert -1 <= result.quality.similarity_after < 0.3
    assert not result.passed


@pytest.mark.parametrize(
    ("displacement", "cause"),
    [(np.zeros((3, 16, 24, 30)), "whole number"), (np.zeros(GRID), "shape"), (np.full((3, *GRID), np.inf), "NaN")],
)
def test_bad_displacements_are_refused(prepared, displacement, cause):
    with pytest.raises(KernelError, match=cause) as caught:
        kernels.finish(prepared, displacement)
    assert caught.value.subject == "displacement"
