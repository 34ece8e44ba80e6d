"""Slices along the world's axes, whatever the order and the tilt of the voxels."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes

from hsganet import kernels

PIXELS = 320
_SLAB = (PIXELS, PIXELS, 3)
#: The world directions of a picture's columns and rows, and the letters for its left, right, top and bottom.
_VIEWS = {
    "axial": ((1, 0, 0), (0, -1, 0), "LRAP"),
    "coronal": ((1, 0, 0), (0, 0, -1), "LRSI"),
    "sagittal": ((0, 1, 0), (0, 0, -1), "PASI"),
}


@dataclass(frozen=True)
class Plane:
    """The middle of a slab three pixels thick, which is the least that has a Jacobian."""

    name: str
    letters: str
    affine: np.ndarray
    """From (column, row, depth) to the fixed image's world."""

    def world(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return apply_affine(self.affine, np.stack(np.broadcast_arrays(columns, rows, 1), -1))

    def shifted(self, shift: np.ndarray) -> kernels.Field:
        return kernels.Field(np.broadcast_to(shift.astype(np.float32), (*_SLAB, 3)), self.affine)

    def cut(self, field: kernels.Field) -> kernels.Field:
        """The same transform, on the slab."""
        indices = np.indices(_SLAB, sparse=True)
        points = sum(
            (index[..., None] * self.affine[:3, axis] for axis, index in enumerate(indices)), self.affine[:3, 3]
        )
        points = points.reshape(-1, 3)
        displacements = kernels.map_points(field, points) - points
        return kernels.Field(displacements.astype(np.float32).reshape(*_SLAB, 3), self.affine)


def foreground_box(scan: kernels.Scan) -> tuple[np.ndarray, float]:
    """The centre of the bright voxels, and the side of a cube about it that holds them."""
    volume, (low, high) = scan.volume, scan.window
    steps = np.maximum(1, 3 / voxel_sizes(volume.affine)).astype(int)
    bright = np.argwhere((volume.data[:: steps[0], :: steps[1], :: steps[2]] - low) / (high - low) > 0.2) * steps
    if len(bright) < 100:
        bright = np.array([(0, 0, 0), volume.data.shape])
    strays = len(bright) // 5000
    least, most = np.sort(apply_affine(volume.affine, bright), axis=0)[[strays, -1 - strays]]
    return (least + most) / 2, 1.2 * float((most - least).max())


def planes_through(centre: np.ndarray, side: float) -> list[Plane]:
    # The axial plane is raised to the ventricles, and the sagittal one moved out of the fissure.
    through = {"axial": (0, 0, 0.05), "coronal": (0, 0, 0), "sagittal": (-0.06, 0, 0)}
    planes = []
    for name, (across, down, letters) in _VIEWS.items():
        axes = np.transpose([across, down, np.cross(across, down)]) * side / PIXELS
        corner = centre + np.multiply(through[name], side) - axes @ np.subtract(_SLAB, 1) / 2
        planes.append(Plane(name, letters, from_matvec(axes, corner)))
    return planes


def middle(slab: np.ndarray) -> np.ndarray:
    """The picture's (rows, columns)."""
    return slab[:, :, 1].T


def sample(scan: kernels.Scan, slab: kernels.Field) -> np.ndarray:
    """The scan through a field on a slab, windowed to [0, 1]."""
    low, high = scan.window
    values = middle(kernels.resample(scan.volume, slab, background=low, threads=1))
    return np.clip((values - low) / (high - low), 0, 1)
