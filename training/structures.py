"""Which labels are scored, and the structures that they merge into."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hsganet.runtime.errors import InputError
from hsganet.runtime.tables import parse_number, read_table

_SETS = Path(__file__).parent / "structure_sets"
_MOST_LABELS = 10_000


@dataclass(frozen=True)
class Structures:
    """Which labels are scored, and as what. Several labels may merge into one structure."""

    merged: dict[int, int]  # label -> structure
    names: dict[int, str]  # structure -> name, in the order they are reported

    def index(self, labels: np.ndarray) -> np.ndarray:
        """Each voxel's structure as 1, 2, ... in the order of `names`, and 0 where it has none."""
        position = {structure: n for n, structure in enumerate(self.names, 1)}
        known = np.array(sorted(self.merged))
        targets = np.array([position[self.merged[label]] for label in known], np.min_scalar_type(len(position)))
        nearest = np.searchsorted(known, labels).clip(max=len(known) - 1)
        return np.where(known[nearest] == labels, targets[nearest], 0)


def every_label(label_maps: Iterable[np.ndarray]) -> Structures:
    """Each label other than 0 as a structure of its own."""
    labels = sorted({int(label) for labels in label_maps for label in np.unique(labels)} - {0})
    if not labels:
        raise InputError("the label maps hold nothing but 0")
    if len(labels) > _MOST_LABELS:
        raise InputError(
            f"the label maps hold {len(labels):,} values, past the limit of {_MOST_LABELS:,}: are they images?"
        )
    return Structures({label: label for label in labels}, {label: str(label) for label in labels})


def _whole(cell: str, path: Path) -> int:
    number = parse_number(cell, str(path))
    if not number.is_integer():
        raise InputError(f"{path}: {cell!r} isn't a whole number")
    return int(number)


def read_structures(source: Path | str) -> Structures:
    """One of the named sets, or a table with the column label and, optionally, merged and name."""
    named = {path.stem: path for path in sorted(_SETS.glob("*.csv"))}
    path = named.get(str(source).lower(), Path(source))
    if not path.exists():
        raise InputError(f"{source}: is no file, and none of the named sets {', '.join(named)}")
    merged: dict[int, int] = {}
    names: dict[int, str] = {}
    for row in read_table(path, ["label"], ["merged", "name"]):
        label, structure = (_whole(cell, path) for cell in (row["label"], row["merged"] or row["label"]))
        if merged.setdefault(label, structure) != structure:
            raise InputError(f"{path}: label {label} is merged into both {merged[label]} and {structure}")
        names[structure] = row["name"] or str(structure)
    return Structures(merged, dict(sorted(names.items())))
