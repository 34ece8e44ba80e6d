"""Builds libhsganet, and times it beside the Python API: python -m benchmarks.embedded MOVING FIXED LABELS"""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np

from hsganet.kernels import Volume, default_threads
from hsganet.kernels.volume import VOXEL_TYPES
from hsganet.runtime import Registrar
from hsganet.runtime.images import load_label_volume, load_volume

ROOT = Path(__file__).parents[1]
#: Kept between runs, so that only what has changed is compiled again.
BUILDS = ROOT / "build" / "embedded"


@dataclass(frozen=True)
class Lap:
    """One registration from arrays, with its labels warped."""

    passed: bool
    register_seconds: float
    labels_seconds: float
    cpu_seconds: float


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def build(source: Path, folder: Path, *options: str) -> Path:
    run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *options)
    run("cmake", "--build", folder, "--parallel", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or default_threads())
    return folder


def install(variant: str = "release", *options: str) -> Path:
    """Build the library against this environment's OpenVINO, and return a prefix that holds nothing else."""
    spec = find_spec("openvino")
    assert spec and spec.origin
    folder = build(ROOT, BUILDS / variant / "library", f"-DOpenVINO_DIR={Path(spec.origin).parent / 'cmake'}", *options)
    prefix = folder.with_name("prefix")
    shutil.rmtree(prefix, ignore_errors=True)
    run("cmake", "--install", folder, "--prefix", prefix)
    return prefix


def build_against(prefix: Path, project: str, *options: str) -> Path:
    """Build the CMake project in the checkout's folder `project`, which sees only what is installed."""
    return build(ROOT / project, prefix.with_name(project.replace("/", "-")), f"-DCMAKE_PREFIX_PATH={prefix}", *options)


def write_raw(path: Path, volume: Volume, lps: bool = False) -> Path:
    """For cpp/raw_volume.h."""
    data = volume.data.astype(volume.data.dtype.newbyteorder("="), copy=False)
    header = np.array([VOXEL_TYPES.index(data.dtype) + 1, 2 if lps else 1, data.nbytes, *data.shape], np.int64)
    matrix = np.diag([-1.0, -1, 1, 1] if lps else [1.0] * 4) @ volume.affine
    path.write_bytes(header.tobytes() + matrix.tobytes() + data.tobytes(order="F"))
    return path


def timing_program() -> Path:
    return build_against(install(), "benchmarks/cpp", "-DCMAKE_BUILD_TYPE=Release") / "time_registration"


def time_cpp(
    program: Path, moving: Volume, fixed: Volume, labels: Volume, repeats: int, threads: int, model: Path | None = None
) -> list[Lap]:
    with tempfile.TemporaryDirectory() as scratch:
        files = [write_raw(Path(scratch, f"{n}.raw"), volume) for n, volume in enumerate((moving, fixed, labels))]
        lines = run(program, *files, repeats, threads, *filter(None, [model])).splitlines()
    return [Lap(**json.loads(line)) for line in lines]


def time_python(
    moving: Volume, fixed: Volume, labels: Volume, repeats: int, threads: int, model: Path | None = None
) -> list[Lap]:
    registrar, laps = Registrar(model, threads=threads), []
    for _ in range(repeats):
        cpu_start, start = time.process_time(), time.perf_counter()
        result = registrar.register(moving, fixed)
        registered = time.perf_counter()
        result.warp_labels(labels)
        end, cpu_end = time.perf_counter(), time.process_time()
        laps.append(Lap(result.passed, registered - start, end - registered, cpu_end - cpu_start))
    return laps


@click.command(help=__doc__)
@click.argument("moving", type=Path)
@click.argument("fixed", type=Path)
@click.argument("labels", type=Path)
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True, help="After one that is not counted.")
@click.option("--threads", type=click.IntRange(1), default=default_threads)
@click.option("--model", type=Path, help="An .onnx file.  [default: the bundled model]")
def main(moving: Path, fixed: Path, labels: Path, repeats: int, threads: int, model: Path | None) -> None:
    job = load_volume(moving), load_volume(fixed), load_label_volume(labels), repeats + 1, threads, model
    for name, (_, *laps) in {"C++": time_cpp(timing_program(), *job), "Python": time_python(*job)}.items():
        seconds = statistics.median(lap.register_seconds + lap.labels_seconds for lap in laps)
        cpu_seconds = statistics.median(lap.cpu_seconds for lap in laps)
        click.echo(f"{name:7} {seconds:.3f} s, {cpu_seconds:.3f} s of CPU time, passed: {laps[0].passed}")


if __name__ == "__main__":
    main()
