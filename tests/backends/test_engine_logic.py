"""Our own side of building and running an engine: its checks, its buffers' lifetimes, and when a graph is replayed.

The real cuda-bindings package is used, over stand-ins for the driver and TensorRT. So this says nothing of whether
TensorRT or a GPU behaves as we expect.
"""

import os
import subprocess
import sys
from pathlib import Path

STAND_IN = Path(__file__).with_name("stand_in")


def test_the_runner_over_stand_ins(small_paper, tmp_path):
    library = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["cc", STAND_IN / "driver.c", *library, "-ldl"], check=True)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "MODEL": str(small_paper[1])}
    options = ["-q", "--noconftest", "--tb=short", "-p", "no:cacheprovider", "--basetemp", tmp_path / "runs"]
    command = [sys.executable, "-m", "pytest", *options, "-W", "error::pytest.PytestUnraisableExceptionWarning"]
    process = subprocess.run([*command, STAND_IN / "scenarios.py"], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
