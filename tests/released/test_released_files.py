"""What a release stored still opens, and gives that release's answer. The files here were the bundled models."""

from pathlib import Path

import pytest

from hsganet.export.model import export
from hsganet.runtime.backends import open_backend, read_description
from hsganet.training.checkpoint import trained_settings
from hsganet.training.complexity import complexity

SIZES = {"0.1.0": (0.395, 38.9), "0.2.0": (0.530, 62.9), "0.3.0": (0.534, 51.8)}


@pytest.fixture(params=SIZES)
def model(request):
    return Path(__file__).with_name(f"{request.param}.onnx")


@pytest.mark.parametrize("suffix", [".onnx", ".pt"])
def test_a_model_still_gives_the_answer_in_its_probe(model, suffix):
    released = read_description(model)
    backend = open_backend(model.with_suffix(suffix))
    assert released.probe.check(backend.predict, released.shape).mean < 0.002
    assert backend.description.fitted == (model.stem not in ("0.1.0", "0.2.0"))


def test_its_size_is_that_of_the_network_it_was(model):
    released = read_description(model)
    parameters, macs = complexity(released.preset, trained_settings(released.provenance), released.shape)
    assert (round(parameters / 1e6, 3), round(macs / 1e9, 1)) == SIZES[model.stem]


@pytest.mark.slow
def test_a_checkpoint_exports_to_the_same_answer(model, tmp_path):
    released = read_description(model)
    export(model.with_suffix(".pt"), tmp_path / "again.onnx")
    assert released.probe.check(open_backend(tmp_path / "again.onnx").predict, released.shape).mean < 0.002
