"""The GPU benchmark's pack, built and then rehearsed on the CPU."""

import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from benchmarks.gpu.pack import MAX_PACK_BYTES, ROOT_NAME
from benchmarks.gpu.run import STEPS


@pytest.mark.slow
def test_every_step_of_the_pack_runs_on_a_cpu(data, tmp_path):
    archive, version = tmp_path / "pack.tar.gz", "{}.{}".format(*sys.version_info)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-m", "benchmarks.gpu.pack", data, "-o", archive, "--subjects=2", "--python", version]
    subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True)
    assert archive.stat().st_size < MAX_PACK_BYTES
    with tarfile.open(archive) as pack:
        pack.extractall(tmp_path, filter="data")

    status = subprocess.run([tmp_path / ROOT_NAME / "run", "--device", "cpu"], cwd=tmp_path, env=environment).returncode
    steps = json.loads((tmp_path / "results" / "results.json").read_text())["steps"]
    assert {name: step.get("error") for name, step in steps.items()} == dict.fromkeys(STEPS)
    assert status == 0
    assert {pair["backend"] for pair in steps["hsg-run"]["pairs"].values()} == {"openvino"}
    assert steps["hsg-run"]["mean_dice"] > 0.8
    assert steps["arrays"]["mean_dice"] == pytest.approx(steps["hsg-run"]["mean_dice"], abs=0.001)
    assert steps["fireants"]["mean_dice"] > 0.6 and steps["profile"]["kernels"]
