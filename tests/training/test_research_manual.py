"""The manual's commands for training, exporting and evaluating run, on a small grid and for one step."""

import re
import shlex
import shutil
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from click.testing import CliRunner

from hsganet.runtime import backends

ROOT = Path(__file__).parents[2]
COMMANDS = {point.name: point.load() for point in entry_points(group="console_scripts") if point.name[:4] == "hsg-"}
SMALL = ["--shape", "32", "32", "48"]
QUICKER = {"hsg-train": [*SMALL, "--steps", "1", "--device", "cpu"]}


def commands(page):
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    lines = (shlex.split(line.replace("[MODEL]", ""), comments=True) for line in re.split(r"\n|&&", blocks))
    return [words for words in lines if words and words[0] in COMMANDS]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/evaluation.md", "docs/gpu.md", "docs/tensorrt.md", "docs/training.md"]
)
def test_commands_that_need_a_gpu_or_a_download_are_well_formed(page):
    assert commands(ROOT / page)
    for name, *arguments in commands(ROOT / page):
        assert COMMANDS[name].make_context(name, arguments).params


def test_training_then_exporting_then_evaluating(subjects, small_model, tmp_path, monkeypatch):
    shutil.copytree(subjects.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backends, "BUNDLED", small_model)
    for source, name in (("s0.nii.gz", "moving.nii.gz"), ("s1.nii.gz", "fixed.nii.gz")):
        shutil.copy(source, name)
    training, exporting, evaluating = (
        commands(ROOT / f"docs/{page}.md") for page in ("training", "onnx", "evaluation")
    )
    # test_train_command.py runs these on label maps of its own.
    training = [line for line in training if not {"tissue", "synthesize=on"} & set(line)]
    for name, *arguments in (*training, *(line for line in exporting if line not in training), *evaluating[:2]):
        result = CliRunner().invoke(COMMANDS[name], [*arguments, *QUICKER.get(name, [])], catch_exceptions=False)
        # One step of training needn't pass a registration's quality checks.
        assert result.exit_code in ((0, 3) if name == "hsg-run" else (0,)), result.output
    for made in ("model.onnx", "small.onnx", "moving_to_fixed/report.json", "scores/tables.md", "pairs.csv"):
        assert Path(made).is_file()
