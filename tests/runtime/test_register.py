"""Whole registrations of the example pair, on the small grid."""

import itertools
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner
from grids import motion, world
from nibabel.affines import apply_affine, from_matvec
from runtime_helpers import assert_refused, dice, hsg_apply, hsg_run, nifti, report, save, snapshot, voxels

from hsganet import kernels
from hsganet.runtime import Registrar, Transform
from hsganet.runtime.cli import example as example_command
from hsganet.runtime.example import example_images
from hsganet.runtime.formats import itk
from hsganet.runtime.report import check_inverse

ORDERS = list(itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)))


@pytest.fixture(scope="module")
def brain(example):
    """Points inside the fixed brain."""
    return world(example.fixed[0].shape, example.fixed[1])[example.fixed_labels[0] > 0][::7]


def mapped(result, points):
    return result.inverse().warp_points(points)


def distance(one, other):
    return np.linalg.norm(one - other, axis=-1).mean()


def reordered(image, order):
    return nifti(*image).as_reoriented(np.transpose(order))


def test_the_example_registers_with_the_bundled_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert CliRunner().invoke(example_command.main, []).exit_code == 0
    run = hsg_run("moving.nii.gz", "fixed.nii.gz", "--labels", "moving_labels.nii.gz")
    assert run.exit_code == 0, run.output
    folder = tmp_path / "moving_to_fixed"
    names = {"affine_only.mat", "composite_warp.nii.gz", "report.json", "warped.nii.gz", "warped_labels.nii.gz"}
    assert {path.name for path in folder.iterdir()} == names
    assert (report(folder)["verdict"], report(folder)["causes"], report(folder)["backend"]) == ("pass", [], "openvino")
    assert dice(voxels(folder / "warped_labels.nii.gz"), voxels(tmp_path / "fixed_labels.nii.gz")) > 0.8


def test_hsg_example_keeps_a_users_scan(tmp_path, scans):
    shutil.copy(scans.moving, tmp_path / "fixed.nii.gz")
    before = snapshot(tmp_path)
    assert_refused(CliRunner().invoke(example_command.main, [str(tmp_path)]), "fixed.nii.gz: already exists")
    assert snapshot(tmp_path) == before


def test_paths_images_and_arrays_give_one_transform(registrar, registered, example, scans, result_folder):
    mixed = registrar.register(nib.load(scans.moving), registrar.analyse(scans.fixed))
    np.testing.assert_array_equal(Transform.load(result_folder).field.data, mixed.field.data)
    # A file holds its affine in float32.
    assert distance(mixed.field.data, registered.field.data) < 0.01


def test_one_and_two_threads_agree(small_model, example):
    one, two = (Registrar(small_model, threads=n).register(example.moving, example.fixed) for n in (1, 2))
    np.testing.assert_array_equal(one.affine, two.affine)
    assert np.abs(one.field.data - two.field.data).max() < 0.05


def test_a_scan_to_itself_moves_nothing(registrar, example, brain):
    result = registrar.register(example.fixed, example.fixed)
    assert result.passed
    assert distance(mapped(result, brain), brain) < 0.1
    np.testing.assert_array_equal(voxels(result.warp_labels(example.fixed_labels)), example.fixed_labels[0])


@pytest.mark.parametrize("orders", [ORDERS[5::17], pytest.param(ORDERS, marks=pytest.mark.slow)], ids=["some", "all"])
def test_any_storage_order_gives_the_same_transform(registrar, registered, example, brain, orders):
    for order, other in zip(orders, orders[::-1], strict=True):
        result = registrar.register(reordered(example.moving, order), reordered(example.fixed, other))
        assert distance(mapped(result, brain), mapped(registered, brain)) < 0.1, order


@pytest.mark.parametrize("offset", [motion(0, shift=(300, 0, 0)), motion(40, shift=(0, 30, 0))], ids=["far", "turned"])
def test_a_distant_start_gives_the_same_transform(registrar, registered, example, brain, offset):
    result = registrar.register((example.moving[0], offset @ example.moving[1]), example.fixed)
    assert result.passed
    assert distance(mapped(result, brain), apply_affine(offset, mapped(registered, brain))) < 0.3


def with_voxels(where, value):
    def change(image):
        image[where] = value
        return image

    return change


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda image: image * 1000, id="x1000"),
        pytest.param(lambda image: image - 5000, id="negative"),
        pytest.param(lambda image: image + 300, id="offset"),
        pytest.param(with_voxels(np.s_[20:22, 30:32, 40:42], 50_000), id="bright blob"),
        pytest.param(with_voxels(np.s_[::17, ::19, ::23], np.nan), id="NaNs"),
    ],
)
def test_other_intensities_give_nearly_the_same_transform(registrar, registered, example, brain, change):
    result = registrar.register((change(example.moving[0].astype(np.float32)), example.moving[1]), example.fixed)
    assert result.passed
    assert distance(mapped(result, brain), mapped(registered, brain)) < 0.3
    assert np.isfinite(voxels(result.warped)).all()


def test_a_header_with_no_orientation_is_refused_until_it_is_stated(tmp_path, small_model, registered, example, scans):
    """The voxels run L, I, A."""
    for name, (data, _) in {"moving.nii": example.moving, "labels.nii": example.moving_labels}.items():
        image = nib.Nifti1Image(data, None)
        image.header.set_zooms(nib.affines.voxel_sizes(example.moving[1]))
        nib.save(image, tmp_path / name)
    arguments = small_model, tmp_path / "moving.nii", scans.fixed, "--labels", tmp_path / "labels.nii", "-o"
    assert_refused(hsg_run(*arguments, tmp_path / "refused"), "moving.nii", "--assume-orientation")

    assert hsg_run(*arguments, tmp_path / "misstated", "--assume-orientation", "LAS").exit_code == 3
    assert report(tmp_path / "misstated")["causes"] == ["wrong_orientation"]

    expected_dice = dice(voxels(registered.warp_labels(example.moving_labels)), example.fixed_labels[0])
    for axes, *options in (["LIA"], ["LAS", "--allow-reorientation"]):
        assert hsg_run(*arguments, tmp_path / axes, "--assume-orientation", axes, *options).exit_code == 0
        assert report(tmp_path / axes)["moving"]["grid"]["placed_by"] == f"assumed {axes}"
        assert dice(voxels(tmp_path / axes / "warped_labels.nii.gz"), example.fixed_labels[0]) > expected_dice - 0.02


def test_a_lesion_mask_keeps_the_lesion_and_an_inverted_one_is_named(tmp_path, small_model, registered, example, scans):
    data, affine = example.moving
    points = world(data.shape, affine)
    lesion = np.linalg.norm(points - points[data > 0].mean(0) - (25, 0, 10), axis=-1) < 22
    moving = save(tmp_path / "moving.nii", data * ~lesion, affine)
    lesion_path = save(tmp_path / "lesion.nii", lesion.astype(np.uint8), affine)
    arguments = small_model, moving, scans.fixed, "--labels", lesion_path, "-o", tmp_path / "out"
    assert_refused(hsg_run(*arguments, "--moving-mask", lesion_path), "lesion.nii", "seems inverted")
    assert hsg_run(*arguments, "--lesion-mask", lesion_path).exit_code == 0
    expected = voxels(registered.warp_labels(lesion_path))
    assert dice(voxels(tmp_path / "out" / "warped_labels.nii.gz"), expected) > 0.85


def test_the_report_counts_the_voxels_where_the_inverse_did_not_converge():
    shape, affine = (24, 24, 24), np.eye(4)
    smooth = kernels.affine_field(motion(5), shape, affine)
    folded = kernels.Field(3 * np.random.default_rng(0).normal(size=(*shape, 3)), affine)
    for field in (smooth, folded):
        inverse = kernels.invert(field, shape, affine)
        check = check_inverse(field, inverse)
        points = world(shape, affine).reshape(-1, 3)
        residual = np.linalg.norm(kernels.map_points(field, points + inverse.data.reshape(-1, 3)) - points, axis=1)
        assert np.mean(check.unconverged.ravel() != (residual > 0.5)) < 1e-3
        written = check.add_to({"notes": []})
        assert written["inverse"]["unconverged_voxels"] == check.unconverged.sum()
        assert len(written["notes"]) == check.unconverged.any() == (field is folded)


def test_the_saved_inverse_undoes_the_saved_field(tmp_path, registrar, brain):
    pair = example_images()
    registrar.register(pair["moving"], pair["fixed"]).save(tmp_path / "out", inverse=True)
    inverse = Transform.load_field(tmp_path / "out" / "inverse_composite_warp.nii.gz", pair["fixed"], pair["moving"])
    assert distance(mapped(inverse, mapped(Transform.load(tmp_path / "out"), brain)), brain) < 0.1


def test_the_saved_jacobian_is_itks(result_folder):
    """ITK's filter ignores a grid's direction, so the field is turned to its axes first."""
    image = sitk.ReadImage(result_folder / "composite_warp.nii.gz", sitk.sitkVectorFloat64)
    along_axes = sitk.GetImageFromArray(sitk.GetArrayFromImage(image) @ np.reshape(image.GetDirection(), (3, 3)))
    along_axes.SetSpacing(image.GetSpacing())
    theirs, inner = (
        sitk.GetArrayFromImage(sitk.DisplacementFieldJacobianDeterminant(along_axes)).T,
        np.s_[1:-1, 1:-1, 1:-1],
    )
    np.testing.assert_allclose(voxels(result_folder / "jacobian.nii.gz")[inner], theirs[inner], atol=1e-3)


def test_affine_only_gives_the_saved_affine_and_no_more(tmp_path, small_model, scans, result_folder, brain):
    assert hsg_run(small_model, scans.moving, scans.fixed, "-o", tmp_path / "out", "--affine-only").exit_code == 0
    affine = itk.read_affine(result_folder / "affine_only.mat")
    np.testing.assert_allclose(mapped(Transform.load(tmp_path / "out"), brain), apply_affine(affine, brain), atol=1e-3)
    assert report(tmp_path / "out")["stages"] == ["affine"]


def test_no_affine_keeps_the_headers_or_init(tmp_path, small_model, registrar, example, scans, result_folder):
    np.testing.assert_array_equal(registrar.register(example.moving, example.fixed, no_affine=True).affine, np.eye(4))
    init = result_folder / "affine_only.mat"
    run = hsg_run(small_model, scans.moving, scans.fixed, "-o", tmp_path / "out", "--no-affine", "--init", init)
    assert run.exit_code == 0
    assert (tmp_path / "out" / "affine_only.mat").read_bytes() == init.read_bytes()
    assert distance(Transform.load(tmp_path / "out").field.data, Transform.load(result_folder).field.data) < 0.01


def test_init_is_where_the_search_starts(registrar, registered, example, brain):
    offset = motion(130, shift=(40, 0, 0))
    result = registrar.register((example.moving[0], offset @ example.moving[1]), example.fixed, init=offset)
    assert result.report["notes"] == []
    assert distance(mapped(result, brain), apply_affine(offset, mapped(registered, brain))) < 0.3


@pytest.mark.parametrize("side", ["moving", "fixed"])
def test_a_mask_keeps_a_lesion_out_of_the_affine_and_the_verdict(registrar, registered, example, brain, side):
    data, affine = getattr(example, side)
    mask = np.ones(data.shape, bool)
    mask[4:24, 14:40, 20:55] = False
    lesion = np.random.default_rng(0).uniform(0, data.max(), data.shape)
    pair = {"moving": example.moving, "fixed": example.fixed, side: (np.where(mask, data, lesion), affine)}
    masked, unmasked = registrar.register(**pair, **{f"{side}_mask": (mask, affine)}), registrar.register(**pair)
    assert masked.passed
    assert masked.quality.similarity_after > unmasked.quality.similarity_after + 0.03
    other = {**pair, side: (np.where(mask, data, data.max() - lesion), affine)}
    again = registrar.register(**other, **{f"{side}_mask": (mask, affine)}, affine_only=True)
    assert distance(apply_affine(masked.affine, brain), apply_affine(again.affine, brain)) < 0.2


def test_a_failure_exits_3_names_a_cause_and_is_applied_only_if_accepted(tmp_path, small_model, scans):
    noise = np.random.default_rng(0).random((40, 40, 40), np.float32)
    save(tmp_path / "noise.nii", noise, from_matvec(np.eye(3) * 4))
    run = hsg_run(small_model, tmp_path / "noise.nii", scans.fixed, "-o", tmp_path / "out", "--qc")
    written = report(tmp_path / "out")
    assert (run.exit_code, written["verdict"]) == (3, "fail")
    assert written["causes"][0] in run.stderr
    assert "Failed" in (tmp_path / "out" / "qc.html").read_text()
    line = tmp_path / "out", tmp_path / "noise.nii", tmp_path / "applied.nii"
    assert_refused(hsg_apply(*line), "failed its quality checks", written["causes"][0], "--accept-failed")
    assert_refused(hsg_apply(*line, "--force"), "--accept-failed")
    assert hsg_apply(*line, "--accept-failed").exit_code == 0


def test_a_loaded_model_needs_neither_its_file_nor_the_same_folder(tmp_path, small_model, example, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_model, "model.onnx")
    registrar = Registrar("model.onnx")
    (tmp_path / "model.onnx").unlink()
    monkeypatch.chdir(tmp_path.parent)
    result = registrar.register(example.moving, example.fixed)
    assert result.passed
    assert result.report["model"]["path"] == str(tmp_path / "model.onnx")
