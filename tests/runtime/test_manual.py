"""The examples in the manual run."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from hsganet.runtime import backends
from hsganet.runtime.cli import apply, example, run

DOCS = Path(__file__).parents[2] / "docs"
COMMANDS = {"hsg-example": example.main, "hsg-run": run.main, "hsg-apply": apply.main}


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return "".join(found)


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch, small_model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backends, "BUNDLED", small_model)


def test_commands():
    for line in blocks("commands.md", "sh").splitlines():
        name, *arguments = shlex.split(line)
        assert CliRunner().invoke(COMMANDS[name], arguments, catch_exceptions=False).exit_code == 0, line


def test_every_option_is_in_the_manual():
    text = (DOCS / "commands.md").read_text() + (DOCS / "cohorts.md").read_text()
    options = [option.opts[0] for command in COMMANDS.values() for option in command.params]
    assert [option for option in options if option.startswith("-") and option not in text] == []


def test_python(tmp_path, scans):
    for path in vars(scans).values():
        (tmp_path / path.name).symlink_to(path)
    exec(blocks("python.md", "python"), {})
    assert (tmp_path / "result" / "inverse_composite_warp_fsl.nii.gz").is_file()
