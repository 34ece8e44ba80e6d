"""The committed tree, installed into new environments outside the checkout. These need a package index."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from install_checks import run_watched

from hsganet.runtime.gpu import gpus

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    subprocess.run([folder / "env/bin/pip", "install", "--quiet", requirement], check=True, cwd=folder)
    subprocess.run([folder / "env/bin/hsg-example"], check=True, cwd=folder)
    return folder / "env/bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so a file missing from that fails too."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(["git", "clone", "--quiet", ROOT, folder / "source"], check=True)
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, folder / "source"], check=True, cwd=folder)
    [path] = folder.glob("*.whl")
    return path


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_base_install_is_small_private_and_does_the_job(request, tmp_path, source):
    commands = install(tmp_path, request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}")
    size = sum(path.lstat().st_size for path in commands.parent.rglob("*"))
    print(f"{size / 1e6:.0f} MB")
    assert size < 600e6
    assert not list(commands.parent.glob("lib/*/site-packages/torch*"))

    process, sockets, left = run_watched([commands / "hsg-run", "moving.nii.gz", "fixed.nii.gz"], tmp_path)
    assert (process.returncode, sockets, left) == (0, [], []), process.stderr
    report = json.loads((tmp_path / "moving_to_fixed" / "report.json").read_text())
    assert (report["verdict"], report["backend"]) == ("pass", "openvino")

    process, sockets, left = run_watched([commands / "hsg-doctor"], tmp_path)
    assert (process.returncode, sockets, left) == (0, [], []), process.stdout
    assert re.search(r"openvino +cpu +ok", process.stdout)
    assert re.search(r"pytorch +cpu +unavailable.*\[train\]", process.stdout)

    for command, extra in (["hsg-export", "--ckpt", "best.pt"], "train"), (["hsg-build", "--rtx", "--sm", "89"], "rtx"):
        process, _, _ = run_watched([commands / command[0], *command[1:]], tmp_path)
        assert process.returncode == 2 and f"{extra}]" in process.stderr


@pytest.mark.skipif(bool(gpus()), reason="checks what is said where there is no GPU")
def test_onnxruntime_gpu_does_not_fall_back_to_the_cpu(wheel, tmp_path):
    commands = install(tmp_path, f"{wheel}[onnxruntime-gpu]")
    options = ["--backend", "onnxruntime", "--device", "cuda:0"]
    process, _, _ = run_watched([commands / "hsg-run", "moving.nii.gz", "fixed.nii.gz", *options], tmp_path)
    [line] = process.stderr.splitlines()
    assert process.returncode == 2 and "no GPU" in line and "hsg-run MOVING FIXED" in line
    assert not (tmp_path / "moving_to_fixed").exists()
