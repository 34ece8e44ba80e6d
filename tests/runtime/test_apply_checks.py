"""hsg-apply and Transform give the right result for an unusual input, or refuse it and name the option."""

import json

import nibabel as nib
import numpy as np
import pytest
from grids import centred, motion, world
from runtime_helpers import (
    assert_refused,
    hsg_apply,
    known_transform,
    nifti,
    save,
    turned_and_bumped,
    voxels,
    write_result,
)
from scipy import ndimage
from scipy.spatial import cKDTree

from hsganet.runtime import InputError, Transform
from hsganet.runtime.contents import Content, classify_voxels
from hsganet.runtime.images import load_scan, open_image

SHAPE, AFFINE = (44, 48, 40), centred((44, 48, 40), (-1.2, 1.3, 1.1))
POINTS = world(SHAPE, AFFINE)
RADIUS = np.linalg.norm(POINTS, axis=-1)
BRAIN = RADIUS < 19
SCAN = (BRAIN * np.random.default_rng(0).normal(100, 5, SHAPE)).astype(np.float32)
FIXED = np.zeros((50, 40, 30), np.float32), centred((50, 40, 30), (1, 1.5, 2), 20)
TRANSFORM = known_transform(turned_and_bumped, (SCAN, AFFINE), FIXED)


@pytest.fixture
def run_apply(tmp_path):
    """Run hsg-apply on a nibabel image or a path, writing out.nii."""
    result = write_result(tmp_path / "result", TRANSFORM)

    def run(source, *options):
        if isinstance(source, nib.Nifti1Image):
            nib.save(source, source := tmp_path / "in.nii")
        return hsg_apply(result, source, tmp_path / "out.nii", "--force", *options)

    return run


def make_parcels(mask, parcel_count, seed=0):
    seeds = np.random.default_rng(seed).choice(POINTS[mask], parcel_count, replace=False)
    return (mask * (cKDTree(seeds).query(POINTS)[1] + 1)).astype(np.int16)


def make_contacts():
    contacts = np.zeros(SHAPE, np.int16)
    contacts[tuple(np.random.default_rng(0).choice(np.argwhere(BRAIN), 64, replace=False).T)] = np.arange(1, 65)
    return contacts


@pytest.mark.parametrize("kind", ["scaled", "ribbon", "contacts", "coarse", "fractional"])
def test_labels_are_never_blended(tmp_path, run_apply, kind):
    image = {
        "scaled": lambda: nib.Nifti1Image(make_parcels(BRAIN, 139) * 1.0, AFFINE, dtype=np.int16),
        "ribbon": lambda: nifti(make_parcels(BRAIN & (RADIUS > 17.8), 200), AFFINE),
        "contacts": lambda: nifti(make_contacts(), AFFINE),
        "coarse": lambda: nifti(make_parcels(BRAIN, 139)[::4, ::4, ::4], AFFINE @ np.diag([4, 4, 4, 1])),
        "fractional": lambda: nifti(make_parcels(BRAIN, 139) / 7, AFFINE),
    }[kind]()
    if kind in ("scaled", "ribbon"):
        assert "labels" in run_apply(image).stdout
    else:
        assert_refused(run_apply(image), "--labels", "--image")
        assert not (tmp_path / "out.nii").exists()
        assert run_apply(image, "--labels").exit_code == 0
    output_values = np.unique(voxels(tmp_path / "out.nii"))
    assert len(output_values) > 10
    assert np.isin(output_values, voxels(tmp_path / "in.nii")).all()


@pytest.mark.parametrize("seed", range(4))
def test_no_parcellation_is_classified_as_intensities(seed):
    rng = np.random.default_rng(seed)
    parcels = make_parcels(BRAIN & (rng.uniform(0, 18) < RADIUS), rng.integers(8, 300), seed)
    for step in (1, 2, 3):
        for slope in (1, 0.9997, 0.37):
            assert classify_voxels(parcels[::step, ::step, ::step] * slope) is not Content.INTENSITIES


@pytest.mark.parametrize("sigma", [1, 1.5, 4])
@pytest.mark.parametrize(("level_count", "maximum"), [(20, 1), (20, 100), (100, 100), (255, 255), (255, 1)])
def test_no_quantized_probability_map_is_classified_as_labels(sigma, level_count, maximum):
    probability = np.rint(ndimage.gaussian_filter(BRAIN * 1.0, sigma) * level_count) * (maximum / level_count)
    assert classify_voxels(probability) is not Content.LABELS


def test_real_labels_and_real_scans_are_classified_without_an_option(data):
    labels, scan = (load_scan(data / "miccai2012" / f"1000_{kind}.nii.gz").data for kind in ("glm", "SS"))
    head = load_scan(data / "heads" / "chris_t1.nii.gz").data
    coarse = np.s_[::3, ::3, ::3]
    for image in (labels, labels[coarse], labels[coarse] * 1.0, scan[coarse] > 0):
        assert classify_voxels(image) is Content.LABELS
    scan[0, 0, 0] = 1
    for image in (scan, scan[coarse], scan[coarse] + 100, head, head[coarse] / 255, scan[coarse].repeat(3, 2)):
        assert classify_voxels(image) is Content.INTENSITIES


@pytest.mark.parametrize("noise_std", [0, 0.001])
def test_nan_is_not_blended_as_zero(tmp_path, run_apply, noise_std):
    beta = np.where(BRAIN, np.random.default_rng(0).normal(5, noise_std, SHAPE), np.nan).astype(np.float32)
    assert run_apply(nifti(beta, AFFINE)).exit_code == 0
    expected_count = voxels(TRANSFORM.warp_labels((BRAIN, AFFINE))).sum()
    for warped in (voxels(tmp_path / "out.nii"), voxels(TRANSFORM.warp_image((beta, AFFINE)))):
        np.testing.assert_allclose(warped[~np.isnan(warped)], 5, atol=0.01)
        assert np.isfinite(warped).sum() == pytest.approx(expected_count, rel=0.01)


@pytest.mark.parametrize("volume_count", [3, 6, 45])
def test_possible_vectors_need_the_series_option(run_apply, volume_count):
    vectors = np.random.default_rng(0).standard_normal((11, 12, 10, volume_count), np.float32)
    image = nifti(vectors, AFFINE @ np.diag([4, 4, 4, 1]))
    assert_refused(run_apply(image), "--series")
    assert_refused(run_apply(image, "--image"), "--series")
    assert f"{volume_count} volumes" in run_apply(image, "--series").stdout
    with pytest.raises(InputError, match="series=True"):
        TRANSFORM.warp_image(image)
    assert TRANSFORM.warp_image(image, series=True).shape == (*FIXED[0].shape, volume_count)


def test_a_time_series_needs_no_option_but_a_diffusion_series_does(tmp_path, run_apply):
    image = nifti(np.stack([SCAN] * 12, axis=-1), AFFINE)
    assert "12 volumes" in run_apply(image).stdout
    (tmp_path / "in.bvec").touch()
    assert_refused(run_apply(image), ".bvec", "--series")


@pytest.mark.parametrize("offset_mm", [400, 40])
def test_an_image_in_another_space_is_refused(tmp_path, run_apply, offset_mm):
    image = nifti(SCAN, motion(shift=(offset_mm, 0, 0)) @ AFFINE)
    assert_refused(run_apply(image), "in.nii", "another space")
    assert not (tmp_path / "out.nii").exists()
    for warp in (TRANSFORM.warp_image, TRANSFORM.warp_labels):
        with pytest.raises(InputError, match="another space"):
            warp(image)


def test_a_smaller_or_larger_field_of_view_is_accepted(run_apply):
    assert run_apply(nifti(SCAN, AFFINE).slicer[18:26, 20:28, 16:24]).exit_code == 0
    assert run_apply(nifti(SCAN, centred(SHAPE, 5))).exit_code == 0


def test_an_input_on_the_target_grid_is_noted_in_any_axis_order(run_apply):
    image = nifti(np.random.default_rng(0).random(FIXED[0].shape), FIXED[1]).as_reoriented([[1, -1], [0, 1], [2, 1]])
    assert "--inverse" in run_apply(image).stderr
    assert run_apply(image, "--inverse").stderr == ""
    with pytest.warns(UserWarning, match="check the direction"):
        TRANSFORM.warp_image(image)


@pytest.mark.parametrize("window", [np.s_[2:-2, 1:, :-3], np.s_[::2, ::2, ::2]], ids=["cropped", "coarser"])
def test_an_input_on_part_of_the_target_lattice_is_noted(run_apply, window):
    image = nifti(np.random.default_rng(0).random(FIXED[0].shape), FIXED[1]).slicer[window]
    assert "--inverse" in run_apply(image).stderr
    assert run_apply(image, "--inverse").stderr == ""


def test_header_notes_are_reported(run_apply):
    image = nifti(SCAN, AFFINE)
    image.header.set_qform(motion(shift=(30, 0, 0)) @ AFFINE)
    assert "in.nii: The sform and the qform are up to 30.0 mm apart" in run_apply(image).stderr
    with pytest.warns(UserWarning, match="30.0 mm apart"):
        TRANSFORM.warp_image(image)


def test_an_input_without_orientation_is_refused_unless_stated_or_inherited(tmp_path, run_apply):
    image = nib.Nifti1Image(SCAN, None)
    image.header.set_zooms((1.2, 1.3, 1.1))
    assert_refused(run_apply(image), "--assume-orientation")
    assert "LAS was assumed" in run_apply(image, "--assume-orientation", "LAS").stderr
    expected = voxels(TRANSFORM.warp_image((SCAN, AFFINE)))
    np.testing.assert_allclose(voxels(tmp_path / "out.nii"), expected, atol=0.01)

    transform = known_transform(turned_and_bumped, open_image(image, assume_orientation="LAS"), FIXED)
    with pytest.warns(UserWarning, match="LAS was assumed"):
        np.testing.assert_allclose(voxels(transform.warp_image(image)), expected, atol=0.01)
    with pytest.raises(InputError, match="has no orientation"):
        transform.warp_image(nib.Nifti1Image(SCAN[1:], None))


@pytest.mark.parametrize("direction", [[], ["--inverse"]])
def test_a_point_far_outside_both_scans_is_refused_with_its_line(tmp_path, direction):
    arguments = write_result(tmp_path / "result", TRANSFORM), tmp_path / "in.csv", tmp_path / "out.csv", *direction
    (tmp_path / "in.csv").write_text("x,y,z\n45,0,0\n\n0,400,0\n")
    assert_refused(hsg_apply(*arguments), "in.csv: the point on line 4", "too far")
    (tmp_path / "in.csv").write_text("x,y,z\n45,0,0\n")
    assert hsg_apply(*arguments).exit_code == 0
    with pytest.raises(InputError, match=r"points\[1\] is 368.8 mm outside"):
        TRANSFORM.warp_points([(45, 0, 0), (0, 400, 0)])


def test_a_table_that_declares_lps_is_not_read_as_ras(tmp_path):
    arguments = write_result(tmp_path / "result", TRANSFORM), tmp_path / "in.csv", tmp_path / "out.csv"
    (tmp_path / "in.csv").write_text("# CoordinateSystem = LPS\n# columns = id,x,y,z\n1,5,6,7\n")
    assert_refused(hsg_apply(*arguments), "--lps or --ras")
    assert hsg_apply(*arguments, "--lps").exit_code == 0


def test_a_failed_result_needs_accept_failed_and_force_only_overwrites(tmp_path):
    result = write_result(tmp_path / "result", TRANSFORM, causes=["low_similarity"])
    arguments = result, save(tmp_path / "in.nii", SCAN, AFFINE), tmp_path / "out.nii"
    assert_refused(hsg_apply(*arguments, "--force"), "low_similarity", "--accept-failed")
    assert hsg_apply(*arguments, "--accept-failed").exit_code == 0
    assert_refused(hsg_apply(*arguments, "--accept-failed"), "already exists")
    with pytest.raises(InputError, match="force=True"):
        Transform.load(result)
    np.testing.assert_allclose(Transform.load(result, force=True).field.data, TRANSFORM.field.data, atol=1e-5)


def test_an_output_is_no_more_readable_than_its_inputs(tmp_path, run_apply):
    save(tmp_path / "private.nii", SCAN, AFFINE).chmod(0o600)
    assert run_apply(tmp_path / "private.nii").exit_code == 0
    (tmp_path / "result" / "composite_warp.nii.gz").chmod(0o600)
    Transform.load(tmp_path / "result").inverse().save_field(tmp_path / "field.nii")
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("out.nii", "field.nii")] == [0o600, 0o600]


def test_a_corrupt_report_is_refused_or_harmless_but_never_a_traceback(tmp_path, run_apply):
    path, source = tmp_path / "result" / "report.json", save(tmp_path / "scan.nii", SCAN, AFFINE)
    original = path.read_text()
    for text in ("", original[:200], "[]", "null", "[" * 100_000):
        path.write_text(text)
        assert_refused(run_apply(source), "report.json")
    grid_keys = [*TRANSFORM.fixed.to_json(), "itk_affine", "fsl_neurological", "unknown"]
    key_paths = [(key,) for key in json.loads(original)] + [("fixed", "grid")]
    key_paths += [(role, "grid", key) for role in ("moving", "fixed") for key in grid_keys]
    for *parents, key in key_paths:
        for value in (None, "x", -1, [], {}, [0, 0, 0], [[1]], [10**400] * 3, [[0] * 4] * 4):
            report = container = json.loads(original)
            for parent in parents:
                container = container[parent]
            container[key] = value
            path.write_text(json.dumps(report))
            try:
                transform = Transform.load(path.parent)
            except InputError as error:
                assert "report.json" in str(error)
            else:
                np.testing.assert_allclose(transform.field.data, TRANSFORM.field.data, atol=1e-5)
                assert run_apply(source).exit_code == 0
