import hashlib

import numpy as np
import pytest
from scipy import ndimage

from hsganet.runtime.phantom import phantom_pair
from hsganet.runtime.probe import Probe, parity

SHAPE = (32, 48, 48)


def test_the_phantom_never_changes():
    """Every exported probe depends on these bits. If they must change, so must the model format."""
    pair = phantom_pair(SHAPE)
    digest = hashlib.sha256(np.stack([pair.moving, pair.fixed]).astype("<f4").tobytes()).hexdigest()
    assert digest[:16] == "a8239fd7e9c432c2"


@pytest.mark.parametrize("seed", [0, 1])
def test_the_phantoms_displacement_is_the_truth(seed):
    pair = phantom_pair((80, 96, 112), seed)
    warped = ndimage.map_coordinates(pair.moving, np.indices(pair.fixed.shape) + pair.displacement, order=1)
    assert np.abs(warped - pair.fixed).mean() < 0.4 * np.abs(pair.moving - pair.fixed).mean()  # sulci alias at 2 mm
    assert pair.fixed.min() == 0 and pair.fixed.max() <= 1
    assert set(np.unique(pair.fixed_labels)) == {0, 2, 3, 4, 10, 11, 12, 41, 42, 43, 49, 50, 51}


def constant_field(length):
    field = np.zeros((3, 16, 24, 24), np.float32)
    field[0] = length
    return field


@pytest.mark.parametrize(
    ("length", "error", "passes"),
    [(4, 0.049, True), (4, 0.051, False), (0.2, 0.0049, True), (0.2, 0.0051, False), (0, 0, True), (4, np.nan, False)],
)
def test_the_mean_limit_shrinks_with_the_displacement(length, error, passes):
    probe = Probe.decode(Probe.record(lambda *_: constant_field(length), SHAPE).encode())
    assert probe.check(lambda *_: constant_field(length + error), SHAPE).passed is passes


def test_a_few_bad_voxels_fail_inside_the_foreground_only():
    fixed = np.zeros(SHAPE, np.float32)
    fixed[:16] = 1
    for row, passes in [(2, False), (12, True)]:
        field = constant_field(4)
        field[1, row, 3] += 0.3  # 24 cells of the foreground's 4,608
        result = parity(constant_field(4), field, fixed)
        assert result.mean < 0.05 and result.passed is passes
