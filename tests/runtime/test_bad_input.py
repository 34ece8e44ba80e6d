"""Bad input exits 2, with one line that names the file and the cause, and nothing is written."""

import gzip
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from runtime_helpers import assert_refused, hsg_run, nifti, process, save

from hsganet.runtime import InputError, Registrar
from hsganet.runtime.images import load_scan

NOISE = np.random.default_rng(0).random((24, 24, 24), np.float32)
GOOD = nifti(NOISE, np.eye(4)).to_bytes()


def with_header(**fields):
    header = nib.Nifti1Header(GOOD[:348])
    for name, value in fields.items():
        header[name] = value
    return header.binaryblock + GOOD[348:]


def image_bytes(voxels):
    return nifti(voxels, np.eye(4)).to_bytes()


def with_flipped_bit(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


BAD = {
    "empty.nii.gz": (b"", "is empty"),
    "text.nii.gz": (b"<html>Not found</html>" * 50, "isn't a NIfTI"),
    "not_gzipped.nii.gz": (GOOD, "not a gzip file"),
    "cut.nii": (GOOD[:-100], "cut short"),
    "cut.nii.gz": (gzip.compress(GOOD)[:30000], "cut short"),
    "cut_in_header.nii.gz": (gzip.compress(GOOD)[:60], "cut short"),
    "cut_in_header.mgz": (gzip.compress(b"\0\0\0\1" * 5), "damaged"),
    "flipped_bit.nii.gz": (with_flipped_bit(gzip.compress(GOOD, 0), 20000), "damaged"),
    "zeros.nii": (image_bytes(NOISE * 0), "blank"),
    "constant.nii": (image_bytes(NOISE * 0 + 7), "blank"),
    "nans.nii": (image_bytes(NOISE * np.nan), "blank"),
    "flat.nii": (image_bytes(NOISE[0]), "isn't a 3-D image"),
    "one_slice.nii": (image_bytes(NOISE[:, :, :1]), "isn't a 3-D image"),
    "series.nii": (image_bytes(np.stack([NOISE] * 5, -1)), "4-D series"),
    "complex.nii": (image_bytes(NOISE * 1j), "complex"),
    "singular.nii": (with_header(srow_z=[1, 1, 0, 0]), "singular"),
    "nan_affine.nii": (with_header(srow_z=[0, 0, np.nan, 0]), "finite"),
    "huge.nii.gz": (gzip.compress(with_header(dim=[3, 30000, 30000, 30000, 1, 1, 1, 1])), "over the limit"),
    "overstated.nii.gz": (gzip.compress(with_header(dim=[3, 700, 700, 700, 1, 1, 1, 1])), "cut short"),
    "negative_size.nii": (with_header(dim=[3, -24, 24, 24, 1, 1, 1, 1]), "isn't a 3-D image"),
    "unknown_type.nii": (with_header(datatype=77), "damaged"),
    "wrong_unit.nii": (with_header(xyzt_units=1), "unit is wrong"),
}


@pytest.fixture
def refused(tmp_path, monkeypatch):
    """Check a refusal, and that no file or folder came of it."""
    monkeypatch.chdir(tmp_path)

    def check(arguments, *words, run=hsg_run):
        before = set(tmp_path.rglob("*"))
        assert_refused(run(*arguments), *words)
        assert set(tmp_path.rglob("*")) == before

    return check


@pytest.mark.parametrize("name", BAD)
def test_a_bad_scan(tmp_path, refused, scans, small_model, name):
    content, cause = BAD[name]
    (tmp_path / name).write_bytes(content)
    refused([small_model, name, scans.fixed, "--threads", 1], name, cause)
    refused([small_model, scans.moving, name, "-o", "new/parents/result"], name, cause)


@pytest.mark.parametrize("name", ["huge.nii.gz", "overstated.nii.gz", "unknown_type.nii"])
def test_a_bad_header_under_a_memory_cap(tmp_path, refused, scans, name):
    (tmp_path / name).write_bytes(BAD[name][0])
    refused(["hsg-run", name, scans.fixed], name, BAD[name][1], run=lambda *line: process(*line, limit="-v 8000000"))


def test_a_missing_file_and_a_folder(tmp_path, refused, scans):
    refused(["missing.nii.gz", scans.fixed], "missing.nii.gz: no such file")
    (tmp_path / "dicom").mkdir()
    refused([scans.moving, "dicom"], "dicom: is a folder")


@pytest.mark.parametrize("option", ["--labels", "--moving-mask"])
def test_labels_or_a_mask_on_another_grid(refused, scans, option):
    refused([scans.moving, scans.fixed, option, scans.fixed_labels], scans.fixed_labels, "another grid", scans.moving)


def test_an_empty_mask(tmp_path, refused, scans, example, small_model):
    save(tmp_path / "mask.nii", example.fixed[0] * 0, example.fixed[1])
    refused([small_model, scans.moving, scans.fixed, "--fixed-mask", "mask.nii"], "mask.nii")


def test_an_image_where_an_affine_belongs(refused, scans):
    refused([scans.moving, scans.fixed, "--init", scans.moving], scans.moving, "isn't an ITK affine")


def test_a_damaged_or_missing_model(tmp_path, refused, scans, small_model):
    (tmp_path / "cut.onnx").write_bytes(small_model.read_bytes()[:100000])
    (tmp_path / "pairs.csv").write_text(f"moving,fixed\n{scans.moving},{scans.fixed}\n")
    for model in ("cut.onnx", "missing.onnx"):
        refused([model, scans.moving, scans.fixed], model)
        refused([model, "--pairs", "pairs.csv", "-o", "out"], model)


def test_an_output_that_cant_be_written_is_refused_before_any_work(tmp_path, refused, scans, monkeypatch):
    monkeypatch.delattr(Registrar, "register")
    (tmp_path / "file").touch()
    (tmp_path / "locked").mkdir(0o555)
    (tmp_path / "pairs.csv").write_text(f"moving,fixed\n{scans.moving},{scans.fixed}\n")
    for inputs in ([scans.moving, scans.fixed], ["--pairs", "pairs.csv"]):
        for output, cause in {
            "file": "a file",
            "file/out": "a file",
            "locked": "read-only",
            "locked/out": "read-only",
        }.items():
            refused([*inputs, "-o", output, "--force"], output, cause)
    refused([scans.moving, scans.fixed, "-o", "."], "current folder")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.nii"], "MOVING FIXED"),
        (["a.nii", "b.nii", "--pairs", "p.csv"], "MOVING FIXED"),
        (["--pairs", "p.csv"], "-o DIR"),
        (["a.nii", "b.nii", "--jobs", "2"], "only with --pairs"),
        (["a.nii", "b.nii", "--affine-only", "--no-affine"], "nothing to do"),
    ],
)
def test_bad_usage(refused, arguments, cause):
    refused(arguments, cause)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mgh"])
def test_random_damage_is_read_or_refused_but_never_a_crash(tmp_path, suffix):
    rng = np.random.default_rng(1)
    clean = nib.MGHImage(NOISE, np.eye(4)).to_bytes() if suffix == ".mgh" else GOOD
    path, refusals = tmp_path / f"damaged{suffix}", 0
    for _ in range(200):
        content = np.frombuffer(clean, np.uint8).copy()
        content[rng.integers(0, 352, 6)] = rng.integers(0, 256, 6)
        path.write_bytes(gzip.compress(content, 0) if suffix == ".nii.gz" else content.tobytes())
        try:
            assert load_scan(path).data.ndim == 3
        except InputError as error:
            assert path.name in str(error)
            refusals += 1
    assert 0 < refusals < 200


def test_help_imports_nothing_heavy():
    code = "import sys; from hsganet.runtime.cli import apply, example, run; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "click" in modules
    assert not {"numpy", "nibabel", "openvino"}.intersection(modules)
