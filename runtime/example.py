"""A small synthetic pair, for someone who has no scans at hand."""

from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat

from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path, writing
from hsganet.runtime.formats import nifti
from hsganet.runtime.grids import Grid
from hsganet.runtime.images import load_labels
from hsganet.runtime.phantom import Shape, phantom_affine, phantom_pair


def example_images(shape: Shape = (106, 128, 150), seed: int = 0) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Two scans and their labels, each as (array, affine). The moving head is deformed, turned and shifted."""
    pair = phantom_pair(shape, seed)
    fixed = phantom_affine(shape)
    moving = from_matvec(euler2mat(*np.radians([7, -4, 9])), [6, -9, 4]) @ fixed
    return {
        "moving": ((pair.moving * 1000).astype(np.int16), moving),
        "fixed": ((pair.fixed * 700).astype(np.int16), fixed),
        "moving_labels": (pair.moving_labels, moving),
        "fixed_labels": (pair.fixed_labels, fixed),
    }


def write_example(folder: Path) -> dict[str, Path]:
    """Write the example's files. No file is replaced, unless by an equal one."""
    images = example_images()
    paths = {name: folder / f"{name}.nii.gz" for name in images}
    for name, path in paths.items():
        if path.exists() and not _holds(path, *images[name]):
            raise InputError(f"{path}: already exists; name another folder")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, (voxels, affine) in images.items():
        header = nifti.make_header(Grid.checked(voxels.shape, affine, name), voxels.dtype)
        with atomic_path(paths[name]) as temporary:
            nifti.write_volumes(temporary, header, [voxels], threads=1)
    return paths


def _holds(path: Path, voxels: np.ndarray, affine: np.ndarray) -> bool:
    image = load_labels(path)
    return np.array_equal(image.data, voxels) and np.allclose(image.grid.affine, affine, atol=1e-4)
