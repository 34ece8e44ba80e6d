import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage

from hsganet.runtime.phantom import phantom_pair


@pytest.fixture(autouse=True)
def keep_torchs_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def subjects(tmp_path_factory):
    """A table of six labelled phantoms with 4 mm voxels, each in a space of its own: three train, three validate."""
    folder, rng = tmp_path_factory.mktemp("subjects"), np.random.default_rng(0)
    lines = ["image,labels,split"]
    for n in range(6):
        pair = phantom_pair((40, 48, 56), seed=n)
        affine = np.array([[-4.0, 0, 0, 80], [0, 0, 4, -110], [0, -4, 0, 90], [0, 0, 0, 1]])
        affine[:3, 3] += rng.normal(0, 10, 3)
        image = ndimage.gaussian_filter(pair.fixed, 0.4) * rng.uniform(100, 1000)
        nib.save(nib.Nifti1Image(image, affine), folder / f"s{n}.nii.gz")
        nib.save(nib.Nifti1Image(pair.fixed_labels, affine), folder / f"s{n}_labels.nii.gz")
        lines.append(f"s{n}.nii.gz,s{n}_labels.nii.gz,{'train' if n < 3 else 'validation'}")
    (folder / "subjects.csv").write_text("\n".join(lines))
    return folder / "subjects.csv"


@pytest.fixture(scope="session")
def label_maps(tmp_path_factory):
    """A directory of three heads made of ellipsoids, with FreeSurfer's label numbers and 4 mm voxels."""
    directory, rng = tmp_path_factory.mktemp("label_maps"), np.random.default_rng(0)
    affine = nib.affines.from_matvec(4 * np.eye(3), [-100, -120, -100])
    points = nib.affines.apply_affine(affine, np.moveaxis(np.indices((50, 60, 50)), 0, -1))
    ellipsoids = [  # label, centre and radii in mm
        (511, (0, 0, 0), (82, 102, 80)),
        (515, (0, 0, 0), (77, 97, 75)),
        (24, (0, 0, 0), (71, 91, 69)),
        (3, (0, 0, 8), (66, 85, 56)),
        (2, (0, 0, 8), (56, 74, 46)),
        (8, (0, -32, -40), (44, 28, 20)),
        (4, (0, 8, 18), (16, 34, 10)),
        (10, (0, -6, -4), (22, 14, 10)),
    ]
    for index in range(3):
        labels = np.zeros(points.shape[:3], np.int16)
        for label, center, radii in ellipsoids:
            labels[np.linalg.norm((points - center) / (radii * rng.uniform(0.98, 1.02, 3)), axis=-1) < 1] = label
        nib.save(nib.Nifti1Image(labels, affine), directory / f"map{index}.nii.gz")
    return directory
