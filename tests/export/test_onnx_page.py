"""docs/onnx.md is enough to use a model with no code of ours."""

import re
import runpy
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import onnx
import pytest

from hsganet.runtime import Registrar
from hsganet.runtime.backends import BUNDLED
from hsganet.runtime.example import example_images

PAGE = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")


def compare(model, moving, fixed, folder, monkeypatch):
    """The page's mean distance from our transform and that of the affine alone, in mm over the brain."""
    [script] = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    assert "hsganet" not in script
    ours = Registrar(model).register(moving, fixed)
    (folder / "register.py").write_text(script)
    np.savetxt(folder / "affine.txt", ours.affine)
    arguments = ["register.py", model, moving, fixed, folder / "affine.txt", folder / "warped.nii"]
    monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
    theirs = runpy.run_path(str(folder / "register.py"))["moving_points"]

    scan = nib.load(fixed)
    brain = scan.get_fdata() > 0
    points = nib.affines.apply_affine(scan.affine, np.argwhere(brain))
    expected = points + ours.field.data[brain]
    warped = nib.load(folder / "warped.nii").get_fdata()[brain]
    assert np.corrcoef(warped, np.asarray(ours.warp_image(moving).dataobj)[brain])[0, 1] > 0.97
    candidates = (theirs[brain.ravel()], nib.affines.apply_affine(ours.affine, points))
    return [np.linalg.norm(candidate - expected, axis=1).mean() for candidate in candidates]


def test_the_script_agrees_with_us(small_model, tmp_path, monkeypatch):
    for name, image in example_images((64, 77, 90)).items():
        nib.save(nib.Nifti1Image(*image), tmp_path / f"{name}.nii")
    page, affine = compare(small_model, tmp_path / "moving.nii", tmp_path / "fixed.nii", tmp_path, monkeypatch)
    print(f"{page:.2f} mm from ours; the affine alone is {affine:.2f}")
    assert page < affine / 4


@pytest.mark.slow
def test_the_script_agrees_with_us_on_real_scans(data, tmp_path, monkeypatch):
    scans = (data / "miccai2012" / f"{subject}_SS.nii.gz" for subject in (1009, 1015))
    page, affine = compare(BUNDLED, *scans, tmp_path, monkeypatch)
    print(f"{page:.2f} mm from ours; the affine alone is {affine:.2f}")
    assert page < min(0.5, affine / 4)


def test_the_page_names_every_metadata_key(small_model):
    assert {entry.key for entry in onnx.load(small_model).metadata_props} == set(re.findall(r"`(hsg_\w+)`", PAGE))
