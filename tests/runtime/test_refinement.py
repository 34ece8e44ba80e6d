import numpy as np
import pytest
from runtime_helpers import assert_refused, dice, hsg_run, report, voxels
from scipy import ndimage

from hsganet.runtime.refinement import predicted_again, refined

SHAPE = (32, 48, 32)
INSIDE = (slice(None), *[slice(8, -8)] * 3)


def texture(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), 2)
    return np.float32(0.5 + 0.12 * noise / noise.std()).clip(0.01, 1)


@pytest.mark.parametrize(("seed", "stride"), [(0, 1), (1, 2), (2, 2)])
def test_much_of_a_small_error_goes_whatever_the_contrast(seed, stride):
    random, fixed = np.random.default_rng(seed), texture(seed)
    truth, error = random.uniform(-3, 3, (3, 1, 1, 1)), random.uniform(-0.6, 0.6, (3, 1, 1, 1))
    moving = 0.7 * ndimage.shift(fixed, truth.ravel(), mode="nearest") + 0.1
    given = np.zeros((3, *(n // stride for n in SHAPE)), np.float32) + np.float32(truth + error)
    left = np.linalg.norm((refined(moving, fixed, given, 1) - truth)[INSIDE], axis=0).mean()
    assert left < 0.75 * np.linalg.norm(error)


@pytest.mark.parametrize("image", [texture(0), np.zeros(SHAPE, np.float32)])
def test_an_image_stays_put_against_itself(image):
    assert np.abs(refined(image, image, np.zeros((3, 16, 24, 16), np.float32), 1)).max() < 1e-4


def test_unrelated_images_do_not_fold():
    field = refined(texture(1), texture(2), np.zeros((3, *SHAPE), np.float32), 1)
    derivatives = np.moveaxis(np.gradient(field, axis=(1, 2, 3)), (0, 1), (-2, -1))
    assert np.linalg.det(derivatives + np.eye(3)).min() > 0


@pytest.mark.parametrize("stride", [1, 2])
def test_a_second_pass_is_mirrored_back_and_taken_first(stride):
    """Both answers are linear along the first axis, so their composition has a closed form."""
    middle, moving, fixed = (SHAPE[0] - 1) / 2, texture(0), texture(1)

    def linear(slope, offset):
        field = np.zeros((3, *(n // stride for n in SHAPE)), np.float32)
        field[0] = slope * (stride * np.arange(SHAPE[0] // stride) + (stride - 1) / 2 - middle)[:, None, None] + offset
        return field

    def predict(warped, target):
        expected = ndimage.affine_transform(moving, np.diag([1.2, 1, 1]), (1 - 0.2 * middle, 0, 0), order=1)
        np.testing.assert_allclose(warped[::-1][8:-8], expected[8:-8], atol=1e-5)
        np.testing.assert_array_equal(target[::-1], fixed)
        return linear(0.2, 4)  # half of it is taken

    x = np.arange(SHAPE[0]) - middle
    found = predicted_again(predict, moving, fixed, linear(0.2, 1), 1)[0, :, 9, 9]
    np.testing.assert_allclose(found[8:-8], (1.2 * (1.1 * x - 2) + 1 - x)[8:-8], atol=1e-4)


def test_the_option_raises_the_similarity(tmp_path, small_model, scans, result_folder):
    run = hsg_run(small_model, scans.moving, scans.fixed, "--labels", scans.moving_labels, "--refine", "-o", tmp_path)
    assert run.exit_code == 0, run.output
    after, before = report(tmp_path), report(result_folder)
    assert after["stages"] == ["affine", "network", "refine"]
    assert after["quality"]["similarity_after"] > before["quality"]["similarity_after"]
    scores = [dice(voxels(f / "warped_labels.nii.gz"), voxels(scans.fixed_labels)) for f in (tmp_path, result_folder)]
    assert scores[0] > scores[1] - 0.002


def test_it_needs_the_network(tmp_path, scans):
    assert_refused(hsg_run(scans.moving, scans.fixed, "--refine", "--affine-only", "-o", tmp_path), "--refine")


def test_a_failure_stands(registrar, example):
    image, affine = example.moving
    noisy = image + np.random.default_rng(0).normal(0, 900, image.shape) * (image > 0), affine
    plain, fitted = (registrar.register(noisy, example.fixed, refine=refine) for refine in (False, True))
    assert fitted.causes == plain.causes != []
