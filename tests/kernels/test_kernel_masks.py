"""Masks in the deformable stage, on synthetic scans and closed-form displacements."""

import numpy as np
import pytest
from grids import motion, world
from kernel_cases import brain
from scipy import ndimage

from hsganet import kernels
from hsganet.kernels import KernelError, Volume
from hsganet.runtime.images import load_volume

GRID = (48, 48, 64)
LESION_CENTRE, LESION_RADIUS = (20, 10, 5), 22


@pytest.fixture(scope="module")
def healthy():
    return brain()


def get_distance(points, centre=LESION_CENTRE):
    return np.linalg.norm(points - centre, axis=-1)


def make_ball(like, radius=LESION_RADIUS, centre=LESION_CENTRE):
    return Volume(get_distance(world(like.data.shape, like.affine), centre) < radius, like.affine)


def analyse_with_lesion(image, intensity):
    lesion = make_ball(image)
    return kernels.analyse(Volume(np.where(lesion.data, intensity, image.data), image.affine), lesion_mask=lesion)


def prepare_pair(masked, other, side):
    return kernels.prepare(*((masked, other) if side == "moving" else (other, masked)), GRID, search=False)


@pytest.mark.parametrize("side", ["moving", "fixed"])
@pytest.mark.parametrize("intensity", [0, 500, 2500])
def test_the_network_sees_the_other_scan_in_place_of_a_lesion(healthy, side, intensity):
    prepared = prepare_pair(analyse_with_lesion(healthy, intensity), healthy, side)
    inside = get_distance(world(GRID, prepared.grid_to_world)) < LESION_RADIUS
    assert prepared.moving[inside].std() > 0.1
    np.testing.assert_allclose(prepared.moving, prepared.fixed, atol=0.12)
    np.testing.assert_allclose(prepared.moving[inside], prepared.fixed[inside], atol=0.02)


def test_a_bright_lesion_does_not_change_the_window(healthy):
    assert analyse_with_lesion(healthy, 2500).window == pytest.approx(kernels.analyse(healthy).window, rel=0.01)


def test_a_lesion_mask_is_the_complement_of_a_mask_and_both_combine(healthy):
    other = brain(seed=1)
    first, second = make_ball(healthy), make_ball(healthy, 15, (-30, -20, 0))
    union = Volume(first.data | second.data, healthy.affine)
    expected, *results = (
        prepare_pair(kernels.analyse(healthy, mask, lesion_mask=lesion_mask), other, "moving").moving
        for mask, lesion_mask in (
            (Volume(~union.data, healthy.affine), None),
            (None, union),
            (Volume(~first.data, healthy.affine), second),
        )
    )
    for result in results:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("side", ["moving", "fixed"])
@pytest.mark.parametrize(("seed", "step"), [(0, 1), (1, 2), (2, 2)])
def test_a_linear_displacement_continues_through_a_mask(healthy, side, seed, step):
    """A linear field is harmonic, so inpainting must restore it whatever the network predicted inside the mask."""
    rng = np.random.default_rng(seed)
    prepared = prepare_pair(analyse_with_lesion(healthy, 0), healthy, side)
    shape = tuple(size // step for size in GRID)
    points = world(shape, prepared.grid_to_world @ motion(scale=(step,) * 3, shift=((step - 1) / 2,) * 3))
    linear = (points - LESION_CENTRE) @ rng.uniform(-0.03, 0.03, (3, 3))
    noise = rng.uniform(-1, 1, linear.shape) * (get_distance(points) < LESION_RADIUS - 8)[..., None]
    field = kernels.finish(prepared, np.moveaxis(linear + noise, -1, 0)).field
    probes = rng.uniform(-15, 15, (500, 3)) + LESION_CENTRE
    unmasked = kernels.prepare(healthy, healthy, GRID, search=False)
    unmasked.alignment.grid_to_world = prepared.alignment.grid_to_world
    expected = kernels.finish(unmasked, np.moveaxis(linear, -1, 0)).field
    assert get_distance(kernels.map_points(field, probes), kernels.map_points(expected, probes)).max() < 0.05


@pytest.mark.parametrize(("side", "sign"), [("moving", -1), ("fixed", 1)])
def test_the_second_pass_sees_a_fill_that_the_first_pass_aligned(healthy, side, sign):
    prepared = prepare_pair(analyse_with_lesion(healthy, 0), healthy, side)
    shift, inputs = np.array([2, -1, 3]), []

    def predict(pair):
        inputs.append(getattr(pair, side).copy())
        return np.broadcast_to(shift.reshape(3, 1, 1, 1), (3, *GRID))

    kernels.predict_displacement(prepared, predict)
    first, second = inputs
    distance = get_distance(world(GRID, prepared.grid_to_world))
    expected = ndimage.shift(prepared.fixed if side == "moving" else prepared.moving, -sign * shift, order=0)
    inside, outside = distance < LESION_RADIUS - 2, distance > LESION_RADIUS + 6
    np.testing.assert_allclose(second[inside], expected[inside], atol=0.02)
    np.testing.assert_array_equal(second[outside], first[outside])


def test_an_unmasked_pair_takes_one_pass(healthy):
    passes = []
    kernels.predict_displacement(kernels.prepare(healthy, healthy, GRID, search=False), passes.append)
    assert len(passes) == 1


@pytest.mark.parametrize("radius", [13, 31, 38], ids=["10 ml", "120 ml", "230 ml"])
@pytest.mark.parametrize("centre", [(25, 0, 10), (0, 0, 0)], ids=["one-sided", "midline"])
def test_an_inverted_mask_is_named_and_the_right_one_accepted(healthy, radius, centre):
    lesion = make_ball(healthy, radius, centre)
    complement = Volume(~lesion.data, lesion.affine)
    for keyword, right, inverted in (("mask", complement, lesion), ("lesion_mask", lesion, complement)):
        kernels.analyse(healthy, **{keyword: right})
        with pytest.raises(KernelError, match="seems inverted") as caught:
            kernels.analyse(healthy, **{keyword: inverted})
        assert caught.value.subject == keyword


def test_a_mask_of_the_outer_tissue_is_not_inverted(healthy):
    outer_tissue = (healthy.data > 0.1 * healthy.data.max()) & ~make_ball(healthy, 52, (0, 0, 0)).data
    kernels.analyse(healthy, Volume(outer_tissue, healthy.affine))
    with pytest.raises(KernelError, match="brain's centre"):
        kernels.analyse(healthy, lesion_mask=make_ball(healthy, 52, (0, 0, 0)))


def test_a_brain_mask_of_a_head_is_a_mask_but_not_a_lesion_mask(data):
    head, labels = (load_volume(data / "heads" / f"chris_{name}.nii.gz") for name in ("t1", "labels"))
    kernels.analyse(head, labels)
    with pytest.raises(KernelError, match="seems inverted"):
        kernels.analyse(head, lesion_mask=labels)
