import hashlib

import onnx
import pytest
import torch
from click.testing import CliRunner

from hsganet.export import model
from hsganet.export.cli import main
from hsganet.runtime.backends import BUNDLED, open_backend
from hsganet.training import checkpoint

CHECKPOINT = BUNDLED.with_suffix(".pt")


def refusal(folder, *arguments, output="model.onnx"):
    before = set(folder.iterdir())
    result = CliRunner().invoke(main, [*map(str, arguments), "-o", str(folder / output)])
    assert result.exit_code == 2, result.output
    assert len(result.stderr.splitlines()) == 1
    assert set(folder.iterdir()) == before
    return result.stderr


def test_the_file_is_standard_onnx_with_our_two_functions(small_model):
    exported = onnx.load(small_model)
    onnx.checker.check_model(exported, full_check=True)
    ours = {("hsg", "MaxRelative"), ("hsg", "Warp")}
    assert {(f.domain, f.name) for f in exported.functions} == ours
    assert {(n.domain, n.op_type) for n in exported.graph.node if n.domain} == ours
    assert not any(node.domain for function in exported.functions for node in function.node)
    assert not {"BatchNormalization", "GridSample"} & {node.op_type for node in exported.graph.node}
    assert [value.name for value in (*exported.graph.input, *exported.graph.output)] == [
        "moving",
        "fixed",
        "displacement",
    ]


def test_the_file_holds_no_path_of_the_machine_that_wrote_it(small_model):
    assert b"site-packages" not in small_model.read_bytes()
    assert b"blocks.py" not in small_model.read_bytes()


def test_the_bundled_files_belong_together():
    backend = open_backend()
    assert backend.description.provenance["checkpoint_sha256"] == hashlib.sha256(CHECKPOINT.read_bytes()).hexdigest()
    assert backend.self_test().passed


def test_an_export_that_is_wrong_is_not_written(small_model, tmp_path, monkeypatch):
    wrong = onnx.load(small_model)
    for node in wrong.graph.node:
        for attribute in node.attribute:
            if attribute.name == "coordinate_transformation_mode":
                attribute.s = b"align_corners"  # the classic slip: upsampling by the other convention
    monkeypatch.setattr(model, "trace", lambda network, shape: wrong)
    assert "fails the parity check" in refusal(tmp_path, "--ckpt", CHECKPOINT, "--shape", 64, 80, 96)


def test_a_diverged_network_is_refused(tmp_path):
    loaded = checkpoint.load(CHECKPOINT)
    torch.nn.init.constant_(next(loaded.network.parameters()), torch.nan)
    checkpoint.save(tmp_path / "nan.pt", loaded)
    assert "not finite" in refusal(tmp_path, "--ckpt", tmp_path / "nan.pt", "--shape", 32, 32, 32)


@pytest.mark.parametrize(
    ("arguments", "output", "cause"),
    [
        (["--ckpt", "absent.pt"], "model.onnx", "absent.pt: no such file"),
        (["--ckpt", BUNDLED], "model.onnx", "not a checkpoint"),
        (["--ckpt", CHECKPOINT, "--shape", 100, 96, 96], "model.onnx", "multiple of 16"),
        (["--ckpt", CHECKPOINT, "--shape", 1600, 1600, 1600], "model.onnx", "fewer than"),
        (["--ckpt", CHECKPOINT], "best.pt", "must end in .onnx"),
        (["--ckpt", CHECKPOINT], "absent/model.onnx", "can't be written"),
    ],
)
def test_bad_input_is_refused(tmp_path, arguments, output, cause):
    assert cause in refusal(tmp_path, *arguments, output=output)
