"""Images as people have them: odd storage, odd headers."""

import gzip
import itertools
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from grids import centred
from nibabel.affines import from_matvec
from runtime_helpers import nifti, save, voxels
from scipy.io import savemat

from hsganet.kernels import affine_field
from hsganet.runtime import InputError, Transform
from hsganet.runtime.images import image_files, load_labels, load_scan, open_image

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Header notes.

DATA = np.random.default_rng(0).integers(0, 1000, (9, 10, 11)).astype(np.int16)
AFFINE = centred(DATA.shape, (1, 1.5, 2), 20, (10, -20, 30))


def in_unit(unit, per_mm):
    image = nifti(DATA, np.diag([per_mm] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units(unit)
    return image


def scaled():
    image = nifti(DATA * 2 - 10, AFFINE)
    image.header.set_slope_inter(0.5, 5)
    return image


STORED = {
    "trailing_axis.nii.gz": lambda: nifti(DATA[..., None], AFFINE),
    "big_endian.nii.gz": lambda: nib.Nifti1Image(DATA.astype(">f4"), AFFINE, nib.Nifti1Header(endianness=">")),
    "freesurfer.mgz": lambda: nib.MGHImage(DATA, AFFINE),
    "nifti2.nii": lambda: nib.Nifti2Image(DATA, AFFINE),
    "pair.img": lambda: nib.Nifti1Pair(DATA, AFFINE),
    "packed.nii.bz2": lambda: nifti(DATA, AFFINE),
    "UPPER.NII.GZ": lambda: nifti(DATA.astype(np.float64), AFFINE),
    "metres.nii": lambda: in_unit("meter", 0.001),
    "microns.nii": lambda: in_unit("micron", 1000),
    "scaled.nii.gz": scaled,
}


def itk_affine(path):
    image = sitk.ReadImage(path)
    axes = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return np.diag([-1, -1, 1, 1]) @ from_matvec(axes, image.GetOrigin())


def written_on(fixed, path):
    """Save an output on the grid of `fixed`."""
    fixed = open_image(fixed, assume_orientation="LAS")
    grid = fixed.grid
    transform = Transform(affine_field(np.eye(4), grid.shape, grid.affine), grid, grid)
    nib.save(transform.warp_image(fixed), path)
    return nib.load(path)


@pytest.mark.parametrize("name", STORED)
def test_any_storage_reads_the_same_and_its_outputs_lie_where_it_does(tmp_path, name):
    nib.save(STORED[name](), tmp_path / name)
    for source in (tmp_path / name, nib.load(tmp_path / name)):
        image = load_scan(source)
        np.testing.assert_array_equal(image.data, DATA)
        np.testing.assert_allclose(image.grid.affine, AFFINE, atol=1e-4)
    output = written_on(tmp_path / name, tmp_path / "out.nii")
    np.testing.assert_allclose(voxels(output), DATA, atol=0.05)
    np.testing.assert_allclose(output.affine, nib.load(tmp_path / name).affine, rtol=1e-5)
    np.testing.assert_allclose(itk_affine(tmp_path / "out.nii"), AFFINE, atol=1e-4)


@pytest.mark.parametrize(("sform", "qform"), list(itertools.product([0, 1, 2, 4], [0, 1, 2])))
def test_outputs_overlay_the_fixed_image_in_itk_and_in_nibabel(tmp_path, sform, qform):
    image = nib.Nifti1Image(DATA, None)
    image.header.set_qform(from_matvec(np.eye(3), (10, 0, 0)) @ AFFINE, qform)
    image.header.set_sform(AFFINE, sform)
    nib.save(image, tmp_path / "in.nii")
    chosen = nib.load(tmp_path / "in.nii").affine
    np.testing.assert_allclose(written_on(tmp_path / "in.nii", tmp_path / "out.nii").affine, chosen, atol=1e-4)
    expected = itk_affine(tmp_path / "in.nii") if sform or qform else chosen
    np.testing.assert_allclose(itk_affine(tmp_path / "out.nii"), expected, atol=1e-4)

    grid = open_image(tmp_path / "in.nii", assume_orientation="LAS").grid
    assert grid.placed_by == ("sform" if sform else "qform" if qform else "assumed LAS")
    assert ("10.0 mm apart" in "".join(grid.notes)) == bool(sform and qform)


def test_a_sheared_grid_keeps_its_shear_and_gets_no_false_qform(tmp_path):
    affine = AFFINE + from_matvec(np.array([[0, 0.3, 0], [0, 0, 0], [0, 0, 0]])) - np.diag([0, 0, 0, 1])
    nib.save(nib.Nifti1Image(DATA, affine), tmp_path / "in.nii")
    output = written_on(tmp_path / "in.nii", tmp_path / "out.nii")
    np.testing.assert_allclose(output.affine, affine, atol=1e-5)
    assert output.header["qform_code"] == 0
    assert "sheared" in "".join(open_image(tmp_path / "in.nii").grid.notes)


def test_a_nibabel_image_counts_as_it_is_in_memory(tmp_path):
    image = nib.load(save(tmp_path / "in.nii", DATA, np.eye(4)))
    image.set_sform(AFFINE)
    image.get_fdata()[0, 0, 0] = -5
    scan = load_scan(image)
    np.testing.assert_allclose(scan.grid.affine, AFFINE, atol=1e-5)
    assert scan.data[0, 0, 0] == -5


@pytest.mark.parametrize("kind", [nib.AnalyzeImage, nib.Nifti1Pair])
@pytest.mark.parametrize("gzipped", [("img",), ("hdr",), ("hdr", "img")])
def test_either_half_of_a_pair_may_be_gzipped(tmp_path, kind, gzipped):
    nib.save(kind(DATA[..., None], AFFINE), tmp_path / "S01.brain.hdr")
    expected = nib.load(tmp_path / "S01.brain.hdr").affine
    for half in gzipped:
        plain = tmp_path / f"S01.brain.{half}"
        (tmp_path / f"{plain.name}.gz").write_bytes(gzip.compress(plain.read_bytes()))
        plain.unlink()
    halves = sorted(tmp_path.iterdir())
    for path in halves:
        assert image_files(path) == halves
        image = load_scan(path, assume_orientation="LAS")
        np.testing.assert_array_equal(image.data, DATA)
        np.testing.assert_array_equal(image.grid.affine, expected)


AXIS_CODES = [
    "".join(codes) for axes in itertools.permutations(("LR", "PA", "IS")) for codes in itertools.product(*axes)
]
ONE_BASED_AFFINE = AFFINE @ from_matvec(np.eye(3), (-1, -1, -1))


def save_without_orientation(path, data=DATA):
    if path.suffix == ".mgh":
        content = nib.MGHImage(data, AFFINE).to_bytes()
        path.write_bytes(content[:28] + bytes(2) + content[30:])  # goodRASFlag
    else:
        image = (nib.AnalyzeImage if path.suffix == ".img" else nib.Nifti1Image)(data, None)
        image.header.set_zooms((1, 1.5, 2))
        nib.save(image, path)
    return path


@pytest.mark.parametrize("name", ["scan.nii", "scan.img", "scan.mgh"])
def test_a_missing_orientation_is_refused_until_it_is_stated(tmp_path, name):
    path = save_without_orientation(tmp_path / name)
    for source in (path, nib.load(path)):
        with pytest.raises(InputError, match=rf"{name}: has no orientation .*--assume-orientation"):
            open_image(source)
    for codes in AXIS_CODES:
        grid = open_image(path, assume_orientation=codes.lower()).grid
        assert "".join(nib.aff2axcodes(grid.affine)) == codes
        np.testing.assert_allclose(nib.affines.voxel_sizes(grid.affine), nib.load(path).header.get_zooms())
        assert codes in grid.notes[0]


@pytest.mark.parametrize("codes", ["", "LA", "LRS", "LASS", "XYZ"])
def test_invalid_axis_codes_are_refused(codes):
    with pytest.raises(InputError, match="isn't an orientation"):
        open_image((DATA, AFFINE), assume_orientation=codes)


def test_an_assumed_orientation_is_inherited_and_never_overrides_a_header(tmp_path):
    scan = open_image(save_without_orientation(tmp_path / "scan.nii"), assume_orientation="PSR")
    labels_path = save_without_orientation(tmp_path / "labels.nii")
    np.testing.assert_array_equal(load_labels(labels_path, scan).grid.affine, scan.grid.affine)

    oriented = open_image(save(tmp_path / "oriented.nii", DATA, AFFINE), assume_orientation="PSR")
    np.testing.assert_allclose(oriented.grid.affine, AFFINE, atol=1e-5)
    with pytest.raises(InputError, match="has no orientation"):
        load_labels(labels_path, oriented)
    np.testing.assert_allclose(load_labels(labels_path, oriented, assume_orientation="RAS").grid.affine, AFFINE, 1e-5)


def test_labels_in_any_axis_order_are_reoriented_and_a_shifted_grid_is_refused():
    scan = open_image((DATA, AFFINE))
    for codes in AXIS_CODES:
        reordered = nifti(DATA, AFFINE).as_reoriented(nib.orientations.axcodes2ornt(codes))
        labels = load_labels(reordered, scan)
        np.testing.assert_array_equal(labels.data, DATA)
        assert labels.grid.same_voxels_as(scan.grid)
        with pytest.raises(InputError, match="another grid"):
            load_labels((voxels(reordered), reordered.affine @ from_matvec(np.eye(3), (1, 0, 0))), scan)


@pytest.mark.parametrize("options", [{"format": "4"}, {"format": "5"}, {"format": "5", "do_compression": True}])
def test_spm_analyze_takes_its_orientation_from_the_mat_file(tmp_path, options):
    path = save_without_orientation(tmp_path / "spm.img")
    savemat(tmp_path / "spm.mat", {"M": np.eye(4), "mat": ONE_BASED_AFFINE}, **options)
    for source in (path, path.with_suffix(".hdr"), nib.load(path)):
        image = load_scan(source)
        np.testing.assert_array_equal(image.data, DATA)
        np.testing.assert_allclose(image.grid.affine, AFFINE, atol=1e-9)
        assert image.grid.notes == ()

    content, rng = (tmp_path / "spm.mat").read_bytes(), np.random.default_rng(0)
    (tmp_path / "spm.mat").write_bytes(content[:-20])
    with pytest.raises(InputError, match=r"spm\.mat"):
        open_image(path)
    for _ in range(50):
        corrupt = np.frombuffer(content, np.uint8).copy()
        corrupt[rng.integers(0, len(content), 2)] = rng.integers(0, 256, 2)
        corrupt.tofile(tmp_path / "spm.mat")
        try:
            assert open_image(path).grid.shape == DATA.shape
        except InputError as error:
            assert "spm." in str(error)


def test_spm_analyze_is_read_without_scipy(tmp_path):
    nib.save(nib.Spm2AnalyzeImage(DATA, AFFINE), tmp_path / "spm.img")
    code = (
        "import sys; sys.modules['scipy'] = None; from hsganet.runtime.images import load_scan; "
        "print(*load_scan(sys.argv[1]).grid.affine.flat)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "spm.img"], text=True)
    np.testing.assert_allclose(np.float64(output.split()), AFFINE.ravel(), atol=1e-9)


def test_spm99_mat_file_needs_its_handedness_stated(tmp_path):
    path = save_without_orientation(tmp_path / "spm.img")
    savemat(tmp_path / "spm.mat", {"M": ONE_BASED_AFFINE}, format="4")
    with pytest.raises(InputError, match="LAS or RAS"):
        open_image(path)
    np.testing.assert_allclose(open_image(path, assume_orientation="RAS").grid.affine, AFFINE, atol=1e-9)
    np.testing.assert_allclose(open_image(path, assume_orientation="LAS").grid.affine, nib.load(path).affine, atol=1e-9)


@pytest.mark.parametrize("name", ["a.mnc", "a.mnc.gz", "a.PAR", "a.rec", "a+orig.HEAD", "a+orig.BRIK.gz"])
def test_an_undocumented_format_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"CDF\x01" + bytes(400))
    with pytest.raises(InputError, match=r"(MINC|PAR/REC|AFNI).*convert it to NIfTI"):
        open_image(tmp_path / name)


def test_a_minc_series_loaded_by_nibabel_is_refused():
    with pytest.raises(InputError, match=r"Minc1Image.*convert it to NIfTI"):
        open_image(nib.Minc1Image(np.stack([DATA] * 2), AFFINE))
