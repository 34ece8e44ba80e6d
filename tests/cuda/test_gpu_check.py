"""hsg-gpu-check, as far as it goes without a GPU."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from hsganet.export.gpu_check import cli, sanitizer
from hsganet.export.gpu_check.results import SECTIONS, Figure, Result, Setup
from hsganet.kernels.cuda import toolchain

ABSENT = ("nibabel", "openvino", "tensorrt", "tensorrt_rtx", "tensorrt_lean_libs", "onnx", "onnxruntime", "isal")


def rehearse(folder, sections, absent=()):
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({absent!r}))\n")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", cli.__name__, "--device", "cpu", "--shape", "32", "48", "48"]
    command += [f"--only={section}" for section in sections]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    report = json.loads((folder / "gpu-report.json").read_text())
    assert [result for result in report["results"] if result["status"] == "failed"] == []
    assert done.returncode == 0 and report["complete"], done.stderr
    assert {result["section"] for result in report["results"]} == {"build", *sections}
    assert all(result["detail"] for result in report["results"] if result["status"] == "skipped")
    assert len(done.stdout.splitlines()) == len(report["results"]) + 1
    return {result["name"]: result for result in report["results"]}


def test_a_short_rehearsal_measures_and_says_what_it_skipped(tmp_path):
    results = rehearse(tmp_path, ["bandwidth", "sanitizer"], ABSENT)
    assert results["memcheck on operators"]["detail"] == "it needs a GPU"
    figures = results["max_relative, K 20, FP16, channels last"]["figures"]
    assert [figure["at_least"] for figure in figures] == [None, 0.6, 10]


@pytest.mark.slow
def test_every_section_runs_with_torch_and_numpy_alone(tmp_path):
    results = rehearse(tmp_path, SECTIONS, ABSENT)
    assert results["a whole registration"]["status"] == results["paper: against eager PyTorch"]["status"] == "passed"
    assert results["TensorRT, paper: parity"]["detail"] == "tensorrt isn't installed"


@pytest.mark.slow
def test_it_exports_both_presets_where_it_can(tmp_path):
    results = rehearse(tmp_path, ["engines"])
    assert {results[f"ONNX Runtime, {preset}: parity"]["status"] for preset in ("paper", "pyramid")} == {"passed"}


def test_a_missing_gpu_is_refused_and_nothing_is_written(tmp_path):
    result = CliRunner().invoke(cli.main, ["--device", "cuda:99", "-o", str(tmp_path / "report.json")])
    assert result.exit_code == 2 and "GPU" in result.stderr and not list(tmp_path.iterdir())


def test_a_section_that_dies_fails_the_run_and_stays_in_the_report(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\nos.write(2, b'illegal address')\nos._exit(7)\n")
    arguments = ["--device", "cpu", "--only", "operators", "-o", str(tmp_path / "report.json")]
    assert CliRunner().invoke(cli.main, arguments, env={"PYTHONPATH": str(tmp_path)}).exit_code == 1
    last = json.loads((tmp_path / "report.json").read_text())["results"][-1]
    assert (last["status"], last["detail"]) == ("failed", "exit status 7\nillegal address")


@pytest.mark.parametrize(
    ("script", "status"),
    [("echo Invalid read; exit 99", "failed"), ("exit 0", "failed"), ("echo Device not supported; exit 99", "skipped")],
)
def test_a_sanitizer_that_complains_or_runs_nothing_is_not_a_pass(script, status, tmp_path, monkeypatch):
    (tool := tmp_path / "sanitizer").write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    monkeypatch.setattr(toolchain, "find_tool", lambda name: str(tool))
    assert [result.status for result in sanitizer.sanitize(Setup("cuda:0", (32, 48, 48), tmp_path))] == [status] * 6


def test_a_missed_target_is_shown_but_is_not_a_failure():
    result = Result.of("speed", "a check", lambda: [Figure("ms", 4, at_most=3), Figure("gain", 2, at_least=2)])
    assert str(result) == "passed  speed: a check: ms 4 (target 3 MISSED); gain 2 (target 2 met)"
