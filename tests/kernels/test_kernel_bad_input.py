import ctypes

import numpy as np
import pytest
from grids import centred, motion
from kernel_cases import brain

from hsganet import kernels
from hsganet.kernels import KernelError, Volume
from hsganet.kernels._library import call
from hsganet.kernels.volume import c_volume

GRID = (16, 16, 16)
NOISE = np.random.default_rng(0).random((12, 12, 12))


@pytest.fixture(scope="module")
def good():
    return kernels.analyse(brain())


@pytest.mark.parametrize(
    ("data", "affine", "cause"),
    [
        (np.zeros((20, 20, 20)), np.eye(4), "blank"),
        (np.full((20, 20, 20), 7), np.eye(4), "blank"),
        (np.full((20, 20, 20), np.nan), np.eye(4), "blank"),
        (NOISE[0], np.eye(4), "2-D"),
        (NOISE[:1], np.eye(4), "not a 3-D volume"),
        (NOISE[:0], np.eye(4), "not a 3-D volume"),
        (NOISE + 1j, np.eye(4), "not real"),
        (np.broadcast_to(np.uint8(1), (30000,) * 3), np.eye(4), "limit"),
        (np.broadcast_to(np.uint8(1), (1000,) * 3), np.eye(4), "limit"),
        (NOISE, np.diag([1, 1, 0, 1]), "singular"),
        (NOISE, np.diag([1, np.nan, 1, 1]), "NaN"),
        (NOISE, np.diag([1, 1, 1, 2]), "last row"),
        (NOISE, np.eye(3), "4 x 4"),
    ],
)
def test_a_bad_volume_is_refused_with_its_role(good, data, affine, cause):
    for role, pair in (("moving", (Volume(data, affine), good)), ("fixed", (good, Volume(data, affine)))):
        with pytest.raises(KernelError, match=cause) as caught:
            kernels.prepare(*pair, GRID)
        assert caught.value.subject == role


def test_the_size_limit_is_above_a_whole_head_at_0_4_mm():
    assert kernels.MAX_VOXELS > (300 / 0.4) ** 3
    with pytest.raises(KernelError, match=f"{kernels.MAX_SIDE} voxels a side and {kernels.MAX_VOXELS} in all"):
        kernels.analyse(Volume(np.zeros((kernels.MAX_SIDE + 1, 4, 4)), np.eye(4)))


@pytest.mark.parametrize(("init", "cause"), [(motion(scale=(-1, 1, 1)), "mirrors"), (np.zeros((4, 4)), "singular")])
def test_a_bad_initial_affine_is_refused(good, init, cause):
    with pytest.raises(KernelError, match=cause) as caught:
        kernels.prepare(good, good, GRID, init=init)
    assert caught.value.subject == "init"


@pytest.mark.parametrize("mask", [Volume(NOISE * 0, np.eye(4)), Volume(NOISE, motion(shift=(500, 0, 0)))])
def test_a_mask_that_leaves_nothing_is_refused(good, mask):
    with pytest.raises(KernelError, match="leaves") as caught:
        kernels.analyse(good.volume, mask)
    assert caught.value.subject == "mask"


@pytest.mark.parametrize(
    ("name", "value", "cause"), [("data", None, "null"), ("type", 99, "type"), ("shape", (12, -1, 12), "3-D")]
)
def test_the_c_interface_checks_what_python_cannot_send(name, value, cause):
    volume = c_volume(Volume(NOISE, np.eye(4)), "image")
    setattr(volume, name, value)
    with pytest.raises(KernelError, match=cause):
        call("hsgk_analyse", 1, volume, None, None, ctypes.byref(ctypes.c_void_p()), None)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("analyse", 5),
        ("prepare", 10),
        ("refill_inputs", 7),
        ("inverse_residual", 3),
        ("finish", 7),
        ("invert", 2),
        ("jacobian", 2),
        ("affine_field", 2),
    ],
)
def test_null_pointers_are_errors(name, count):
    with pytest.raises(KernelError, match="null"):
        call(f"hsgk_{name}", 1, *[None] * count)


@pytest.mark.parametrize("seed", range(12))
def test_odd_volumes_give_a_finite_result_or_a_refusal(seed):
    rng = np.random.default_rng(seed)

    def odd():
        shape = rng.integers(4, 30, 3)
        data = rng.random(shape) ** rng.choice([1, 8, 200]) * (rng.random(shape) < rng.choice([0.02, 1]))
        spacing = 10 ** rng.uniform(-3, 3) * rng.uniform(0.1, 1, 3)
        return Volume(data * 10 ** rng.uniform(-20, 20), centred(shape, spacing, rng.uniform(0, 180)))

    try:
        prepared = kernels.prepare(odd(), odd(), GRID, threads=1)
    except KernelError as error:
        assert "blank" in str(error)
        return
    result = kernels.finish(prepared, rng.normal(size=(3, *GRID)), threads=1)
    assert np.isfinite(result.field.data).all() and np.isfinite(list(vars(result.quality).values())).all()
    assert not result.passed
