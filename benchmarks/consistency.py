"""What needs no labels, beside greedy: a scan to itself, there and back, and two whole heads."""

from collections import defaultdict
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import torch
from nibabel.affines import apply_affine

from benchmarks import cases
from benchmarks.tools import OURS, TOOLS
from hsganet import kernels
from hsganet.runtime.cli.base import PATH, command
from hsganet.runtime.images import load_volume
from hsganet.runtime.transform import Transform
from hsganet.training.evaluation.pairs import Pair
from hsganet.training.evaluation.report import markdown, mean_cell
from hsganet.training.losses import local_correlations
from hsganet.training.subjects import Subject

Register = Callable[[Subject, Subject], Transform]


def _registering(tool: str) -> Register:
    def register(moving: Subject, fixed: Subject) -> Transform:
        with TemporaryDirectory() as scratch:
            return TOOLS[tool](Pair("", moving, fixed), Path(scratch)).transform

    return register


def distance_from_start(brain: kernels.Volume, *fields: kernels.Field) -> float:
    """How far the brain's points end from where they began, on average, after each field in turn."""
    start = points = apply_affine(brain.affine, np.argwhere(brain.data > 0)[::7])
    for field in fields:
        points = kernels.map_points(field, points)
    return float(np.linalg.norm(points - start, axis=1).mean())


def head_similarity(register: Register, head: Subject, other: Path) -> float:
    """Local NCC over 9 voxels, inside the brain mask that is `head.labels` once it is warped onto `other`."""
    assert head.labels is not None
    transform = register(head, Subject(other))
    images = load_volume(other).data, transform.warp_image(head.image).get_fdata()
    fixed, warped = (torch.tensor(image / np.percentile(image, 99)).float()[None, None] for image in images)
    brain = np.asarray(transform.warp_labels(head.labels).dataobj) > 0
    return float(local_correlations(fixed, warped)[0, 0].numpy()[brain].mean())


@command
@click.argument("data", type=PATH)
@click.option("--colin27", type=PATH, metavar="DIR", help="Holds MRIcron's ch2.nii.gz and ch2bet.nii.gz.")
@click.option("--tool", "tools", multiple=True, type=click.Choice(list(TOOLS)), default=(OURS, "greedy"))
def main(data: Path, colin27: Path | None, tools: tuple[str, ...]) -> None:
    """On the validation scans, and on Colin27 to heads/chris_t1.nii.gz. DATA is the folder that holds both sets."""
    subjects, rows = cases.collection(data).split("validation"), []
    for tool in tools:
        register, found = _registering(tool), defaultdict(list)
        for a, b in combinations(subjects, 2):
            there, back = register(a, b).field, register(b, a).field
            found["there and back"].append(distance_from_start(load_volume(b.image), there, back))
            found["there and back"].append(distance_from_start(load_volume(a.image), back, there))
        for subject in subjects[:2]:
            found["itself"].append(distance_from_start(load_volume(subject.image), register(subject, subject).field))
        if colin27:
            head = Subject(colin27 / "ch2.nii.gz", colin27 / "ch2bet.nii.gz")
            found["heads"].append(head_similarity(register, head, data / cases.HEAD))
        rows.append([tool, *(mean_cell(found[name]) for name in ("itself", "there and back", "heads"))])
    click.echo(markdown(["Method", "To itself, mm", "There and back, mm", "Heads, local NCC"], rows))


if __name__ == "__main__":
    main()
