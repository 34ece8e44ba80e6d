"""Labelled scans spoilt in the ways that users' scans are. Each change takes and returns a Subject."""

import csv
from dataclasses import dataclass, replace
from functools import partial

import nibabel as nib
import numpy as np
from grids import motion
from nibabel.affines import apply_affine
from scipy import ndimage

from hsganet import kernels
from hsganet.kernels import Volume


@dataclass(frozen=True)
class Subject:
    data: np.ndarray  # float32, with white matter near 1; the axes run L, A, S
    labels: np.ndarray
    affine: np.ndarray

    @property
    def volume(self):
        return Volume(self.data, self.affine)

    @property
    def spacing(self):
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def millimetres(self):
        """Each axis's coordinate from the middle of the array, ready to broadcast."""
        axes = np.ogrid[tuple(slice(side) for side in self.data.shape)]
        return [((i - i.mean()) * step).astype(np.float32) for i, step in zip(axes, self.spacing, strict=True)]


def validation_subjects(data):
    folder = data / "miccai2012"
    merged = np.zeros(256, np.uint8)
    for row in csv.DictReader((folder / "structures28.csv").read_text().splitlines()):
        merged[int(row["label"])] = int(row["merged"])
    subjects = []
    for row in csv.DictReader((folder / "subjects.csv").read_text().splitlines()):
        if row["split"] != "train":
            image = nib.load(folder / row["image"])
            values = image.get_fdata(dtype=np.float32)
            labels = merged[np.asarray(nib.load(folder / row["labels"]).dataobj).astype(np.uint8)]
            subjects.append(Subject(values / np.median(values[labels == 2]), labels, image.affine))
    return subjects


def dice(moving, fixed, field):
    """The mean over the structures that either image shows."""
    warped = kernels.resample(Volume(moving.labels, moving.affine), field, nearest=True)
    pairs = warped.ravel("F").astype(np.uint16) * 256 + fixed.labels.ravel("F")
    counts = np.bincount(pairs, minlength=256**2).reshape(256, 256)
    sizes = (counts.sum(0) + counts.sum(1))[1:]
    return np.mean(2 * np.diag(counts)[1:][sizes > 0] / sizes[sizes > 0])


def unchanged(s):
    return s


def moved(s, degrees=0, shift=(0, 0, 0), scale=(1, 1, 1), axis=(1, 2, 3)):
    """Changes only the header."""
    middle = motion(shift=apply_affine(s.affine, np.array(s.data.shape) / 2))
    return replace(s, affine=middle @ motion(degrees, shift, scale, axis) @ np.linalg.inv(middle) @ s.affine)


def thick(s, millimetres):
    factors = np.maximum(np.round(np.array(millimetres) / s.spacing).astype(int), 1)
    kept = tuple(slice(f // 2, None, f) for f in factors)
    grid = motion(scale=factors, shift=(factors - 1) / 2)
    return Subject(ndimage.uniform_filter(s.data, factors)[kept], s.labels[kept], s.affine @ grid)


def cut(s, axis, start=0.0, end=1.0):
    """A field of view that ends inside the brain."""
    first, last = (round(share * s.data.shape[axis]) for share in (start, end))
    kept = (slice(None),) * axis + (slice(first, last),)
    return Subject(s.data[kept], s.labels[kept], s.affine @ motion(shift=first * np.eye(3)[axis]))


def erased(s, axis, past):
    keep = s.millimetres()[axis] < past
    return replace(s, data=s.data * keep, labels=s.labels * keep)


def noisy(s, sigma):
    real, imaginary = sigma * np.random.default_rng(0).standard_normal((2, *s.data.shape), np.float32)
    return replace(s, data=np.hypot(s.data + real, imaginary))


def biased(s, strength):
    x, y, z = s.millimetres()
    return replace(s, data=s.data * np.exp(strength / 2 * (np.sin(x / 50 + y / 70) + np.cos(z / 40 + 1))))


def blurred(s, millimetres):
    return replace(s, data=ndimage.gaussian_filter(s.data, millimetres / s.spacing))


def ghosted(s, share):
    return replace(s, data=s.data + share * np.roll(s.data, s.data.shape[1] // 3, 1))


def recontrasted(s, csf, grey, white):
    values = np.interp(s.data, (0.25, 0.65, 1), (csf, grey, white)).astype(np.float32)
    return replace(s, data=values * (s.data > 0))


def enhanced(s):
    """Bright vessels and dura, as after gadolinium."""
    a, b = ndimage.gaussian_filter(
        np.random.default_rng(1).standard_normal((2, *s.data.shape), np.float32), (0, *(4 / s.spacing))
    )
    vessels = np.hypot(a, b) < a.std() * np.where(s.data < 0.45, 0.6, 0.1)
    return replace(s, data=np.where(vessels & (s.data > 0), np.float32(2.2), s.data))


def lesioned(s, radius, value):
    x, y, z = s.millimetres()
    ball = ((x - 25) ** 2 + (y - 15) ** 2 + (z - 15) ** 2 < radius**2) & (s.data > 0)
    return replace(s, data=np.where(ball, np.float32(value), s.data))


def shuffled(s, millimetres):
    """Slabs of slices in the wrong order."""
    slabs = np.array_split(np.arange(s.data.shape[2]), round(s.data.shape[2] * s.spacing[2] / millimetres))
    order = np.concatenate([slabs[i] for i in np.random.default_rng(2).permutation(len(slabs))])
    return replace(s, data=s.data[:, :, order], labels=s.labels[:, :, order])


def bent(s, millimetres):
    x, y, z = np.broadcast_arrays(*s.millimetres())
    offset = millimetres * np.stack([np.sin(y / 14), np.sin(z / 14), np.sin(x / 14)], -1)
    field = kernels.Field(offset, s.affine)
    labels = kernels.resample(Volume(s.labels, s.affine), field, nearest=True)
    return replace(s, data=kernels.resample(s.volume, field), labels=labels)


def with_skull(s, neck=0):
    """Adds bone, a bright scalp and `neck` millimetres of neck."""
    below, around = np.round((12 + neck) / s.spacing[2]).astype(int), np.round(12 / s.spacing).astype(int)
    pad = [(around[0],) * 2, (around[1],) * 2, (below, around[2])]
    s = Subject(np.pad(s.data, pad), np.pad(s.labels, pad), s.affine @ motion(shift=[-p[0] for p in pad]))
    coarse = ndimage.distance_transform_edt(s.data[::2, ::2, ::2] == 0, 2 * s.spacing).astype(np.float32)
    halves = np.ix_(*(np.arange(side) // 2 for side in s.data.shape))
    depth = ndimage.uniform_filter(coarse, 3)[halves]
    shell = np.interp(depth, (0, 3, 5, 7, 9, 12, 15, 17), (0.25, 0.1, 0.4, 0.1, 0.7, 1.6, 0.7, 0))
    x, y, z = s.millimetres()
    muscle = 0.6 + 0.25 * np.sin(x / 6 + s.data.sum() % 6) * np.sin(y / 7)
    column = (x**2 + y**2 < 58**2) & (z < 0) & (depth > 9) & (neck > 0)
    return replace(s, data=np.where(s.data > 0, s.data, np.where(column, muscle, shell)).astype(np.float32))


def then(first, second):
    return lambda s: second(first(s))


# name: (change to the moving scan, change to the fixed scan)
ORDINARY = {
    "as they are": (unchanged, unchanged),
    "300 mm and 40 degrees away": (partial(moved, degrees=40, shift=(200, -200, 100)), unchanged),
    "6 mm axial slices": (partial(thick, millimetres=(1, 1, 6)), unchanged),
    "6 mm slices, crossed": (partial(thick, millimetres=(6, 1, 1)), partial(thick, millimetres=(1, 6, 1))),
    "3 mm voxels": (partial(thick, millimetres=(3, 3, 3)), partial(thick, millimetres=(3, 3, 3))),
    "contrast-enhanced": (enhanced, unchanged),
    "bias field": (partial(biased, strength=0.4), unchanged),
    "5% noise": (partial(noisy, sigma=0.05), partial(noisy, sigma=0.05)),
    "both heads": (with_skull, with_skull),
    "both heads, one long neck": (with_skull, then(partial(with_skull, neck=100), partial(noisy, sigma=0.03))),
}

TURNED = {
    "on its side": (partial(moved, degrees=90, axis=(0, 1, 0)), unchanged),
    "face down": (partial(moved, degrees=90, axis=(1, 0, 0)), unchanged),
    "back to front": (partial(moved, degrees=180, axis=(0, 0, 1)), unchanged),
    "upside down": (partial(moved, degrees=180, axis=(1, 0, 0)), unchanged),
    "axes permuted": (partial(moved, degrees=120, axis=(1, 1, 1)), unchanged),
    "turned obliquely": (partial(moved, degrees=135, axis=(2, -1, 1)), unchanged),
    "fixed face down": (unchanged, partial(moved, degrees=-90, axis=(1, 0, 0))),
    "fixed back to front": (unchanged, partial(moved, degrees=180, axis=(0, 0, 1))),
    "head on its side": (then(partial(with_skull, neck=60), partial(moved, degrees=90, axis=(0, 1, 0))), with_skull),
}

inverted = partial(recontrasted, csf=1, grey=0.6, white=0.25)
SPOILT = {
    "inverted contrast": (inverted, unchanged),
    "T2-like fixed": (unchanged, partial(recontrasted, csf=1, grey=0.45, white=0.3)),
    "FLAIR-like": (partial(recontrasted, csf=0.1, grey=1, white=0.7), unchanged),
    "no contrast": (partial(recontrasted, csf=1, grey=1, white=1), unchanged),
    "skull on moving": (with_skull, unchanged),
    "skull on fixed": (unchanged, partial(with_skull, neck=60)),
    "top missing": (partial(cut, axis=2, end=0.8), unchanged),
    "lower half missing": (partial(cut, axis=2, start=0.5), unchanged),
    "cerebellum missing": (partial(cut, axis=2, start=0.33), unchanged),
    "fixed front missing": (unchanged, partial(cut, axis=1, end=0.7)),
    "a slab": (partial(cut, axis=2, start=0.4, end=0.6), unchanged),
    "opposite ends": (partial(cut, axis=1, end=0.55), partial(cut, axis=1, start=0.45)),
    "one hemisphere": (partial(erased, axis=0, past=0), unchanged),
    "one side erased": (partial(erased, axis=0, past=25), unchanged),
    "fixed front erased": (unchanged, partial(erased, axis=1, past=20)),
    "voxels 1.4 times too large": (partial(moved, scale=(1.4, 1.4, 1.4)), unchanged),
    "voxels half their size": (partial(moved, scale=(0.5, 0.5, 0.5)), unchanged),
    "slices twice too far apart": (partial(moved, scale=(1, 1, 2)), unchanged),
    "metres for millimetres": (partial(moved, scale=(1e-3, 1e-3, 1e-3)), unchanged),
    "15% noise": (partial(noisy, sigma=0.15), unchanged),
    "40% noise": (partial(noisy, sigma=0.4), unchanged),
    "100% noise": (partial(noisy, sigma=1.0), unchanged),
    "severe bias field": (partial(biased, strength=1.2), unchanged),
    "3 mm blur": (partial(blurred, millimetres=3), unchanged),
    "7 mm blur": (partial(blurred, millimetres=7), unchanged),
    "14 mm slices": (partial(thick, millimetres=(1, 1, 14)), unchanged),
    "ghosting": (partial(ghosted, share=0.6), unchanged),
    "bright lesion": (partial(lesioned, radius=22, value=1.8), unchanged),
    "huge cavity": (partial(lesioned, radius=45, value=0.2), unchanged),
    "shuffled slabs": (partial(shuffled, millimetres=20), unchanged),
    "bent by 6 mm": (partial(bent, millimetres=6), unchanged),
    "bent by 14 mm": (partial(bent, millimetres=14), unchanged),
}

HARD = TURNED | SPOILT
# A mean Dice over mostly deep structures hardly shows these defects, so they may fail the verdict whatever their Dice.
MAY_FAIL = {"one hemisphere", "one side erased", "fixed front erased", "shuffled slabs", "40% noise", "100% noise"}


def pair(name, subjects):
    """The named case, on one of the ordered pairs of `subjects`: each case has its own."""
    cases = ORDINARY | HARD
    index = list(cases).index(name)
    count = len(subjects)
    first, second = index % count, (index + 1 + index // count % (count - 1)) % count
    return cases[name][0](subjects[first]), cases[name][1](subjects[second])
