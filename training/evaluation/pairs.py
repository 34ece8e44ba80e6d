"""Which pairs are evaluated."""

from dataclasses import dataclass

import numpy as np

from hsganet.runtime.errors import InputError
from hsganet.runtime.folder import image_stem
from hsganet.training.subjects import Collection, Subject


@dataclass(frozen=True)
class Pair:
    name: str
    moving: Subject
    fixed: Subject


def _names(subjects: list[Subject]) -> list[str]:
    """File names, or where those are alike folder names, or else numbers."""
    for names in ([image_stem(s.image) for s in subjects], [s.image.parent.name for s in subjects]):
        if len(set(names)) == len(names):
            return names
    return [f"{n}_{image_stem(subject.image)}" for n, subject in enumerate(subjects, 1)]


def choose_pairs(collection: Collection, split: str | None, atlases: int | None = None, seed: int = 0) -> list[Pair]:
    """All ordered pairs of a split or, as in the paper, every other subject to each of a few random atlases.

    Without `split`, it is the first of test, validation and train that has subjects.
    """
    split = split or next(name for name in ("test", "validation", "train") if collection.split(name))
    subjects = collection.split(split)
    if len(subjects) <= (atlases or 1):
        raise InputError(f"the {split} split has {len(subjects)} scans, and needs at least {(atlases or 1) + 1}")
    for subject in subjects:
        if subject.labels is None:
            raise InputError(f"{subject.image}: has no labels to score it by; list them in a table's labels column")
    names, everyone = _names(subjects), range(len(subjects))
    fixed = sorted(np.random.default_rng(seed).choice(everyone, atlases, replace=False)) if atlases else everyone
    moving = [n for n in everyone if not atlases or n not in fixed]
    return [Pair(f"{names[m]}_to_{names[f]}", subjects[m], subjects[f]) for f in fixed for m in moving if m != f]
