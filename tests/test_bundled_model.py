"""The bundled model on real scans, from the native files and with default settings."""

import numpy as np
import pytest

from benchmarks import cases, tools
from hsganet.runtime import Registrar
from hsganet.runtime.backends import BUNDLED, read_description
from hsganet.runtime.images import load_volume
from hsganet.training.evaluation.scores import Scorer


def test_each_file_is_under_5_mb():
    assert all(0 < BUNDLED.with_suffix(suffix).stat().st_size < 5e6 for suffix in (".pt", ".onnx"))


def test_its_grid_is_fitted_in_every_form(small_model):
    assert all(read_description(model).fitted for model in (BUNDLED, BUNDLED.with_suffix(".pt"), small_model))


def test_a_real_scan_registered_to_itself_stays_put(data, small_model):
    scan = load_volume(data / "miccai2012" / "1009_SS.nii.gz")
    field = Registrar(small_model).register(scan, scan).field.data
    assert np.linalg.norm(field, axis=-1).mean() < 0.1


def test_one_validation_pair_through_hsg_run(data, tmp_path):
    (pair, *_), structures = cases.miccai(data, "validation", tmp_path)
    outcome = tools.hsg_run(pair, tmp_path)
    score = Scorer([pair], structures)(pair, outcome.transform, outcome.seconds)
    assert score.dice >= 0.82
    assert score.folded_percent <= 0.02
    assert outcome.passed and outcome.peak_bytes < 1.5e9


@pytest.mark.slow
def test_the_twelve_validation_pairs_through_hsg_run(data, tmp_path):
    pairs, structures = cases.miccai(data, "validation", tmp_path)
    scorer, scores = Scorer(pairs, structures), []
    for pair in pairs:
        outcome = tools.hsg_run(pair, tmp_path / pair.name)
        scores.append(scorer(pair, outcome.transform, outcome.seconds))
        assert outcome.passed and outcome.peak_bytes < 1.5e9
    assert np.mean([score.dice for score in scores]) >= 0.8109 + 0.04  # greedy, and the lead that is asked for
    assert np.mean([score.folded_percent for score in scores]) <= 0.02
