"""Other tools apply our files, and we read theirs."""

import gzip
import itertools
import subprocess
import tempfile

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import surfa
from fsl.data.image import Image as FslImage
from fsl.transform import fnirt, nonlinear
from grids import centred, motion, world
from nibabel.affines import apply_affine
from runtime_helpers import known_transform, save, shifted, turned_and_bumped, voxels
from scipy.ndimage import map_coordinates

from benchmarks.ants_peer import run_ants
from hsganet.runtime import InputError, Transform
from hsganet.runtime.formats import FORMATS, itk, nifti
from hsganet.runtime.images import open_image

LPS = np.array([-1, -1, 1])
# Voxel size and tilt.
GRIDS = {"RAS": ((1.5, 1.5, 1.5), 0), "LAS": ((-1.3, 1.6, 1.4), 0), "oblique": ((1, 1.5, 2), 20)}


@pytest.fixture(autouse=True)
def old_numpy_name(monkeypatch):
    """surfa 0.6.3 calls frombuffer by a name that numpy 2.3 took away."""
    monkeypatch.setattr(np, "fromstring", np.frombuffer)


def by_simpleitk(field, moving, fixed):
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(field, sitk.sitkVectorFloat64))
    warped = sitk.Resample(sitk.ReadImage(moving, sitk.sitkFloat32), sitk.ReadImage(fixed), transform, sitk.sitkLinear)
    return sitk.GetArrayFromImage(warped).T


def by_ants(field, moving, fixed):
    with tempfile.NamedTemporaryFile(suffix=".nii") as warped:
        run_ants("apply", moving, fixed, field, warped.name)
        return nib.load(warped.name, mmap=False).get_fdata()


def by_fslpy(field, moving, fixed):
    moving, fixed = (FslImage(nib.load(path).get_fdata(), header=nib.load(path).header) for path in (moving, fixed))
    warp = fnirt.fromFnirt(fnirt.readFnirt(str(field), moving, fixed, defType="relative"), "world", "world")
    return nonlinear.applyDeformation(moving, warp, order=1, mode="constant")


def by_surfa(field, moving, fixed):
    return surfa.load_volume(str(moving)).astype(np.float32).transform(surfa.load_warp(str(field))).data


def by_scipy(field, moving, fixed):
    coordinates = np.indices(nib.load(fixed).shape) + np.moveaxis(voxels(field), -1, 0)
    return map_coordinates(nib.load(moving).get_fdata(), coordinates, order=1)


TOOLS = [("itk", by_simpleitk), ("itk", by_ants), ("fsl", by_fslpy), ("freesurfer", by_surfa), ("learn2reg", by_scipy)]


@pytest.fixture(params=TOOLS, ids=lambda reader: reader[1].__name__)
def reader(request):
    if request.param[1] is by_ants:
        request.getfixturevalue("ants_python")
    return request.param


def blob(points):
    """Textured, and zero at the grids' borders, which each tool treats in its own way."""
    fade = np.clip(1 - (points**2).sum(-1) / 18**2, 0, None) ** 2
    return (fade * (2 + np.sin(points @ (0.3, 0.2, -0.1)) + np.cos(points @ (-0.1, 0.25, 0.3)))).astype(np.float32)


def image_on(kind, extent, centre, scale=1.0):
    zooms, degrees = np.multiply(GRIDS[kind][0], scale), GRIDS[kind][1] * scale
    shape = tuple(int(side) for side in np.divide(extent, np.abs(zooms)))
    affine = centred(shape, zooms, degrees, centre)
    return blob(world(shape, affine)), affine


def error(theirs, ours):
    return np.abs(theirs - ours).max() / ours.max()


def suffixed(name, format):
    return f"{name}.nii.gz" if format == "itk" else f"{name}_{format}.nii.gz"


@pytest.mark.parametrize(("moving_kind", "fixed_kind"), list(itertools.product(GRIDS, GRIDS)))
@pytest.mark.parametrize("mapping", [shifted, turned_and_bumped])
def test_each_tool_reproduces_our_warp_in_both_directions(tmp_path, reader, moving_kind, fixed_kind, mapping):
    format, tool = reader
    moving, fixed = image_on(moving_kind, (54, 50, 58), (1, 2, -1), 0.9), image_on(fixed_kind, (58, 62, 56), (-2, 1, 0))
    paths = save(tmp_path / "moving.nii", *moving), save(tmp_path / "fixed.nii", *fixed)
    forward = known_transform(mapping, moving, fixed)
    assert error(blob(mapping(world(fixed[0].shape, fixed[1]))), voxels(forward.warp_image(moving))) < 0.05

    for transform, (source, target) in ((forward, paths), (forward.inverse(), paths[::-1])):
        ours = voxels(transform.warp_image(source))
        transform.save_field(tmp_path / "field.nii.gz", format)
        assert error(tool(tmp_path / "field.nii.gz", source, target), ours) < 0.005


def test_each_tool_reproduces_hsg_runs_warped_image(result_folder, scans, reader):
    format, tool = reader
    theirs = tool(result_folder / suffixed("composite_warp", format), scans.moving, scans.fixed)
    assert error(theirs, voxels(result_folder / "warped.nii.gz")) < 0.005
    theirs = tool(result_folder / suffixed("inverse_composite_warp", format), scans.fixed, scans.moving)
    assert error(theirs, voxels(Transform.load(result_folder).inverse().warp_image(scans.fixed))) < 0.005


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", ["field.nii", "field.nii.gz"])
def test_a_saved_field_reads_back(tmp_path, format, name):
    moving, fixed = image_on("LAS", (30, 34, 28), (40, 2, -1)), image_on("oblique", (33, 31, 29), (-2, 1, 0))
    transform = known_transform(turned_and_bumped, moving, fixed)
    transform.save_field(tmp_path / name, format)
    loaded = Transform.load_field(tmp_path / name, moving, fixed, format)
    np.testing.assert_allclose(loaded.field.data, transform.field.data, atol=1e-4)


def test_surfa_reads_both_geometries_even_with_shear(tmp_path):
    moving, fixed = image_on("oblique", (30, 34, 28), (40, 2, -1)), image_on("LAS", (33, 31, 29), (-2, 1, 0))
    moving[1][0, 1] += 0.2
    known_transform(shifted, moving, fixed).save_field(tmp_path / "field.nii.gz", "freesurfer")
    warp = surfa.load_warp(str(tmp_path / "field.nii.gz"))
    np.testing.assert_allclose(warp.source.vox2world.matrix, moving[1], atol=1e-4)
    np.testing.assert_allclose(warp.target.vox2world.matrix, fixed[1], atol=1e-4)


def test_we_read_the_fields_that_simpleitk_and_surfa_write(tmp_path):
    image = image_on("oblique", (30, 34, 28), (4, 2, -1))
    path = save(tmp_path / "image.nii", *image)
    theirs = sitk.TransformToDisplacementFieldFilter()
    theirs.SetReferenceImage(sitk.ReadImage(path))
    sitk.WriteImage(theirs.Execute(sitk.TranslationTransform(3, (3, -5, 7))), tmp_path / "itk.nii.gz")
    field = Transform.load_field(tmp_path / "itk.nii.gz", path, path).field.data
    np.testing.assert_allclose(field, np.broadcast_to(LPS * (3, -5, 7), field.shape))

    volume = surfa.load_volume(str(path))
    surfa.Warp(np.ones((*volume.shape, 3), np.float32), volume, volume).save(str(tmp_path / "surfa.nii.gz"))
    for format in ("freesurfer", "itk"):  # ITK reads that intent as RAS too.
        field = Transform.load_field(tmp_path / "surfa.nii.gz", path, path, format).field.data
        np.testing.assert_allclose(field, np.broadcast_to(image[1][:3, :3].sum(1), field.shape), atol=1e-4)


def test_a_file_that_isnt_that_field_is_refused(tmp_path):
    image, other = image_on("RAS", (30, 34, 28), (0, 0, 0)), image_on("RAS", (30, 34, 28), (1, 0, 0))
    known_transform(shifted, image, image).save_field(tmp_path / "fsl.nii", "fsl")
    with pytest.raises(InputError, match=r"plain\.nii: isn't a field"):
        Transform.load_field(save(tmp_path / "plain.nii", *image), image, image)
    with pytest.raises(InputError, match="isn't a field in itk format"):
        Transform.load_field(tmp_path / "fsl.nii", image, image)
    with pytest.raises(InputError, match="another grid"):
        Transform.load_field(tmp_path / "fsl.nii", image, other, "fsl")


@pytest.mark.parametrize("kind", GRIDS)
def test_an_absolute_fsl_field_is_refused(tmp_path, kind):
    image = image_on(kind, (30, 34, 28), (0, 0, 0))
    known_transform(turned_and_bumped, image, image).save_field(tmp_path / "relative.nii", "fsl")
    reference = FslImage(str(save(tmp_path / "image.nii", *image)))
    relative = fnirt.readFnirt(str(tmp_path / "relative.nii"), reference, reference, defType="relative")
    save(tmp_path / "absolute.nii", nonlinear.convertDeformationType(relative, "absolute"), image[1])
    with pytest.raises(InputError, match="holds absolute coordinates"):
        Transform.load_field(tmp_path / "absolute.nii", image, image, "fsl")


def test_an_ants_field_without_its_affine_is_refused(tmp_path):
    image = image_on("RAS", (30, 34, 28), (0, 0, 0))
    known_transform(shifted, image, image).save_field(tmp_path / "out1Warp.nii.gz")
    itk.write_affine(tmp_path / "out0GenericAffine.mat", motion(10))
    with pytest.raises(InputError, match=r"compose it with out0GenericAffine\.mat"):
        Transform.load_field(tmp_path / "out1Warp.nii.gz", image, image)


def in_ants(python, code, folder):
    return subprocess.check_output([python, "-c", f"import ants; {code}"], cwd=folder, text=True)


@pytest.fixture
def our_affine(tmp_path):
    """Writes affine.mat, and gives an LPS point and where it should go."""
    affine, point = motion(15, shift=(3, -5, 7)) @ np.diag([1.1, 0.9, 1, 1]), np.array([10.0, -20, 30])
    itk.write_affine(tmp_path / "affine.mat", affine)
    return LPS * point, LPS * apply_affine(affine, point)


def test_itk_reads_our_affine(tmp_path, our_affine):
    point, expected = our_affine
    np.testing.assert_allclose(sitk.ReadTransform(tmp_path / "affine.mat").TransformPoint(point), expected)


def test_ants_reads_our_affine(tmp_path, our_affine, ants_python):
    point, expected = our_affine
    code = f"print(*ants.read_transform('affine.mat').apply_to_point({point.tolist()}))"
    np.testing.assert_allclose(np.float64(in_ants(ants_python, code, tmp_path).split()), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["double.mat", "float.mat", "text.txt", "windows.tfm"])
def test_we_read_their_affines_about_a_centre(request, tmp_path, name):
    matrix, path, point = motion(25)[:3, :3] * (1.1, 0.9, 1), tmp_path / name, np.array([10.0, -20, 30])
    theirs = sitk.AffineTransform(matrix.ravel(), (3, -5, 7), (11, 22, -33))
    sitk.WriteTransform(theirs, path)
    if name == "float.mat":
        code = "ants.write_transform(ants.read_transform('float.mat', precision='float'), 'float.mat')"
        in_ants(request.getfixturevalue("ants_python"), code, tmp_path)
    if name == "windows.tfm":
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    ours = apply_affine(itk.read_affine(path), point)
    np.testing.assert_allclose(LPS * ours, theirs.TransformPoint(LPS * point), atol=1e-4)


def test_what_isnt_one_itk_affine_is_refused(tmp_path):
    np.savetxt(tmp_path / "flirt.mat", np.eye(4))
    sitk.WriteTransform(sitk.Euler3DTransform(), tmp_path / "euler.txt")
    sitk.WriteTransform(sitk.AffineTransform(2), tmp_path / "flat.mat")
    sitk.WriteTransform(sitk.CompositeTransform([sitk.AffineTransform(3)] * 2), tmp_path / "two.txt")
    itk.write_affine(tmp_path / "cut.mat", np.eye(4))
    (tmp_path / "cut.mat").write_bytes((tmp_path / "cut.mat").read_bytes()[:-9])
    (tmp_path / "empty.mat").touch()
    for path in [*tmp_path.iterdir(), tmp_path / "missing.mat"]:
        with pytest.raises(InputError, match=path.name):
            itk.read_affine(path)


@pytest.mark.parametrize("order", "CF")
def test_threaded_gzip_is_one_member_and_the_same_on_any_threads(tmp_path, order):
    data = np.asarray(np.random.default_rng(0).integers(0, 9, (70, 90, 200), np.int16), order=order)
    header = nifti.make_header(open_image((data, np.eye(4))).grid, data.dtype)
    for name, threads in (("one.nii.gz", 1), ("three.nii.gz", 3), ("plain.nii", 1)):
        nifti.write_volumes(tmp_path / name, header, [data], threads)
    packed = (tmp_path / "three.nii.gz").read_bytes()
    assert packed == (tmp_path / "one.nii.gz").read_bytes()
    assert gzip.zlib.decompress(packed, wbits=31) == (tmp_path / "plain.nii").read_bytes()
    np.testing.assert_array_equal(voxels(tmp_path / "three.nii.gz"), data)


def test_reading_a_field_in_memory_leaves_it_as_it_was():
    scan = np.zeros((4, 5, 6)), np.eye(4)
    stored = nib.Nifti1Image(np.ones((4, 5, 6, 1, 3), np.float32, order="F"), np.eye(4))
    assert (Transform.load_field(stored, scan, scan).field.data == (-1, -1, 1)).all()
    assert (stored.dataobj == 1).all()
