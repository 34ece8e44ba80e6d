"""The bundled model at full size, on a validation pair as it is and as people's scans differ from it."""

import subprocess
import sys
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from grids import centred, motion, world
from nibabel.affines import apply_affine
from runtime_helpers import SCRIPTS, dice, nifti, save, voxels
from scipy.ndimage import affine_transform, uniform_filter

from hsganet import kernels
from hsganet.runtime import Registrar, Transform
from hsganet.runtime.tables import read_table

pytestmark = pytest.mark.slow

CAPPED = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9,) * 2)
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.fixture(scope="module")
def pair(data):
    folder = data / "miccai2012"
    merged = np.zeros(256, np.uint8)
    for row in read_table(folder / "structures28.csv", ["label", "merged"]):
        merged[int(row["label"])] = int(row["merged"])
    images = {}
    for role, subject in (("moving", 1009), ("fixed", 1015)):
        scan = nib.load(folder / f"{subject}_SS.nii.gz")
        images[role] = voxels(scan), scan.affine
        images[f"{role}_labels"] = merged[voxels(folder / f"{subject}_glm.nii.gz")], scan.affine
    return SimpleNamespace(**images)


@pytest.fixture(scope="module")
def bundled():
    return Registrar()


@pytest.fixture(scope="module")
def plain(bundled, pair):
    return bundled.register(pair.moving, pair.fixed)


def score(transform, labels, pair):
    return dice(voxels(transform.warp_labels(labels)), pair.fixed_labels[0])


def rescanned(image, shape, zooms, degrees=0):
    """The image on another grid about the same centre, averaged over the new voxels."""
    data, affine = image
    grid = centred(shape, zooms, degrees, apply_affine(affine, np.subtract(data.shape, 1) / 2))
    smooth = (
        uniform_filter(data.astype(np.float32), np.ceil(zooms).astype(int) // 2 * 2 + 1) if max(zooms) > 1 else data
    )
    return affine_transform(smooth, np.linalg.inv(affine) @ grid, output_shape=shape, order=1).astype(np.int16), grid


def capped_run(folder, moving, fixed, *options):
    """The transform and the peak memory of hsg-run under an 8 GB cap."""
    folder.mkdir(exist_ok=True)
    paths = save(folder / "moving.nii", *moving), save(folder / "fixed.nii", *fixed)
    line = SCRIPTS / "hsg-run", *paths, "-o", folder / "out", "--threads", "2", *options
    # A small go-between measures it, since a child of this process starts out charged with this one's memory.
    run = subprocess.run([sys.executable, "-c", CAPPED, *line], stdout=subprocess.PIPE, check=True)
    return Transform.load(folder / "out"), int(run.stdout.split()[-1]) * 1024


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda image, _: nifti(*image).as_reoriented(np.array([[2, -1], [0, -1], [1, 1]])), id="order"),
        pytest.param(lambda image, scan: (image[0] * 1000.0 - 5000, image[1]) if scan else image, id="intensity"),
        pytest.param(lambda image, _: (image[0], motion(40, shift=(0, 300, 0)) @ image[1]), id="far and turned"),
    ],
)
def test_dice_doesnt_depend_on_storage_scale_or_start(bundled, plain, pair, change):
    result = bundled.register(change(pair.moving, True), pair.fixed)
    assert result.passed
    ours, expected = score(result, change(pair.moving_labels, False), pair), score(plain, pair.moving_labels, pair)
    assert ours == pytest.approx(expected, abs=0.005)


def test_the_inverse_undoes_the_transform_in_the_brain_from_either_side(tmp_path, plain, pair):
    plain.inverse().save_field(tmp_path / "inverse.nii")
    inverse = Transform.load_field(tmp_path / "inverse.nii", pair.fixed, pair.moving)
    for (intensities, affine), first, second in ((pair.fixed, plain, inverse), (pair.moving, inverse, plain)):
        points = world(intensities.shape, affine)[intensities > 0]
        round_trip = kernels.map_points(second.field, kernels.map_points(first.field, points))
        assert np.linalg.norm(round_trip - points, axis=1).mean() < 0.2


@pytest.mark.parametrize(
    ("shape", "zooms", "degrees", "loss"),
    [
        ((256, 256, 32), (0.9, 0.9, 6), 12, 0.08),
        ((70, 80, 70), (3, 3, 3), 0, 0.08),
        ((330, 400, 330), (0.5,) * 3, 0, 0.01),
    ],
    ids=["6 mm oblique slices", "3 mm", "0.5 mm"],
)
def test_other_voxels_register_like_any_other(bundled, plain, pair, shape, zooms, degrees, loss):
    result = bundled.register(rescanned(pair.moving, shape, zooms, degrees), pair.fixed)
    assert result.passed
    assert score(result, pair.moving_labels, pair) > score(plain, pair.moving_labels, pair) - loss


def test_a_half_millimetre_template_fits_in_8_gb_and_memory_grows_no_faster_than_voxels(tmp_path, pair):
    small, small_peak = capped_run(tmp_path / "small", pair.moving, pair.fixed)
    assert small_peak < 1.5e9
    template = rescanned(pair.fixed, (394, 466, 378), (0.5, 0.5, 0.5))
    large, large_peak = capped_run(tmp_path / "large", pair.moving, template, "--inverse", "--jacobian", "--qc")
    assert large_peak / small_peak < template[0].size / pair.fixed[0].size
    points = world(pair.fixed[0].shape, pair.fixed[1])[pair.fixed[0] > 0][::50]
    assert (
        np.linalg.norm(large.inverse().warp_points(points) - small.inverse().warp_points(points), axis=1).mean() < 0.5
    )


def test_a_small_head_is_registered_to_the_stripped_mni152_template_by_its_brain(bundled, data):
    """The template's brain has as much foreground as this head, so their volumes don't show that one has a skull."""
    directory = data / "freesurfer"
    result = bundled.register(directory / "mne_ecog_T1_head.mgz", directory / "mni152_T1_brain.mgz")
    found = voxels(result.warp_labels(directory / "mne_ecog_labels.mgz")) > 0
    expected = voxels(directory / "mni152_labels.mgz") > 0
    assert result.passed, result.causes
    assert found.sum() / expected.sum() == pytest.approx(1, abs=0.1)
