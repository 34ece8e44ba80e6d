"""Which scans there are: a table, a folder of scans, or a public dataset as it is distributed."""

from dataclasses import dataclass, replace
from pathlib import Path

from hsganet.runtime.errors import InputError
from hsganet.runtime.images import ImageFile, open_3d
from hsganet.runtime.tables import read_table, table_path
from hsganet.training.structures import Structures, read_structures

SPLITS = ("train", "validation", "test")
_ALIASES = {"": "train", "training": "train", "val": "validation", "valid": "validation", "testing": "test"}
_SCAN_SUFFIXES = (".nii", ".nii.gz", ".mgz")


@dataclass(frozen=True)
class Subject:
    image: Path
    labels: Path | None = None
    split: str = "train"
    assume_orientation: str | None = None  # axis codes, for files whose headers have no orientation

    def open_image(self) -> ImageFile:
        """Check the header of `image`."""
        return open_3d(self.image, "the image", assume_orientation=self.assume_orientation)

    def open_labels(self) -> ImageFile:
        """Check the header of `labels`, which are then read in the axis order of `image`."""
        assert self.labels is not None
        return open_3d(self.labels, "the labels", like=self.open_image(), assume_orientation=self.assume_orientation)


@dataclass(frozen=True)
class Collection:
    subjects: list[Subject]
    structures: Structures | None = None  # None: every label is a structure
    aligned: bool = False  # already in one space, so no affine is searched for

    def split(self, name: str) -> list[Subject]:
        return [subject for subject in self.subjects if subject.split == name]


def _table(path: Path) -> Collection:
    subjects: dict[Path, Subject] = {}
    for row in read_table(path, ["image"], ["labels", "split"]):
        split = _ALIASES.get(row["split"].lower(), row["split"].lower())
        if split not in SPLITS:
            raise InputError(f"{path}: split {row['split']!r} is none of {', '.join(SPLITS)}")
        image = table_path(path, row["image"])
        if image in subjects:
            raise InputError(f"{path}: lists {row['image']} twice")
        subjects[image] = Subject(image, table_path(path, row["labels"]) if row["labels"] else None, split)
    return Collection(list(subjects.values()))


def _oasis(files: list[tuple[Path, Path]]) -> Collection:
    """The paper's 255 scans to train on and 20 to validate on, here in the order of their numbers, then the test."""
    splits = ["train"] * 255 + ["validation"] * 20 + ["test"] * len(files)
    subjects = [Subject(*pair, split) for pair, split in zip(files, splits, strict=False)]
    return Collection(subjects, read_structures("oasis-seg35"), aligned=True)


def _folder(root: Path) -> Collection:
    if images := sorted(root.glob("OASIS_*/aligned_norm.nii.gz")):  # neurite
        return _oasis([(image, image.with_name("aligned_seg35.nii.gz")) for image in images])
    if images := sorted(root.glob("imagesTr/OASIS_*.nii.gz")):  # Learn2Reg
        return _oasis([(image, root / "labelsTr" / image.name) for image in images])
    lpba = "S*/S*.delineation.skullstripped.hdr"
    if images := sorted([*root.glob(lpba), *root.glob(f"delineation_space/{lpba}")]):
        subjects = [Subject(i, i.with_name(i.name.replace("skullstripped", "structure.label")), "test") for i in images]
        return Collection(subjects, read_structures("lpba56"))
    scans = (path for path in root.iterdir() if path.name.lower().endswith(_SCAN_SUFFIXES) and path.name[0] != ".")
    return Collection([Subject(path) for path in sorted(scans)])


def read_subjects(
    source: Path, structures: Path | str | None = None, assume_orientation: str | None = None
) -> Collection:
    """The subjects in a table with the columns image, labels and split, or in a folder."""
    found = _folder(source) if source.is_dir() else _table(source)
    if not found.subjects:
        raise InputError(f"{source}: holds no scans")
    subjects = [replace(subject, assume_orientation=assume_orientation) for subject in found.subjects]
    return Collection(subjects, read_structures(structures) if structures else found.structures, found.aligned)
