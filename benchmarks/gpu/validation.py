"""The packed validation pairs: their Dice, and their registration through `hsg-run`."""

import csv
import json
import subprocess
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hsganet.runtime.images import load_label_volume
from hsganet.training import metrics
from hsganet.training.evaluation.pairs import Pair, choose_pairs
from hsganet.training.structures import read_structures
from hsganet.training.subjects import read_subjects

SUBJECTS, STRUCTURES, CPU_RESULTS = "subjects.csv", "structures28.csv", "cpu.json"
MAX_DICE_DIFFERENCE = 0.001


def read_pairs(data: Path) -> list[Pair]:
    """All ordered pairs of the validation subjects in the directory `data`."""
    return choose_pairs(read_subjects(data / SUBJECTS), "validation")


def choose_backend(device: str) -> str:
    """The backend with our fused kernels on `device`. OpenVINO is too large to pack, so a CPU may have only PyTorch."""
    return "openvino" if device == "cpu" and find_spec("openvino") else "pytorch"


def compute_dice(data: Path, pair: Pair, warped_labels: np.ndarray) -> float:
    """Mean Dice over the 28 structures, of the moving labels warped onto the fixed image's grid."""
    structures = read_structures(data / STRUCTURES)
    found, expected = map(structures.index, (warped_labels, load_label_volume(pair.fixed.labels).data))
    return float(np.nanmean(metrics.dice(found, expected, len(structures.names))))


def run_cohort(data: Path, *options: str) -> dict[str, Any]:
    """Register every pair with one `hsg-run --pairs`. Returns its seconds, and each pair's Dice and stage times."""
    pairs = read_pairs(data)
    with tempfile.TemporaryDirectory() as temporary:
        table, output = Path(temporary, "pairs.csv"), Path(temporary, "results")
        with table.open("w", newline="") as stream:
            rows = ((pair.name, pair.moving.image, pair.fixed.image, pair.moving.labels) for pair in pairs)
            csv.writer(stream).writerows([("name", "moving", "fixed", "labels"), *rows])
        start = time.perf_counter()
        subprocess.run(["hsg-run", "--pairs", table, "-o", output, *options], check=True)
        result: dict[str, Any] = {"seconds": time.perf_counter() - start, "pairs": {}}
        for pair in pairs:
            report = json.loads((output / pair.name / "report.json").read_text())
            dice = compute_dice(data, pair, load_label_volume(output / pair.name / "warped_labels.nii.gz").data)
            result["pairs"][pair.name] = {"dice": dice} | {key: report[key] for key in ("backend", "device", "timings")}
    return result


def compare_with_cpu(data: Path, device: str) -> dict[str, Any]:
    """`run_cohort` on `device`, with the largest difference in Dice from the CPU that made the pack."""
    result = run_cohort(data, "--backend", choose_backend(device), "--device", device)
    reference = json.loads((data / CPU_RESULTS).read_text())["pairs"]
    difference = max(abs(pair["dice"] - reference[name]["dice"]) for name, pair in result["pairs"].items())
    return result | {
        "mean_dice": np.mean([pair["dice"] for pair in result["pairs"].values()]),
        "cpu_mean_dice": np.mean([pair["dice"] for pair in reference.values()]),
        "max_dice_difference": difference,
        "passed": difference <= MAX_DICE_DIFFERENCE,
    }
