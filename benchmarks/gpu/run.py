"""Runs the steps of a pack, the most valuable first, and rewrites results.json after each."""

import json
import multiprocessing
import platform
import subprocess
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import torch

from benchmarks.gpu import in_process
from benchmarks.gpu.validation import STRUCTURES, SUBJECTS, compare_with_cpu

#: A CPU rehearses `hsg-gpu-check` and training on this grid.
_REHEARSAL_SHAPE = ("--shape", "32", "48", "48")
_TRAINING_STEPS = 50


def run_gpu_check(data: Path, device: str) -> dict[str, Any]:
    """The report of `hsg-gpu-check`, which prints each check as it ends."""
    with tempfile.TemporaryDirectory() as temporary:
        report = Path(temporary, "report.json")
        options = [*_REHEARSAL_SHAPE, "--only=operators"] if device == "cpu" else []
        status = subprocess.run(["hsg-gpu-check", "--device", device, "-o", report, *options]).returncode
        return json.loads(report.read_text()) | {"passed": status == 0}


def run_training(data: Path, device: str) -> dict[str, Any]:
    """The seconds of a short `hsg-train`, from process start."""
    steps, options = (2, _REHEARSAL_SHAPE) if device == "cpu" else (_TRAINING_STEPS, ())
    with tempfile.TemporaryDirectory() as output:
        command = ["hsg-train", data / SUBJECTS, "--structures", data / STRUCTURES, "-o", output, *options]
        start = time.perf_counter()
        subprocess.run([*command, f"--steps={steps}", f"--device={device}"], check=True)
        return {"steps": steps, "seconds": time.perf_counter() - start}


STEPS = {
    "hsg-run": compare_with_cpu,
    "arrays": in_process.time_registrations,
    "gpu-check": run_gpu_check,
    "profile": in_process.profile_kernels,
    "fireants": in_process.time_fireants,
    "training": run_training,
}


def run_step(name: str, data: Path, device: str) -> dict[str, Any]:
    """Run one step in a new process, since a GPU fault breaks every later CUDA call of its process."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return {"passed": True} | pool.submit(STEPS[name], data, device).result()
    except Exception:
        return {"passed": False, "error": traceback.format_exc()}


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", "output_directory", default="results", show_default=True, type=Path)
@click.option("--device", default="cuda:0", show_default=True, help="Or cpu, to rehearse with shortened steps.")
@click.option("--only", multiple=True, type=click.Choice(list(STEPS)), help="Run this step only; repeatable.")
def main(data: Path, output_directory: Path, device: str, only: tuple[str, ...]) -> None:
    """Run the packed benchmark. Exit status 1 means that a step failed."""
    output_directory.mkdir(parents=True, exist_ok=True)
    steps: dict[str, Any] = {}
    machine = {"python": platform.python_version(), "torch": torch.__version__}
    machine["device"] = "cpu" if device == "cpu" else torch.cuda.get_device_name(device)
    for name in only or STEPS:
        steps[name] = run_step(name, data, device)
        (output_directory / "results.json").write_text(json.dumps({"machine": machine, "steps": steps}, indent=1))
        scalars = (f"{key} {value}" for key, value in steps[name].items() if not isinstance(value, dict | list))
        click.echo(f"{name}: {', '.join(scalars)}")
    raise SystemExit(0 if all(step["passed"] for step in steps.values()) else 1)


if __name__ == "__main__":
    main()
