import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from grids import centred, motion, world
from kernel_cases import apart, brain, storage_orders
from nibabel import aff2axcodes
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage

from hsganet import kernels
from hsganet.kernels import Volume

GRID = (32, 48, 48)
POSE = motion(12, (5, -7, 3), (1.06, 0.95, 1.02))


@pytest.fixture(scope="module")
def moving():
    shape = (72, 68, 46)
    return brain(shape, centred(shape, (2.5, 3, 3.5), 20), POSE)


@pytest.fixture(scope="module")
def fixed():
    return kernels.analyse(brain())


@pytest.fixture(scope="module")
def prepared(moving, fixed):
    return kernels.prepare(moving, fixed, GRID, threads=1)


def with_header(volume, change):
    return Volume(volume.data, change @ volume.affine)


def test_a_known_affine_is_recovered(prepared):
    assert apart(prepared.affine, POSE) < 0.3
    assert not prepared.retried
    assert np.abs(prepared.moving - prepared.fixed).mean() < 0.02


def test_swapping_the_scans_gives_the_inverse(moving, fixed, prepared):
    assert apart(kernels.prepare(fixed, moving, GRID).affine @ prepared.affine, np.eye(4)) < 0.1


def test_every_storage_order_gives_the_same_result(moving, fixed, prepared):
    for a, b in zip(storage_orders(moving), reversed(list(storage_orders(fixed.volume))), strict=True):
        other = kernels.prepare(a, b, GRID, threads=1)
        assert apart(other.affine, prepared.affine) < 1e-4
        np.testing.assert_allclose(other.grid_to_world, prepared.grid_to_world, atol=1e-3)
        np.testing.assert_allclose(other.moving, prepared.moving, atol=1e-5)


def test_the_memory_layout_changes_no_bit(moving, fixed, prepared):
    spaced = np.repeat(moving.data, 2, axis=0)[::2]
    for data in (np.asfortranarray(moving.data), spaced):
        other = kernels.prepare(Volume(data, moving.affine), fixed, GRID)
        np.testing.assert_array_equal(other.affine, prepared.affine)
        np.testing.assert_array_equal(other.moving, prepared.moving)


def test_threads_and_instruction_sets_give_the_same_bits(moving, fixed, monkeypatch):
    displacement = np.random.default_rng(0).normal(0, 0.2, (3, *GRID)).astype(np.float32)

    def run(threads):
        prepared = kernels.prepare(moving, fixed, GRID, threads=threads)
        result = kernels.finish(prepared, displacement, threads=threads)
        warped = kernels.resample(moving, result.field, threads=threads)
        return prepared.moving.tobytes(), result.field.data.tobytes(), warped.tobytes(), result.quality

    expected = run(1)
    with ThreadPoolExecutor(3) as pool:
        assert all(result == expected for result in pool.map(run, (1, 2, 7)))
    monkeypatch.setenv("HSG_ISA", "portable")
    assert run(2) == expected


def blob(data):
    data[30:34, 30:34, 20:23] = 50 * data.max()
    return data


def holes(data):
    data.flat[np.random.default_rng(0).choice(data.size, 60)] = [np.nan, np.inf, -np.inf] * 20
    return data


@pytest.mark.parametrize(
    ("change", "tolerance"),
    [
        pytest.param(lambda d: d * 1000, 1e-3, id="scaled up"),
        pytest.param(lambda d: d * 1e-9, 1e-3, id="scaled down"),
        pytest.param(lambda d: d - 5000, 1e-3, id="below zero"),
        pytest.param(lambda d: d + 300, 1e-3, id="offset"),
        pytest.param(lambda d: -d, 1e-3, id="negated"),
        pytest.param(lambda d: d.round().astype(">i2"), 1e-3, id="big-endian integers"),
        pytest.param(blob, 2e-3, id="bright blob"),
        pytest.param(holes, 2e-3, id="NaNs"),
        pytest.param(lambda d: np.where(d > 0, d, np.nan), 3e-3, id="NaN background"),
        pytest.param(lambda d: np.where(d > 0, (d - d[d > 0].mean()) / 200, 0), 3e-3, id="z-scored"),
    ],
)
def test_the_intensities_scale_offset_and_outliers_do_not_matter(moving, fixed, prepared, change, tolerance):
    other = kernels.prepare(Volume(change(moving.data.copy()), moving.affine), fixed, GRID)
    assert apart(other.affine, prepared.affine) < 0.1
    assert np.abs(other.moving - prepared.moving).mean() < tolerance
    assert (other.moving.min(), other.moving.max() <= 1) == (0, True)


def test_the_window_runs_from_the_background_to_the_99th_percentile():
    data = np.full((40, 40, 40), 20.0)
    data[8:32, 8:32, 8:32] = np.random.default_rng(0).uniform(500, 900, (24, 24, 24))
    scan = kernels.analyse(Volume(data, centred(data.shape, 5)))
    assert scan.window == pytest.approx((20, np.percentile(data[data > 20], 99)), rel=1e-3)
    assert scan.foreground_ml == pytest.approx(24**3 * 0.125)


@pytest.mark.parametrize("seed", range(6))
def test_a_start_300_mm_and_40_degrees_away(moving, fixed, seed):
    axis, direction = np.random.default_rng(seed).normal(size=(2, 3))
    change = motion(40, 300 * direction / np.linalg.norm(direction), axis=axis)
    assert apart(kernels.prepare(with_header(moving, change), fixed, GRID).affine, change @ POSE) < 0.3


@pytest.mark.parametrize(("degrees", "axis"), [(90, (1, 0, 0)), (180, (0, 0, 1)), (120, (1, 1, 1)), (150, (3, -1, 2))])
def test_a_large_rotation_is_recovered_but_passes_only_if_allowed(moving, fixed, degrees, axis):
    change = motion(degrees, axis=axis)
    by_default = kernels.finish(kernels.prepare(with_header(moving, change), fixed, GRID), None)
    assert [cause.name for cause in by_default.causes] == ["wrong_orientation"]
    prepared = kernels.prepare(with_header(moving, change), fixed, GRID, allow_reorientation=True)
    result = kernels.finish(prepared, None)
    assert apart(prepared.affine, change @ POSE) < 0.3
    assert result.passed and [note.name for note in result.notes] == ["retried_rotation"]


def test_a_mirror_image_is_never_matched_by_mirroring(moving, fixed):
    prepared = kernels.prepare(with_header(moving, motion(scale=(1, -1, 1))), fixed, GRID, allow_reorientation=True)
    assert np.linalg.det(prepared.affine) > 0
    assert not kernels.finish(prepared, None).passed


def test_an_initial_affine_is_refined_or_kept(moving, fixed):
    change = motion(170, (40, 0, 0))
    rough = change @ motion(5, (3, 0, 0)) @ POSE
    refined = kernels.prepare(with_header(moving, change), fixed, GRID, init=rough)
    assert apart(refined.affine, change @ POSE) < 0.3 and not refined.retried
    np.testing.assert_array_equal(kernels.prepare(moving, fixed, GRID, init=rough, search=False).affine, rough)
    np.testing.assert_array_equal(kernels.prepare(moving, fixed, GRID, search=False).affine, np.eye(4))


@pytest.mark.parametrize("swap", [False, True])
def test_a_mask_keeps_a_region_out_of_the_affine_and_the_verdict(fixed, swap):
    # Most of this brain has moved, so only the mask can make the search follow the rest.
    still, shifted = brain(), brain(pose=motion(shift=(0, 7, 0)))
    lesion = world(still.data.shape, still.affine)[..., 0] > -12
    image = Volume(np.where(lesion, shifted.data, still.data), still.affine)
    mask = Volume(~lesion[::2, ::2, ::2], still.affine @ motion(scale=(2, 2, 2)))
    scans = [[kernels.analyse(image, m), fixed][:: -1 if swap else 1] for m in (mask, None)]
    masked, unmasked = (kernels.prepare(*pair, GRID) for pair in scans)
    assert apart(masked.affine, np.eye(4)) < 0.5 < 3 < apart(unmasked.affine, np.eye(4))
    assert kernels.finish(masked, None).quality.similarity_after > 0.95


def test_a_mask_lies_in_its_place_on_small_anatomy_in_a_wide_field_of_view():
    shape = (128, 128, 128)
    affine = centred(shape, 1.2)
    still, shifted = (brain(shape, affine, motion(shift=(0, y, 0), scale=(0.3,) * 3)).data for y in (0, 3))
    lesion = world(shape, affine)[..., 0] > -4
    images = [still, np.where(lesion, shifted, still)]
    for image in images:  # two specks keep the field of view from being cropped
        image[:2, :2, :2] = image[-4:, -4:, -4:] = image.max() / 20
    scans = kernels.analyse(Volume(images[1], affine), Volume(~lesion, affine)), Volume(images[0], affine)
    prepared = kernels.prepare(*scans, GRID, search=False)
    assert kernels.finish(prepared, None).quality.similarity_after > 0.97


def test_the_grid_is_lia_at_1_mm_around_a_brain_and_holds_its_voxels():
    small = brain()
    scan = Volume(ndimage.zoom(small.data, 3, order=1), motion(shift=(30, -200, 9)) @ centred((168, 198, 162), 1))
    analysed = kernels.analyse(scan)
    prepared = kernels.prepare(analysed, analysed, (160, 192, 224))
    grid = prepared.grid_to_world
    assert aff2axcodes(grid) == ("L", "I", "A") and np.linalg.det(grid) == pytest.approx(-1)
    np.testing.assert_allclose(apply_affine(grid, (79.5, 95.5, 111.5)), (30, -200, 9), atol=2)
    expected = ndimage.affine_transform(scan.data, np.linalg.inv(scan.affine) @ grid, 0, (160, 192, 224), order=0)
    np.testing.assert_allclose(prepared.fixed, np.minimum(expected / analysed.window[1], 1), atol=1e-5)


@pytest.mark.parametrize(("radii", "longest"), [((50, 84, 56), 2), ((80, 60, 40), 0), ((60, 78, 64), 1)])
def test_a_fitted_grid_is_as_fine_as_holds_the_anatomy_with_voxels_near_to_cubes(radii, longest):
    shape, grid = (90, 90, 90), np.array((160, 160, 208))
    scan = Volume(np.all(np.abs(world(shape, centred(shape, 2))) < radii, -1).astype(np.uint8), centred(shape, 2))
    found = kernels.prepare(scan, scan, grid, fitted=True, search=False).grid_to_world
    needed = (2 * np.array(radii)[[0, 2, 1]] + 12) / (grid - 2)
    assert aff2axcodes(found) == ("L", "I", "A") and needed.argmax() == longest
    np.testing.assert_allclose(voxel_sizes(found), np.maximum(needed, 0.9 * needed.max()), rtol=0.03)
    np.testing.assert_allclose(apply_affine(found, (grid - 1) / 2), 0, atol=1)


def test_a_small_grid_holds_the_whole_brain(prepared):
    assert prepared.fixed.max() > 0.8
    assert all(np.take(prepared.fixed, (0, -1), axis).max() < 0.25 for axis in range(3))


def test_a_neck_and_shoulders_cost_no_resolution():
    shape = (120, 70, 150)
    scan = brain(shape, centred(shape, 3), motion(shift=(0, 0, 140)))
    x, y, z = np.moveaxis(world(shape, scan.affine), -1, 0)
    scan.data[((np.hypot(x, y) < 45) & (z < 90)) | ((np.abs(y) < 50) & (z < -150))] = 500
    grid = kernels.prepare(scan, scan, (80, 96, 112)).grid_to_world
    assert np.linalg.norm(grid[:3, 0]) < 2.05
    assert 200 < grid[2, 3] < 210


def test_fine_stripes_do_not_alias_on_a_coarse_grid():
    data = np.zeros((140, 140, 140), np.uint8)
    data[10:130:2, 10:130, 10:130] = 200
    scan = Volume(data, np.eye(4))
    np.testing.assert_allclose(kernels.prepare(scan, scan, (32, 32, 32)).fixed[8:24, 8:24, 8:24], 0.5, atol=0.01)


def test_anatomy_that_one_scan_lacks_is_kept_from_the_network(fixed):
    whole = fixed.volume
    prepared = kernels.prepare(Volume(whole.data[:, :, :32], whole.affine), fixed, GRID)
    assert apart(prepared.affine, np.eye(4)) < 1
    assert prepared.fixed.sum() == pytest.approx(prepared.moving.sum(), rel=0.02)
    assert [cause.name for cause in kernels.finish(prepared, None).causes] == ["too_little_overlap"]


def test_the_default_thread_count_follows_the_affinity():
    allowed = os.sched_getaffinity(0)
    assert 1 <= kernels.default_threads() <= len(allowed)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert kernels.default_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)
