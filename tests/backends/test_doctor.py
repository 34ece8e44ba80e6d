import shutil

import onnx
from backend_cases import refusal, without_a_gpu
from click.testing import CliRunner

from hsganet.runtime.cli.doctor import main as hsg_doctor


@without_a_gpu
def test_doctor_tests_what_runs_and_explains_the_rest(small_paper):
    result = CliRunner().invoke(hsg_doctor, [str(small_paper[1])])
    rows = {tuple(line.split()[:2]): line for line in result.stdout.splitlines()[1:]}
    assert result.exit_code == 0
    assert all(" ok " in rows[name, "cpu"] for name in ("openvino", "onnxruntime"))
    assert all("no GPU" in rows[name, "cuda:0"] for name in ("onnxruntime", "tensorrt", "tensorrt-rtx"))


def test_doctor_fails_a_model_with_one_wrong_layer(small_paper, tmp_path):
    model = onnx.load(small_paper[1])
    node = next(node for node in model.graph.node if node.op_type == "MaxRelative")
    node.attribute[0].i += 1
    onnx.save(model, tmp_path / "wrong.onnx")
    result = CliRunner().invoke(hsg_doctor, [str(tmp_path / "wrong.onnx")])
    assert result.exit_code == 1 and result.stdout.count("FAILED") >= 2


def test_doctor_needs_a_probe(small_paper, tmp_path):
    assert "only they hold a probe" in refusal(hsg_doctor, shutil.copy(small_paper[0], tmp_path))
