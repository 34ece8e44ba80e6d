"""Each registration tool, run on one labelled pair in a scratch folder.

A peer gets the easier clock: in-process, on uncompressed NIfTI, for the affine, the deformable stage and warping the
labels. `hsg-run` is timed from process start, on the compressed files, with every default output and the labels.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.ants_peer import run_ants
from hsganet import kernels
from hsganet.runtime.folder import REPORT
from hsganet.runtime.formats.itk import read_affine
from hsganet.runtime.images import open_image
from hsganet.runtime.transform import Transform
from hsganet.training.evaluation.pairs import Pair

_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


@dataclass(frozen=True)
class Outcome:
    transform: Transform
    affine: np.ndarray | None  # the affine stage alone: fixed to moving points, in RAS
    seconds: float
    peak_bytes: float = float("nan")
    passed: bool = True  # by its own verdict, which only ours has


def warm_seconds(call: Callable[[], object], repeats: int) -> float:
    """The median time of `repeats` calls, after one that is not counted."""
    laps = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        call()
        laps.append(time.perf_counter() - start)
    return statistics.median(laps[1:])


def run_command(name: str, *arguments: object, statuses: tuple[int, ...] = (0,)) -> tuple[float, float]:
    """The seconds and peak bytes of one of our commands. A small process starts it, as a child inherits the peak."""
    command = [str(Path(sys.executable).with_name(name)), *map(str, arguments)]
    done = subprocess.run([sys.executable, "-c", _MEASURE, *command], capture_output=True, text=True, check=True)
    status, seconds, peak = done.stdout.split()
    if int(status) not in statuses:
        raise RuntimeError(f"{' '.join(command)} exited {status}: {done.stderr}")
    return float(seconds), float(peak)


def run_pair(pair: Pair, result: Path, *options: str) -> tuple[float, float]:
    files = pair.moving.image, pair.fixed.image, "--labels", pair.moving.labels, "-o", result
    return run_command("hsg-run", *files, *options, statuses=(0, 3))


def hsg_run(pair: Pair, scratch: Path, options: tuple[str, ...] = ()) -> Outcome:
    result = scratch / "result"
    seconds, peak = run_pair(pair, result, *options)
    passed = json.loads((result / REPORT).read_text())["verdict"] == "pass"
    return Outcome(Transform.load(result, force=True), read_affine(result / "affine_only.mat"), seconds, peak, passed)


def uncompressed(pair: Pair, scratch: Path) -> list[str]:
    """Copies of the moving image, the fixed image and the moving labels."""
    copies = [str(scratch / name) for name in ("moving.nii", "fixed.nii", "labels.nii")]
    for source, copy in zip((pair.moving.image, pair.fixed.image, pair.moving.labels), copies, strict=True):
        nib.save(nib.load(source), copy)
    return copies


def greedy(pair: Pair, scratch: Path, iterations: str = "100x50x10") -> Outcome:
    from picsl_greedy import Greedy3D

    moving, fixed, labels = uncompressed(pair, scratch)
    affine, warp, field, out = (scratch / name for name in ("affine.mat", "warp.nii", "field.nii", "out.nii"))

    def run(arguments: str) -> None:
        Greedy3D().execute(f"-threads {kernels.default_threads()} -V 0 {arguments}")

    start = time.perf_counter()
    run(f"-i {fixed} {moving} -a -dof 12 -m NCC 2x2x2 -ia-image-centers -n 100x50x0 -o {affine}")
    run(f"-i {fixed} {moving} -it {affine} -m NCC 2x2x2 -n {iterations} -o {warp}")
    run(f"-rf {fixed} -ri NN -rm {labels} {out} -r {warp} {affine}")
    seconds = time.perf_counter() - start
    run(f"-rf {fixed} -rc {field} -r {warp} {affine}")
    return Outcome(Transform.load_field(field, moving, fixed), np.loadtxt(affine), seconds)


def ants_syn(pair: Pair, scratch: Path) -> Outcome:
    paths, field = uncompressed(pair, scratch), scratch / "field.nii.gz"
    seconds = run_ants("syn", *paths, field)
    return Outcome(Transform.load_field(field, *paths[:2]), None, seconds)


def affine_transform(pair: Pair, affine: np.ndarray) -> Transform:
    moving, fixed = (open_image(subject.image).grid for subject in (pair.moving, pair.fixed))
    return Transform(kernels.affine_field(affine, fixed.shape, fixed.affine), moving, fixed)


OURS, REFINED = "hsg-run", "hsg-run --refine"
TOOLS: dict[str, Callable[[Pair, Path], Outcome]] = {
    OURS: hsg_run,
    REFINED: partial(hsg_run, options=("--refine",)),
    "greedy": greedy,
    "greedy-100x50x0": partial(greedy, iterations="100x50x0"),
    "greedy-40x20x0": partial(greedy, iterations="40x20x0"),
    "ants-syn": ants_syn,
}
