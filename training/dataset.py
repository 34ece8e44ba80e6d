"""Everything that one training run reads, loaded once."""

import math
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from tqdm import tqdm

from hsganet import kernels
from hsganet.kernels.finishing import Finding
from hsganet.runtime.errors import InputError
from hsganet.runtime.images import load_label_volume
from hsganet.runtime.subject import Subject as Side
from hsganet.training.anatomy import Anatomy, Numbering, anatomy_of
from hsganet.training.network import Triple
from hsganet.training.presets import Recipe
from hsganet.training.structures import every_label
from hsganet.training.subjects import Collection, Subject
from hsganet.training.validation import ValidationPair

_MOST_VALIDATION_PAIRS = 20


@dataclass(frozen=True)
class Dataset:
    anatomies: list[Anatomy]
    groups: torch.Tensor  # the structure of each label index, 0 for none
    validation: list[ValidationPair]


def _scan(subject: Subject) -> kernels.Scan:
    return Side(subject.open_image()).analysed(torch.get_num_threads())


def _labels(subject: Subject) -> kernels.Volume | None:
    return load_label_volume(subject.open_labels()) if subject.labels else None


def _numbering(collection: Collection, subjects: list[Subject]) -> Numbering | None:
    if not any(subject.labels for subject in subjects):
        return None
    every = every_label(labels.data for labels in map(_labels, subjects) if labels)
    structures = collection.structures or every
    groups = np.concatenate([[0], structures.index(np.array(list(every.names)))]).astype(np.int64)
    if not groups.any():
        raise InputError("the label maps have none of the labels in the table of structures")
    return Numbering(every, structures, groups)


def load_validation_pairs(collection: Collection, shape: Triple, fitted: bool) -> list[ValidationPair]:
    """Pair each validation scan with the next, on a model's grid of `shape`. With fewer than two there is no pair."""
    held_out = collection.split("validation")[:_MOST_VALIDATION_PAIRS]
    if len(held_out) < 2:
        return []
    prepare = partial(kernels.prepare, search=not collection.aligned, threads=torch.get_num_threads())
    scans = [_scan(subject) for subject in held_out]
    numbering = _numbering(collection, held_out) if all(subject.labels for subject in held_out) else None
    scored = numbering.structures if numbering else None
    maps = [kernels.Volume(scored.index(v.data), v.affine) for v in map(_labels, held_out) if v] if scored else []
    return [
        ValidationPair(prepare(scans[n - 1], scans[n], shape, fitted=fitted), (maps[n - 1], maps[n]) if maps else None)
        for n in range(len(scans))
    ]


def report_alignment_failures(training: list[Subject], failures: dict[Subject, tuple[Finding, ...]]) -> None:
    """Warn that each subject in `failures` is excluded, or raise InputError if too few of `training` would remain."""
    messages = [f"{s.image} ({', '.join(cause.name for cause in causes)})" for s, causes in failures.items()]
    if len(training) - len(failures) < max(2, len(failures)):
        raise InputError(
            f"{len(failures)} of {len(training)} training scans fail to align to the first, {training[0].image}, "
            f"which must be a typical scan: {', '.join(messages[:3])}"
        )
    for message in messages:
        tqdm.write(f"warning: excluded from training, since its alignment failed: {message}", file=sys.stderr)


def load_dataset(collection: Collection, shape: Triple, recipe: Recipe, fitted: bool = False) -> Dataset:
    """Align the training split to its first scan, and pair each validation scan with the next.

    A training scan whose alignment fails the verdict is excluded, with a warning.
    """
    training = collection.split("train")
    # A bad file is found from its header, before minutes of alignment.
    for subject in training + collection.split("validation"):
        subject.open_labels() if subject.labels else subject.open_image()
    numbering = _numbering(collection, training) if recipe.dice else None

    prepare = partial(kernels.prepare, search=not collection.aligned, threads=torch.get_num_threads())
    reference = _scan(training[0])
    # A fitted grid leaves no room for another pose, or for a skull, so the subjects are kept on a larger one.
    roomy = tuple(16 * math.ceil(1.1 * n / 16) for n in shape) if fitted else shape
    placed = prepare(reference, reference, shape, fitted=True, search=False) if fitted else None
    anatomies, failures = [], {}
    for subject in tqdm(training, "aligning", unit="scan", disable=None):
        aligned = prepare(_scan(subject), reference, roomy)
        if causes := kernels.finish(aligned, None, threads=torch.get_num_threads()).causes:
            failures[subject] = causes
            continue
        labels = _labels(subject) if recipe.dice else None
        anatomies.append(anatomy_of(aligned, labels, numbering, recipe.augment > 0, placed))
    report_alignment_failures(training, failures)
    validation = load_validation_pairs(collection, shape, fitted)
    return Dataset(anatomies, torch.from_numpy(numbering.groups if numbering else np.zeros(1, np.int64)), validation)
