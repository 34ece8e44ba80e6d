"""Runs ANTs in a Python of its own, since antspyx has no build past Python 3.13."""

import atexit
import json
import os
import subprocess
from functools import cache
from pathlib import Path

from hsganet.kernels import default_threads

PYTHON = "HSG_ANTS_PYTHON"
ADVICE = f"needs ANTs: set {PYTHON} to a Python that has antspyx"


@cache
def _worker() -> subprocess.Popen[str]:
    """Started once, as importing ANTs takes seconds."""
    if not os.environ.get(PYTHON):
        raise RuntimeError(f"this {ADVICE}")
    command = [os.environ[PYTHON], "-I", str(Path(__file__).with_name("ants_worker.py"))]
    environment = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": str(default_threads())}
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)
    atexit.register(worker.communicate)
    return worker


def run_ants(job: str, *paths: str | Path) -> float:
    """The seconds that a function of `ants_worker` takes, by the clock in its own process."""
    worker = _worker()
    assert worker.stdin and worker.stdout
    print(json.dumps([job, *map(os.path.abspath, paths)]), file=worker.stdin, flush=True)
    if not (answer := worker.stdout.readline()):
        _worker.cache_clear()
        raise RuntimeError(f"ANTs' {job} exited {worker.wait()}")
    return float(answer)
