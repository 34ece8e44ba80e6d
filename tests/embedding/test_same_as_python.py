"""The library gives the millimetres and the verdict of the Python package."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from embedding_helpers import MEASURES, drive, farthest, output
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat

from hsganet.kernels import Volume, compute_inverse_residual
from hsganet.runtime import Registrar, Transform
from hsganet.runtime.example import example_images
from hsganet.runtime.images import load_volume

LIMIT_MM = 0.001
TO_LPS = np.array([-1.0, -1, 1])


@pytest.fixture(scope="module")
def registrar(small_model):
    return Registrar(small_model)


@pytest.fixture(scope="module")
def volumes():
    """The two images differ in shape, and neither lies on the model's grid. The driver gets them in the other order."""
    images, other = example_images((60, 70, 80)), example_images((54, 66, 72))
    labels, affine = images["moving_labels"]
    labels = Volume(labels.astype(np.int32) * 10_000_019, affine)
    return {"moving": Volume(*images["moving"]), "fixed": Volume(*other["fixed"]), "labels": labels}


def verdict(result):
    return [result.report["verdict"], *result.report["causes"]]


def test_a_real_pair_gets_the_field_and_verdict_of_hsg_run(programs, real_pair, hsg_run_result, tmp_path):
    moving, fixed = map(load_volume, real_pair)
    words = drive(programs, tmp_path, None, {"moving": moving, "fixed": fixed})
    report = json.loads((hsg_run_result / "report.json").read_text())
    assert words == [report["verdict"], *report["causes"]] == ["pass"]
    expected = Transform.load(hsg_run_result).field.data
    assert farthest(output(tmp_path, "field", expected.shape), expected) < LIMIT_MM


@pytest.mark.parametrize(
    ("lps", "layout"), [((), "planar"), (("moving", "fixed", "labels"), "interleaved"), (("fixed",), "planar")]
)
def test_every_result_agrees_in_either_space(programs, small_model, registrar, volumes, tmp_path, lps, layout):
    moving, fixed, labels = volumes.values()
    expected = registrar.register(moving, fixed)
    sign, moving_sign = (TO_LPS if name in lps else np.ones(3) for name in ("fixed", "moving"))
    points = np.random.default_rng(0).uniform(-50, 50, (20, 3))
    given = volumes | {"points": Volume((points * sign).T[..., None], np.eye(4))}
    assert drive(programs, tmp_path, small_model, given, "apply", layout, lps=lps) == verdict(expected)

    shape = fixed.data.shape
    field = output(tmp_path, "field", (*shape, 3), order="C" if layout == "interleaved" else "F")
    assert farthest(field * sign, expected.field.data) < LIMIT_MM
    inverse = output(tmp_path, "inverse", (*moving.data.shape, 3))
    assert farthest(inverse * moving_sign, expected.inverse().field.data) < 10 * LIMIT_MM
    if ("moving" in lps) == ("fixed" in lps):
        residual = compute_inverse_residual(expected.field, expected.inverse().field)
        np.testing.assert_allclose(output(tmp_path, "inverse_residual", residual.shape), residual, atol=10 * LIMIT_MM)
    for name, transform in (("points", expected), ("points_back", expected.inverse())):
        assert farthest(output(tmp_path, name, (-1, 3), float, "C") * sign, transform.warp_points(points)) < LIMIT_MM
    flip = np.diag([*sign, 1])
    np.testing.assert_allclose(flip @ output(tmp_path, "affine", (4, 4), float, "C") @ flip, expected.affine, atol=1e-9)
    quality = dict(zip(MEASURES, output(tmp_path, "quality", -1, float), strict=True))
    assert quality == pytest.approx(asdict(expected.quality), abs=1e-5)
    np.testing.assert_allclose(output(tmp_path, "warped", shape), expected.warp_image(moving).dataobj, atol=0.1)
    np.testing.assert_allclose(output(tmp_path, "jacobian", shape), expected.jacobian().dataobj, atol=1e-4)
    warped_labels = output(tmp_path, "labels", shape, np.int32)
    assert set(np.unique(warped_labels)) == set(np.unique(labels.data))
    assert np.mean(warped_labels != np.asarray(expected.warp_labels(labels).dataobj)) < 1e-5


@pytest.mark.parametrize(
    "words",
    [("affine_only", "moving_mask"), ("no_affine", "init"), ("fixed_mask", "init"), ("lesion_mask", "fixed_mask")],
)
def test_each_option_means_the_same(programs, small_model, registrar, volumes, tmp_path, words):
    init, flip = from_matvec(euler2mat(0.1, -0.05, 0.15), [5, -8, 3]), np.diag([*TO_LPS, 1])
    given = volumes | {"init": Volume((flip @ init @ flip).T[..., None], np.eye(4))}
    for side in ("moving", "fixed"):
        mask = np.ones_like(volumes[side].data, np.uint8)
        mask[10:25, 20:40, 30:50] = 0
        given[f"{side}_mask"] = Volume(mask, volumes[side].affine)
    given["lesion_mask"] = Volume(1 - given["moving_mask"].data, volumes["moving"].affine)
    options = {word: init if word == "init" else given.get(word, True) for word in words}
    expected = registrar.register(volumes["moving"], volumes["fixed"], **options)
    assert drive(programs, tmp_path, small_model, given, *words, lps=given) == verdict(expected)
    assert farthest(output(tmp_path, "field", expected.field.data.shape) * TO_LPS, expected.field.data) < LIMIT_MM


def test_a_half_turn_passes_only_if_allowed(programs, small_model, volumes, tmp_path):
    moving = volumes["moving"]
    rotated = volumes | {"moving": Volume(moving.data, np.diag([-1, -1, 1, 1]) @ moving.affine)}
    assert drive(programs, tmp_path, small_model, rotated) == ["fail", "wrong_orientation"]
    assert drive(programs, tmp_path, small_model, rotated, "allow_reorientation") == ["pass"]


def test_a_failure_has_the_same_causes(programs, small_model, registrar, volumes, tmp_path):
    moving = volumes["moving"]
    noise = Volume(np.random.default_rng(0).uniform(0, 900, moving.data.shape) * (moving.data > 0), moving.affine)
    expected = registrar.register(noise, volumes["fixed"])
    assert not expected.passed
    assert drive(programs, tmp_path, small_model, volumes | {"moving": noise}) == verdict(expected)
