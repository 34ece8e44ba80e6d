"""The benchmarks measure what they say: their degraded scans, their peers' fields and their cache."""

import nibabel as nib
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import ndimage

from benchmarks import accuracy, cases
from hsganet.runtime.phantom import phantom_pair
from hsganet.training.evaluation.pairs import Pair


@pytest.fixture(scope="module")
def scan():
    pair = phantom_pair((48, 56, 64))
    return 1000 * pair.fixed, np.where(np.isin(pair.fixed_labels, (4, 43)), 51, pair.fixed_labels > 0), np.eye(4)


def changed(case, scan):
    return cases._CHANGES[case](np.random.default_rng(0), *scan)


def test_the_bias_reaches_30_percent(scan):
    brain = scan[0] > 0
    assert np.abs(changed("bias", scan)[0][brain] / scan[0][brain] - 1).max() == pytest.approx(0.3)


def test_thick_slices_stay_in_place(scan):
    image, labels, affine = changed("thick-slices", scan)
    assert labels.shape == image.shape == (48, 56, 21)
    centre = nib.affines.apply_affine(affine, ndimage.center_of_mass(image))
    np.testing.assert_allclose(centre, ndimage.center_of_mass(scan[0]), atol=0.1)


def test_ventricles_grow_to_three_times_their_volume(scan):
    assert (changed("ventricles", scan)[1] == 51).sum() / (scan[1] == 51).sum() == pytest.approx(3, abs=0.5)


def test_peers_scores_are_cached_and_their_times_are_not(data, ants_python, tmp_path, monkeypatch):
    (pair, *_), structures = cases.miccai(data, "validation", tmp_path)
    small = Pair(pair.name, *(cases.resampled(subject, 2.5, tmp_path) for subject in (pair.moving, pair.fixed)))
    monkeypatch.setattr(cases, "miccai", lambda *_: ([small], structures))
    options = [
        ".",
        "--tool",
        "greedy",
        "--tool",
        "ants-syn",
        "--retime",
        "0",
        "--no-hausdorff",
        "--work",
        str(tmp_path),
    ]
    fresh, cached = (CliRunner().invoke(accuracy.main, options, catch_exceptions=False).stdout for _ in range(2))
    assert "Seconds" in fresh
    assert "Seconds" not in cached
    first, second = (
        {cells[1].strip(): cells[3].strip() for cells in (line.split("|") for line in text.splitlines() if "|" in line)}
        for text in (fresh, cached)
    )
    assert [first[name] for name in ("greedy", "ants-syn")] == [second[name] for name in ("greedy", "ants-syn")]
    assert float(first["greedy"]) > float(first["greedy, affine alone"]) > 0.5
    assert float(first["ants-syn"]) > 0.5
