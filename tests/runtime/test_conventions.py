"""Other tools reproduce our warp from the user's original files, even if they read a header differently."""

import json

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from grids import motion, world
from nibabel.affines import apply_affine, from_matvec
from runtime_helpers import (
    hsg_apply,
    hsg_run,
    known_transform,
    nifti,
    report,
    shifted,
    turned_and_bumped,
    voxels,
    write_result,
)
from scipy.ndimage import map_coordinates
from test_formats import blob, by_ants, by_simpleitk, by_surfa, error, image_on

from hsganet.runtime import InputError, Transform
from hsganet.runtime.formats import itk
from hsganet.runtime.formats.conventions import RAS_TO_LPS
from hsganet.runtime.images import open_image

MOVING = image_on("oblique", (54, 50, 58), (1, 2, -1), 1.2)
FIXED = image_on("RAS", (58, 62, 56), (0, 0, 0), 1.2)
SHEAR = from_matvec(np.array([[1, 0.15, 0], [0, 1, 0], [0, 0, 1]]))
HEADER_KINDS = ["shifted", "rotated", "mirrored", "sheared", "pixdim", "negative_pixdim", "unoriented", "spm"]


def save_with_header(directory, role, image, kind):
    """Save a blob under a header of `kind`, and return the opened file."""
    shape, affine, path = image[0].shape, image[1], directory / f"{role}.nii"
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_offset(352)
    qforms = {"shifted": motion(shift=(30, 0, 0)), "rotated": motion(20), "mirrored": np.diag([-1, 1, 1, 1])}
    header.set_qform(qforms.get(kind, np.eye(4)) @ affine, 1)
    header.set_sform(SHEAR @ affine if kind == "sheared" else affine, 1 if "pixdim" in kind else 2)
    header["pixdim"][1] *= {"pixdim": 1.25, "negative_pixdim": -1}.get(kind, 1)
    if kind == "unoriented":
        header["sform_code"] = header["qform_code"] = 0
    data = blob(world(shape, affine))
    if kind == "spm":
        nib.save(nib.Spm2AnalyzeImage(data, affine), path := path.with_suffix(".hdr"))
    else:
        path.write_bytes(header.binaryblock + bytes(4) + data.tobytes("F"))
    return open_image(path, assume_orientation="RAS")


@pytest.fixture(params=[(kind, role) for kind in HEADER_KINDS for role in ("moving", "fixed")], ids="-".join)
def files(request, tmp_path):
    kind, affected_role = request.param
    return [
        save_with_header(tmp_path, role, image, kind if role == affected_role else "consistent")
        for role, image in (("moving", MOVING), ("fixed", FIXED))
    ]


def apply_fsl_rules(field_path, moving_path, fixed_path):
    """Apply a relative field as newimage and applywarp define it: each file is made radiological when loaded."""

    def load_radiological(path):
        image = nib.load(path)
        is_nifti = isinstance(image, nib.Nifti1Image)
        xforms = [image.get_sform(coded=True), image.get_qform(coded=True)] if is_nifti else []
        determinants = [np.linalg.det(xform) for xform, code in xforms if code]
        step = -1 if determinants and min(determinants) > 0 else 1
        return image.get_fdata()[::step], np.array(image.header.get_zooms()[:3]), step

    (field, field_zooms, _), (moving, moving_zooms, _), (fixed, fixed_zooms, fixed_step) = map(
        load_radiological, (field_path, moving_path, fixed_path)
    )
    np.testing.assert_allclose(field_zooms, fixed_zooms, rtol=1e-5)
    points = np.moveaxis(np.indices(fixed.shape), 0, -1) * fixed_zooms + field
    return map_coordinates(moving, np.moveaxis(points / moving_zooms, -1, 0), order=1)[::fixed_step]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("format", "apply_field"),
    [("itk", by_simpleitk), ("itk", by_ants), ("fsl", apply_fsl_rules), ("freesurfer", by_surfa)],
)
def test_each_tool_reproduces_our_warp_in_both_directions(request, monkeypatch, tmp_path, files, format, apply_field):
    if apply_field is by_ants:
        request.getfixturevalue("ants_python")
    if apply_field is by_surfa:
        monkeypatch.setattr(np, "fromstring", np.frombuffer)
        for file in files:  # surfa reads no Analyze, so give it the same voxels under an arbitrary NIfTI header.
            nib.save(nib.Nifti1Image(file.whole(), np.eye(4)), file.path.with_suffix(".img.nii"))
    forward, field_path = known_transform(turned_and_bumped, *files), tmp_path / "field.nii"
    for transform, (source, target) in ((forward, files), (forward.inverse(), files[::-1])):
        transform.save_field(field_path, format)
        source_path = f"{source.path}.nii" if apply_field is by_surfa and source.path.suffix == ".img" else source.path
        assert error(apply_field(field_path, source_path, target.path), voxels(transform.warp_image(source))) < 0.005
        loaded = Transform.load_field(field_path, source.path, target.path, format, assume_orientation="RAS")
        np.testing.assert_allclose(loaded.field.data, transform.field.data, atol=1e-3)


def test_affine_files_and_lps_points_use_itks_physical_space(tmp_path, files):
    affine, index = motion(15, shift=(3, -5, 7)), (10, 12, 14)
    grids = [file.grid for file in files]
    expected_index = apply_affine(np.linalg.inv(grids[0].affine) @ affine @ grids[1].affine, index)
    moving, fixed = (sitk.ReadImage(file.path) for file in files)
    point = fixed.TransformIndexToPhysicalPoint(index)
    expected = moving.TransformContinuousIndexToPhysicalPoint(expected_index)

    itk.write_affine(tmp_path / "affine.mat", affine, *grids)
    transform = sitk.ReadTransform(tmp_path / "affine.mat")
    np.testing.assert_allclose(transform.TransformPoint(point), expected, atol=1e-3)
    sitk.WriteTransform(transform, tmp_path / "init.txt")
    np.testing.assert_allclose(itk.read_affine(tmp_path / "init.txt", *grids), affine, atol=1e-6)

    result = write_result(tmp_path / "result", known_transform(lambda points: apply_affine(affine, points), *files))
    (tmp_path / "in.csv").write_text("x,y,z\n{},{},{}\n".format(*point))
    assert hsg_apply(result, tmp_path / "in.csv", tmp_path / "out.csv", "--inverse", "--lps").exit_code == 0
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1), expected, atol=1e-3)


def test_hsg_run_writes_and_reads_itk_files_for_conflicting_headers(tmp_path, small_model, example):
    paths = tmp_path / "moving.nii", tmp_path / "fixed.nii"
    qform_changes = motion(shift=(30, 0, 0)), motion(20)
    for path, (data, affine), change in zip(paths, (example.moving, example.fixed), qform_changes, strict=True):
        image = nifti(data, change @ affine)
        image.set_sform(affine, 2)
        nib.save(image, path)
    first, second = tmp_path / "first", tmp_path / "second"
    assert hsg_run(small_model, *paths, "-o", first, "--inverse").exit_code == 0
    assert error(by_simpleitk(first / "composite_warp.nii.gz", *paths), voxels(first / "warped.nii.gz")) < 0.005
    with pytest.warns(UserWarning, match="The sform was used"):
        expected = voxels(Transform.load(first).inverse().warp_image(paths[1]))
    assert error(by_simpleitk(first / "inverse_composite_warp.nii.gz", *paths[::-1]), expected) < 0.005
    assert voxels(first / "inverse_unconverged.nii.gz").sum() == report(first)["inverse"]["unconverged_voxels"]

    assert hsg_run(small_model, *paths, "-o", second, "--init", first / "affine_only.mat", "--no-affine").exit_code == 0
    np.testing.assert_allclose(report(second)["affine"], report(first)["affine"], atol=1e-6)


def test_random_headers_are_read_as_simpleitk_reads_them(tmp_path):
    rng, path, compared_count = np.random.default_rng(0), tmp_path / "random.nii", 0
    for _ in range(150):
        sform = motion(rng.choice([0, 30, 180]), rng.normal(size=3) * 50, rng.choice([-2, -1, 1, 1.5], 3))
        change = [np.eye(4), motion(shift=(0, 5, 0)), motion(10), np.diag([-1, 1, 1, 1])][rng.integers(4)]
        header = nib.Nifti1Header()
        header.set_data_shape((4, 5, 6))
        header.set_data_offset(352)
        header.set_qform(sform @ change, int(rng.integers(3)))
        header.set_sform(sform @ SHEAR if rng.random() < 0.2 else sform, int(rng.integers(5)))
        header["pixdim"][2] *= rng.choice([1, 1, 1, 1.2, -1])
        path.write_bytes(header.binaryblock + bytes(484))
        try:
            grid = open_image(path, assume_orientation="LAS").grid
        except InputError as refusal:
            assert "reverse an axis" in str(refusal)
            assert change[0, 0] == -1
            continue
        if grid.sheared and not header["qform_code"]:
            continue
        image = sitk.ReadImage(path)
        expected = from_matvec(np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin())
        np.testing.assert_allclose(grid.to_itk_grid().affine, RAS_TO_LPS @ expected, atol=0.01)
        compared_count += 1
    assert compared_count > 120


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_result_of_an_earlier_release_keeps_its_meaning(tmp_path, files):
    """Up to 0.4.0, the field was in nibabel's reading of both headers, and the report recorded no other."""
    transform = known_transform(shifted, *files)
    result = write_result(tmp_path / "result", transform)
    stored = json.loads((result / "report.json").read_text())
    for role in ("moving", "fixed"):
        released_keys = ("shape", "affine", "zooms", "unit", "space", "placed_by", "notes")
        stored[role]["grid"] = {key: stored[role]["grid"][key] for key in released_keys}
    (result / "report.json").write_text(json.dumps(stored))
    field = nib.Nifti1Image(np.tile(np.float32([-3, 5, 7]), (*transform.fixed.shape, 1, 1)), transform.fixed.affine)
    field.header.set_intent("vector")
    nib.save(field, result / "composite_warp.nii.gz")

    loaded = Transform.load(result)
    np.testing.assert_allclose(loaded.field.data, transform.field.data, atol=1e-5)
    np.testing.assert_allclose(
        voxels(loaded.warp_image(files[0].path)), voxels(transform.warp_image(files[0])), 0, 1e-4
    )
