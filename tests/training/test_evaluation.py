import csv

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner

from hsganet.runtime import Registrar
from hsganet.training import metrics
from hsganet.training.cli.evaluate import main


def evaluate(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(3))
def test_dice_agrees_with_simpleitk(seed):
    first, second = np.random.default_rng(seed).integers(5, size=(2, 6, 7, 8), dtype=np.uint8)
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(sitk.GetImageFromArray(first), sitk.GetImageFromArray(second))
    expected = [*(overlap.GetDiceCoefficient(label) for label in range(1, 5)), np.nan]
    np.testing.assert_allclose(metrics.dice(first, second, 5), expected)


def test_hausdorff_of_a_shifted_cube_is_the_shift():
    cube = np.pad(np.ones((10, 10, 10), np.uint8), 5)
    assert metrics.hausdorff95(cube, np.roll(cube, 2, 1), np.diag([1, 1.5, 1, 1])) == pytest.approx(3)


def test_regularity_counts_zero_as_folded():
    assert metrics.regularity(np.array([-1, 0, np.e, 1 / np.e])) == pytest.approx((50, 1))


def test_a_model_and_its_saved_fields_score_alike(subjects, small_model, tmp_path):
    assert evaluate(subjects, "--list-pairs", tmp_path / "todo.csv").exit_code == 0
    registrar = Registrar(small_model)
    for row in rows(tmp_path / "todo.csv"):
        registrar.register(row["moving"], row["fixed"]).save_field(tmp_path / f"{row['name']}.nii.gz", "fsl")
    options = ["--fields", f"saved={tmp_path}:fsl", "--hausdorff", "-o", tmp_path / "out"]
    result = evaluate(small_model, subjects, *options)
    assert result.exit_code == 0
    assert all(title in result.stdout for title in ("Structure", "Dice", "Folded %", "Seconds", "Peak GB", "GMAC"))
    scores = rows(tmp_path / "out" / "pairs.csv")
    dice = {m: np.array([float(r["dice"]) for r in scores if r["method"] == m]) for m in {r["method"] for r in scores}}
    assert len(dice["pyramid"]) == 6
    np.testing.assert_allclose(dice["saved"], dice["pyramid"], atol=1e-3)
    assert dice["pyramid"].mean() > dice["affine alone"].mean()
    assert (tmp_path / "out" / "structures.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in evaluate(small_model, subjects, *options).stderr


def test_a_mirror_counts_as_folded(subjects, tmp_path):
    assert evaluate(subjects, "--atlases", 1, "--list-pairs", tmp_path / "todo.csv").exit_code == 0
    for row in rows(tmp_path / "todo.csv"):
        fixed = nib.load(row["fixed"])
        field = np.zeros((*fixed.shape, 3), np.float32)
        field[..., 0] = -2 * np.maximum(np.arange(40) - 19.5, 0)[:, None, None]  # mirrors one half onto the other
        nib.save(nib.Nifti1Image(field, fixed.affine), tmp_path / f"{row['name']}.nii")
    options = ["--atlases", 1, "--fields-only", "--fields", f"mirror={tmp_path}:learn2reg", "-o", tmp_path / "out"]
    assert evaluate(subjects, *options).exit_code == 0
    brain = np.asarray(nib.load(row["fixed"].replace(".nii", "_labels.nii")).dataobj) > 0
    for score in rows(tmp_path / "out" / "pairs.csv"):
        assert float(score["folded_percent"]) == pytest.approx(100 * brain[20:].sum() / brain.sum(), abs=1.5)


def test_a_missing_field_is_named_before_any_work(subjects, tmp_path):
    result = evaluate(subjects, "--fields-only", "--fields", f"syn={tmp_path}")
    assert result.exit_code == 2
    assert "s4_to_s3.nii.gz" in result.stderr
