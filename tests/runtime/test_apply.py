"""Images, labels and points through a transform, from Python and from hsg-apply."""

import csv
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from grids import centred, world
from nibabel.affines import apply_affine
from runtime_helpers import (
    assert_refused,
    hsg_apply,
    known_transform,
    nifti,
    report,
    save,
    snapshot,
    turned_and_bumped,
    voxels,
)

from hsganet.runtime import InputError, Transform

MOVING = np.zeros((41, 37, 45), np.float32), centred((41, 37, 45), (-1.2, 1.3, 1.1), 0, (1, 2, 0))
FIXED = np.zeros((51, 33, 25), np.float32), centred((51, 33, 25), (1, 1.5, 2), 20)


def points_in(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    return np.array([[float(row[axis]) for axis in "xyz"] for row in rows])


def test_points_go_both_ways_by_the_closed_form():
    transform = known_transform(turned_and_bumped, MOVING, FIXED)
    points = np.random.default_rng(0).uniform(-12, 12, (200, 3))
    np.testing.assert_allclose(transform.inverse().warp_points(points), turned_and_bumped(points), atol=0.05)
    np.testing.assert_allclose(transform.warp_points(turned_and_bumped(points)), points, atol=0.05)
    assert transform.inverse().inverse() is transform
    with pytest.raises(InputError, match=r"\(N, 3\)"):
        transform.warp_points([1, 2, 3])


def test_uniform_scaling_on_an_oblique_grid_has_its_jacobian():
    transform = known_transform(lambda points: 1.1 * points, MOVING, FIXED)
    np.testing.assert_allclose(voxels(transform.jacobian()), 1.331, atol=1e-4)
    np.testing.assert_allclose(voxels(transform.inverse().jacobian()), 1 / 1.331, atol=1e-3)


@pytest.mark.parametrize("direction", [[], ["--inverse"]])
def test_a_one_voxel_blob_and_its_coordinate_arrive_together(tmp_path, result_folder, example, direction):
    shape, affine = example.fixed[0].shape, (example.fixed if direction else example.moving)[1]
    blob = np.zeros(shape, np.float32)
    blob[20, 30, 40] = 1
    (tmp_path / "in.csv").write_text("x,y,z\n{},{},{}\n".format(*apply_affine(affine, (20, 30, 40))))
    save(tmp_path / "in.nii", blob, affine)
    assert hsg_apply(result_folder, tmp_path / "in.csv", tmp_path / "out.csv", *direction).exit_code == 0
    assert hsg_apply(result_folder, tmp_path / "in.nii", tmp_path / "out.nii", "--image", *direction).exit_code == 0
    warped = nib.load(tmp_path / "out.nii")
    centre = np.average(world(shape, warped.affine).reshape(-1, 3), 0, voxels(warped).ravel())
    assert np.linalg.norm(centre - points_in(tmp_path / "out.csv")[0]) < 0.6  # A fifth of a voxel.


def test_hsg_apply_gives_hsg_runs_files(tmp_path, result_folder, scans):
    for source, name, kind in ((scans.moving, "warped", "linearly"), (scans.moving_labels, "warped_labels", "nearest")):
        assert kind in hsg_apply(result_folder, source, tmp_path / f"{name}.nii.gz").stdout
        assert (tmp_path / f"{name}.nii.gz").read_bytes() == (result_folder / f"{name}.nii.gz").read_bytes()


def test_an_input_that_seems_to_go_the_wrong_way_is_pointed_out(tmp_path, result_folder, scans):
    assert "check the direction" in hsg_apply(result_folder, scans.fixed, tmp_path / "a.nii").stderr
    assert "check the direction" not in hsg_apply(result_folder, scans.fixed, tmp_path / "b.nii", "--inverse").stderr


@pytest.mark.parametrize("storage", ["int32", "uint64", "float64", "scaled int16"])
def test_labels_come_out_exactly(tmp_path, result_folder, example, registered, storage):
    values = np.array([0, 2, 41, 614454277])[example.moving_labels[0] % 4]
    image = nifti(values.astype("float64" if storage == "scaled int16" else storage), example.moving[1])
    image.set_data_dtype(storage.split()[-1])
    nib.save(image, tmp_path / "in.nii.gz")
    stored = np.unique(nib.load(tmp_path / "in.nii.gz").get_fdata())
    assert hsg_apply(result_folder, tmp_path / "in.nii.gz", tmp_path / "out.nii.gz").exit_code == 0
    registered.save(tmp_path / "result", labels=tmp_path / "in.nii.gz")
    for output in (nib.load(tmp_path / "out.nii.gz"), nib.load(tmp_path / "result" / "warped_labels.nii.gz")):
        np.testing.assert_array_equal(np.unique(output.get_fdata()), stored)
        assert output.get_data_dtype() == ("float64" if storage == "scaled int16" else storage)


def test_a_series_is_warped_volume_by_volume_and_keeps_its_timing(tmp_path, result_folder, example):
    coarse = example.moving[0][::2, ::2, ::2], example.moving[1] @ np.diag([2, 2, 2, 1])
    series = nifti(coarse[0][..., None] * np.array([0, 1, 2], np.int16), coarse[1])
    series.header["pixdim"][4] = 800
    series.header.set_xyzt_units("mm", "msec")
    nib.save(series, tmp_path / "bold.nii.gz")
    assert hsg_apply(result_folder, tmp_path / "bold.nii.gz", tmp_path / "out.nii.gz", "--series").exit_code == 0
    transform = Transform.load(result_folder)
    expected = voxels(transform.warp_image(coarse))[..., None] * np.array([0, 1, 2])
    for warped in (nib.load(tmp_path / "out.nii.gz"), transform.warp_image(series, series=True)):
        np.testing.assert_allclose(voxels(warped), expected, atol=0.05)
        assert (warped.header.get_zooms()[3], warped.header.get_xyzt_units()) == (800, ("mm", "msec"))


def test_a_table_from_a_spreadsheet_keeps_its_other_columns_as_text(tmp_path, result_folder):
    (tmp_path / "in.csv").write_bytes(
        "\ufeffLandmarks;;;\r\nName;Z;Y;X\r\n=AC;3;-2,5;1\r\n;;;\r\n007;6;5;4\r\n".encode()
    )
    assert hsg_apply(result_folder, tmp_path / "in.csv", tmp_path / "out.csv").exit_code == 0
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert (header, [row[0] for row in rows]) == (["Name", "Z", "Y", "X"], ["'=AC", "007"])
    expected = Transform.load(result_folder).warp_points([(1, -2.5, 3), (4, 5, 6)])
    np.testing.assert_allclose(np.array([row[:0:-1] for row in rows], float), expected, atol=1e-4)


def test_ants_points_need_their_axes_named_and_then_go_where_itk_sends_them(tmp_path, result_folder):
    (tmp_path / "in.csv").write_text("x,y,z,t\n10,-20,15,0\n")
    line = result_folder, tmp_path / "in.csv", tmp_path / "out.csv", "--inverse"
    assert_refused(hsg_apply(*line), "--lps or --ras")
    assert hsg_apply(*line, "--lps").exit_code == 0
    field = sitk.ReadImage(result_folder / "composite_warp.nii.gz", sitk.sitkVectorFloat64)
    expected = sitk.DisplacementFieldTransform(field).TransformPoint((10, -20, 15))
    np.testing.assert_allclose(points_in(tmp_path / "out.csv")[0], expected, atol=1e-3)


def test_hsg_apply_refuses_bad_input_and_loses_no_file(tmp_path, result_folder, scans, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for copy in ("result", "plain", "cut"):
        shutil.copytree(result_folder, copy)
    shutil.copy(scans.moving, "in.nii.gz")
    shutil.copy(scans.fixed, "plain/composite_warp.nii.gz")
    with open("cut/composite_warp.nii.gz", "r+b") as stream:
        stream.truncate(1_000_000)
    (tmp_path / "mine.nii").write_text("mine")
    (tmp_path / "link.nii.gz").symlink_to("in.nii.gz")
    (tmp_path / "points.csv").write_text("x,y,z\n1,2,3\n1,two,3\n")
    before = snapshot(tmp_path)
    for line, cause in {
        "in.nii.gz in.nii.gz out.nii": "in.nii.gz: isn't a result folder",
        "plain in.nii.gz out.nii": "composite_warp.nii.gz: isn't a field",
        "cut in.nii.gz out.nii": "composite_warp.nii.gz: is cut short",
        "result result/composite_warp.nii.gz out.nii": "vectors",
        "result in.nii.gz out.png": "out.png",
        "result in.nii.gz nowhere/out.nii": "nowhere/out.nii: can't be written",
        "result in.nii.gz mine.nii": "mine.nii: already exists",
        "result link.nii.gz in.nii.gz --force": "is the input",
        "result in.nii.gz result/warped.nii.gz --force": "part of the result",
        "result points.csv out.csv": "points.csv: line 3, column y: 'two'",
    }.items():
        assert_refused(hsg_apply(*line.split()), cause)
    assert snapshot(tmp_path) == before
    assert hsg_apply("result", "in.nii.gz", "mine.nii", "--force").exit_code == 0
    assert nib.load("mine.nii").shape == tuple(report(result_folder)["fixed"]["grid"]["shape"])


def test_a_field_with_its_vectors_on_the_fourth_axis_is_no_series(tmp_path, result_folder):
    assert_refused(
        hsg_apply(result_folder, result_folder / "composite_warp_fsl.nii.gz", tmp_path / "out.nii"), "vectors"
    )


def test_a_point_out_of_all_reach_is_refused(tmp_path, result_folder):
    (tmp_path / "in.csv").write_text("x,y,z\n1e40,0,0\n")
    assert_refused(hsg_apply(result_folder, tmp_path / "in.csv", tmp_path / "out.csv"), "too far")
