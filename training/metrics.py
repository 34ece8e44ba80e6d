"""How well two label maps agree, and how regular a transform is."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree


def dice(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Dice of the structures 1 to `count` (see `Structures.index`), NaN for one that neither map has."""
    sizes = sum(np.bincount(labels.ravel("K"), minlength=count + 1) for labels in (first, second))
    shared = np.bincount(first[first == second], minlength=count + 1)
    return np.divide(2 * shared, sizes, out=np.full(count + 1, np.nan), where=sizes > 0)[1:]


def _surfaces(labels: np.ndarray, affine: np.ndarray) -> dict[int, np.ndarray]:
    """For each structure, where its voxels that share a face with something else are, in millimetres."""
    faces = ndimage.generate_binary_structure(3, 1)
    low, high = (f(labels, footprint=faces, mode="constant") for f in (ndimage.minimum_filter, ndimage.maximum_filter))
    found = ndimage.value_indices(np.where(low != high, labels, 0), ignore_value=0)
    return {int(label): np.transpose(voxels) @ affine[:3, :3].T for label, voxels in found.items()}


def hausdorff95(first: np.ndarray, second: np.ndarray, affine: np.ndarray) -> float:
    """The larger of the two directed 95th-percentile surface distances in mm, averaged over the shared structures."""
    ours, theirs = _surfaces(first, affine), _surfaces(second, affine)

    def directed(points: np.ndarray, targets: np.ndarray) -> float:
        return float(np.percentile(KDTree(targets, balanced_tree=False).query(points)[0], 95))

    both = [max(directed(ours[n], theirs[n]), directed(theirs[n], ours[n])) for n in ours.keys() & theirs.keys()]
    return float(np.mean(both)) if both else float("nan")


def regularity(determinants: np.ndarray) -> tuple[float, float]:
    """The percentage of Jacobian determinants that fold, and SDlogJ: the deviation of the others' logarithms."""
    return float(100 * np.mean(determinants <= 0)), float(np.log(determinants[determinants > 0]).std())
