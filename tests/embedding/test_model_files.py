"""The C++ that reads a plan's files, against Python's own hashlib, json and shlex."""

import json
import shlex

import numpy as np
import pytest

from hsganet.runtime.description import Description
from hsganet.runtime.engine.plan import TENSORRT, Plan, manifest_path
from hsganet.runtime.errors import InputError
from hsganet.runtime.probe import Probe, parity

DESCRIPTION = Description((32, 32, 32), "pyramid", {}, Probe(np.arange(2), np.ones((3, 2))))


def written(folder, content=b"plan", model=""):
    plan = Plan(folder / "engine.plan", content, DESCRIPTION, model, TENSORRT, "11.4.0.106", 89)
    plan.path.write_bytes(content)
    plan.write_manifest()
    return plan.path


def test_the_checksum_is_sha256_at_every_length_of_padding(tmp_path):
    rng = np.random.default_rng(0)
    for size in (*range(130), 1_000_003):
        content = rng.bytes(size)
        assert Plan.read(written(tmp_path, content)).content == content


@pytest.mark.parametrize("model", ['it\'s "a" b\\c.onnx', "$(x) \t\n\b\f\r.onnx", "modèle 脳 🧠.onnx"])
@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig"])
def test_any_name_survives_the_json_and_the_shell(tmp_path, model, encoding):
    path = written(tmp_path, model=model)
    if encoding:  # as an editor or jq would save it
        keys = json.loads(manifest_path(path).read_text())
        manifest_path(path).write_text(json.dumps(keys, ensure_ascii=False), encoding)
    plan = Plan.read(path)
    assert plan.model == model
    assert shlex.split(plan.advice(None).split("`")[1]) == ["hsg-build", model, "-o", str(path)]


def test_json_that_is_cut_anywhere_is_refused(tmp_path):
    path = written(tmp_path, model="è🧠")
    whole = manifest_path(path).read_bytes().rstrip()
    for size in range(len(whole)):
        manifest_path(path).write_bytes(whole[:size])
        with pytest.raises(InputError, match="can't be read"):
            Plan.read(path)


def test_a_plan_of_format_1_has_a_1_mm_grid_and_a_later_one_must_say(tmp_path):
    path = written(tmp_path)
    keys = json.loads(manifest_path(path).read_text())

    def read(**changes):
        kept = {key: value for key, value in (keys | changes).items() if value is not None}
        manifest_path(path).write_text(json.dumps(kept))
        return Plan.read(path).description

    assert read(hsg_placement="fitted").fitted and not read(hsg_format="1", hsg_placement=None).fitted
    for placement in (None, "loose"):
        with pytest.raises(InputError, match="hsg_placement"):
            read(hsg_placement=placement)


def test_noting_a_check_leaves_a_plan_in_its_own_format(tmp_path):
    path = written(tmp_path)
    keys = json.loads(manifest_path(path).read_text()) | {"hsg_format": "1"}
    manifest_path(path).write_text(json.dumps(keys))
    Plan.read(path).note_checked_on("A GPU")
    assert json.loads(manifest_path(path).read_text()) == keys | {"checked_on": "A GPU"}


def test_the_parity_measures_are_numpys():
    reference, field = np.random.default_rng(0).normal(size=(2, 3, 11, 12, 13)).astype(np.float32)
    errors, result = np.linalg.norm(field - reference, axis=0), parity(reference, field, np.ones((11, 12, 13)))
    expected = errors.mean(), np.quantile(errors, 0.999), np.linalg.norm(reference, axis=0).mean()
    assert (result.mean, result.tail, result.displacement) == pytest.approx(expected, rel=1e-5)
