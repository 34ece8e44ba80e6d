"""The pairs that are measured: the validation scans, clean and degraded, LPBA40, and pairs of other sizes."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.processing import resample_to_output
from scipy import ndimage

from hsganet.training.evaluation.pairs import Pair, choose_pairs
from hsganet.training.structures import Structures, read_structures
from hsganet.training.subjects import Collection, Subject, read_subjects

Scan = tuple[np.ndarray, np.ndarray, np.ndarray]  # image, labels, affine
HEAD = "heads/chris_t1.nii.gz"
SIZES = {"1mm": "1 mm", "untuned": "1 mm, other subjects", "2mm": "2 mm", "head": "0.5 mm head"}
_LATERAL_VENTRICLES = (49, 50, 51, 52)


def _bias(rng: np.random.Generator, image: np.ndarray, labels: np.ndarray, affine: np.ndarray) -> Scan:
    """A smooth gain that reaches 30% inside the brain."""
    field = ndimage.zoom(rng.normal(size=(4, 4, 4)), np.array(image.shape) / 4, order=2)
    return image * (1 + 0.3 * field / np.abs(field[image > 0]).max()), labels, affine


def _noise(rng: np.random.Generator, image: np.ndarray, labels: np.ndarray, affine: np.ndarray) -> Scan:
    """Rician noise at 5% of the white matter's brightness."""
    real, imaginary = rng.normal(0, 0.05 * np.percentile(image[image > 0], 90), (2, *image.shape))
    return np.hypot(image + real, imaginary), labels, affine


def _thick(rng: np.random.Generator, image: np.ndarray, labels: np.ndarray, affine: np.ndarray) -> Scan:
    """Three slices averaged into one."""
    to_old = nib.affines.from_matvec(np.diag([1, 1, 3]), [0, 0, 1])
    return ndimage.uniform_filter1d(image, 3, 2)[:, :, 1::3], labels[:, :, 1::3], affine @ to_old


def _wide_mask(rng: np.random.Generator, image: np.ndarray, labels: np.ndarray, affine: np.ndarray) -> Scan:
    """A 3 mm rim of patchy tissue. The scans come stripped, so it has to be made up."""
    rim = (image == 0) & (ndimage.distance_transform_edt(image == 0) <= 3)
    texture = ndimage.gaussian_filter(rng.normal(size=image.shape), 2)
    return image + rim * np.median(image[image > 0]) * (0.45 + 0.2 * texture / texture.std()).clip(0), labels, affine


def _ventricles(rng: np.random.Generator, image: np.ndarray, labels: np.ndarray, affine: np.ndarray) -> Scan:
    """The lateral ventricles pushed outwards in small steps, until they have three times their volume."""
    ventricles = np.isin(labels, _LATERAL_VENTRICLES).astype(np.float32)
    points, grown = np.indices(image.shape, np.float32), ventricles
    while grown.sum() < 3 * ventricles.sum():
        inwards = np.array(np.gradient(ndimage.gaussian_filter(grown, 5)))
        step = np.indices(image.shape, np.float32) + 0.8 * inwards / np.abs(inwards).max()
        points = np.array([ndimage.map_coordinates(axis, step, order=1, mode="nearest") for axis in points])
        grown = ndimage.map_coordinates(ventricles, points, order=1)
    return ndimage.map_coordinates(image, points, order=1), ndimage.map_coordinates(labels, points, order=0), affine


_CHANGES: dict[str, Callable[..., Scan]] = {
    "bias": _bias,
    "noise": _noise,
    "thick-slices": _thick,
    "wide-mask": _wide_mask,
    "ventricles": _ventricles,
}
CASES = ("validation", *_CHANGES, "lpba40")


def _changed(subject: Subject, case: str, folder: Path) -> Subject:
    assert subject.labels is not None
    paths = folder / subject.image.name, folder / subject.labels.name
    if not paths[1].exists():
        source, rng = nib.load(subject.image), np.random.default_rng(list(subject.image.name.encode()))
        labels = np.asarray(nib.load(subject.labels).dataobj)
        image, labels, affine = _CHANGES[case](rng, source.get_fdata(dtype=np.float32), labels, source.affine)
        folder.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(image.round().astype(np.int16), affine), paths[0])
        nib.save(nib.Nifti1Image(labels, affine), paths[1])
    return Subject(*paths)


def collection(data: Path) -> Collection:
    return read_subjects(data / "miccai2012" / "subjects.csv", data / "miccai2012" / "structures28.csv")


def miccai(data: Path, case: str, work: Path) -> tuple[list[Pair], Structures | None]:
    """The 12 ordered validation pairs. A change applies to both images, but `ventricles` to the moving one only."""
    subjects = collection(data)
    pairs = choose_pairs(subjects, "validation")
    if case in _CHANGES:
        sides = ("moving",) if case == "ventricles" else ("moving", "fixed")
        pairs = [replace(p, **{side: _changed(getattr(p, side), case, work / case) for side in sides}) for p in pairs]
    return pairs, subjects.structures


def lpba40(table: Path) -> tuple[list[Pair], Structures]:
    """Each subject of a table to the next, scored without the cerebellum and brain stem, which some copies blank."""
    every = read_structures("lpba56")
    names = {label: name for label, name in every.names.items() if label < 181}
    pairs = [Pair(f"{n}", *both) for n, both in enumerate(pairwise(read_subjects(table).subjects))]
    return pairs, Structures({label: label for label in names}, names)


def resampled(subject: Subject, millimetres: float, folder: Path) -> Subject:
    assert subject.labels is not None
    for path, order in ((subject.image, 1), (subject.labels, 0)):
        nib.save(resample_to_output(nib.load(path), millimetres, order), folder / path.name)
    return Subject(folder / subject.image.name, folder / subject.labels.name)


def _heads(source: Path, folder: Path) -> Pair:
    """A head at 0.5 mm, and its mirror image as the other person. Bands of its intensity stand in for labels."""
    head = resample_to_output(nib.load(source), 0.5, 1)
    voxels = np.asarray(head.dataobj)
    files = {"moving": voxels[::-1], "labels": (voxels[::-1] / voxels.max() * 8).astype(np.uint8), "fixed": voxels}
    moving, labels, fixed = paths = [folder / f"head_{name}.nii.gz" for name in files]
    for path, content in zip(paths, files.values(), strict=True):
        nib.save(nib.Nifti1Image(content, head.affine), path)
    return Pair("head", Subject(moving, labels), Subject(fixed, labels))


def sized(data: Path, size: str, count: int, folder: Path) -> tuple[list[Pair], Structures | None]:
    """`count` pairs of a 1 mm set of SIZES, or one of another. No timing was tuned on the training scans."""
    pairs, structures = miccai(data, "validation", folder)
    if size == "head":
        return [_heads(data / HEAD, folder)], None
    if size == "2mm":
        return [Pair(pairs[0].name, *(resampled(s, 2, folder) for s in (pairs[0].moving, pairs[0].fixed)))], structures
    if size == "untuned":
        pairs = [Pair(a.image.name, a, b) for a, b in pairwise(collection(data).split("train"))]
    return pairs[:: len(pairs) // count][:count], structures
