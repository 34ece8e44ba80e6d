"""Each of our interfaces and options, timed on one labelled pair."""

import json
import os
import statistics
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import nibabel as nib

from benchmarks import embedded
from benchmarks.ants_peer import run_ants
from benchmarks.tools import run_command, run_pair, uncompressed
from hsganet.kernels import default_threads
from hsganet.runtime.folder import FIELD, REPORT
from hsganet.runtime.images import load_label_volume, load_volume
from hsganet.runtime.tables import write_table
from hsganet.training.evaluation.pairs import Pair

SHELL, ANTS_APPLY = "`hsg-run`, file to file", "ANTs applying the same field"
_COHORT = 6


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: float = float("nan")


def _cohort(pair: Pair, scratch: Path) -> Timing:
    """Each row has files of its own, or the cohort would read and analyse the shared scan only once."""
    rows = []
    for n in range(_COHORT):
        sources = {"moving": pair.moving.image, "fixed": pair.fixed.image, "labels": pair.moving.labels}
        for role, source in sources.items():
            assert source is not None
            (scratch / f"{role}{n}.nii.gz").write_bytes(source.read_bytes())
        rows.append([f"{role}{n}.nii.gz" for role in sources])
    write_table(scratch / "pairs.csv", ["moving", "fixed", "labels"], rows)
    seconds, peak = run_command("hsg-run", "--pairs", scratch / "pairs.csv", "-o", scratch / "cohort")
    return Timing(seconds / _COHORT, peak)


def _after_the_first(laps: list[embedded.Lap]) -> Timing:
    return Timing(statistics.median(lap.register_seconds + lap.labels_seconds for lap in laps[1:]))


def registrations(pair: Pair, program: Path, scratch: Path) -> dict[str, Timing]:
    """A default registration through each interface. Leaves the shell's in `scratch`, for the functions below."""
    assert pair.moving.labels is not None
    arrays = load_volume(pair.moving.image), load_volume(pair.fixed.image), load_label_volume(pair.moving.labels)
    return {
        SHELL: Timing(*run_pair(pair, scratch / "default")),
        "`--pairs`, per pair": _cohort(pair, scratch),
        "Python, from arrays": _after_the_first(embedded.time_python(*arrays, 4, default_threads())),
        "C++, from arrays": _after_the_first(embedded.time_cpp(program, *arrays, 4, default_threads())),
    }


def stages(scratch: Path, whole: Timing) -> dict[str, Timing]:
    reported = json.loads((scratch / "default" / REPORT).read_text())["timings"]
    seconds = {"start-up and the rest": whole.seconds - sum(reported.values()), **reported}
    return {stage.replace("_", " "): Timing(value) for stage, value in seconds.items()}


def options(pair: Pair, scratch: Path) -> dict[str, Timing]:
    names = "--inverse", "--qc", "--refine"
    found = {f"`hsg-run {name}`": Timing(*run_pair(pair, scratch / name.lstrip("-"), name)) for name in names}
    with patch.dict(os.environ, ONEDNN_MAX_CPU_ISA="AVX2", HSG_ISA="avx2"):
        run_pair(pair, scratch / "compiling")
        return found | {"`hsg-run`, with nothing past AVX2": Timing(*run_pair(pair, scratch / "avx2"))}


def applying(pair: Pair, scratch: Path) -> dict[str, Timing]:
    """The moving image through the saved field. ANTs has the easier clock here too."""
    ours = run_command("hsg-apply", scratch / "default", pair.moving.image, scratch / "applied.nii.gz")
    (moving, fixed, _), field = uncompressed(pair, scratch), str(scratch / "field.nii")
    nib.save(nib.load(scratch / "default" / FIELD), field)
    theirs = run_ants("apply", moving, fixed, field, scratch / "applied.nii")
    return {"`hsg-apply`, file to file": Timing(*ours), ANTS_APPLY: Timing(theirs)}
