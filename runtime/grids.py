"""Where an image's voxels lie, and how a header says so."""

import itertools
import operator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import nibabel as nib
import numpy as np
from nibabel.affines import apply_affine, voxel_sizes

from hsganet.kernels import MAX_SIDE
from hsganet.runtime.errors import InputError

MILLIMETRES = {"meter": 1000.0, "mm": 1.0, "micron": 0.001}
ASSUMED_PREFIX = "assumed "
XFORM_ALIGNED = 2
_XFORM_CODES = range(1, 6)
_AFFINE_KEYS = ("affine", "itk_affine")
_MAX_EXTENT_MM = 10_000


@dataclass(frozen=True, eq=False)
class Grid:
    """`affine` maps voxel indices to RAS millimetres. The other fields let outputs keep their input's header."""

    shape: tuple[int, int, int]
    affine: np.ndarray
    zooms: tuple[float, ...]
    """The header's own voxel size, in its own unit. FSL goes by this rather than by the affine."""
    unit: str = "mm"
    space: int = XFORM_ALIGNED
    """The NIfTI code of the world space: scanner, aligned, Talairach, MNI or template."""
    placed_by: str = "affine"
    notes: tuple[str, ...] = ()
    itk_affine: np.ndarray | None = None
    """Voxel indices to RAS millimetres as ITK reads the header, where that differs from `affine`."""
    fsl_neurological: bool | None = None
    """Whether FSL reverses the first axis, where the determinant of `affine` says otherwise."""

    @classmethod
    def checked(cls, shape: tuple[int, ...], affine: Any, name: str) -> Self:
        affine = np.array(affine, dtype=np.float64)
        if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.allclose(affine[3], [0, 0, 0, 1]):
            raise InputError(f"{name}: its affine isn't a 4 x 4 matrix of finite numbers that ends in 0 0 0 1")
        zooms = voxel_sizes(affine)
        if abs(np.linalg.det(affine[:3, :3])) <= 1e-4 * zooms.prod():
            raise InputError(f"{name}: its affine is singular, so its voxels have no place in space")
        if max(shape) > MAX_SIDE:
            raise InputError(f"{name}: has {max(shape):,} voxels along one side, over the limit of {MAX_SIDE:,}")
        if (extent := (zooms * shape).max()) > _MAX_EXTENT_MM:
            raise InputError(f"{name}: is {extent / 1000:.0f} m across, so its header's voxel size or unit is wrong")
        return cls((int(shape[0]), int(shape[1]), int(shape[2])), affine, tuple(zooms.tolist()))

    @classmethod
    def from_json(cls, stored: Any, name: str) -> Self:
        """Return the grid that `to_json` stored, or raise InputError with `name` if any field is invalid."""
        try:
            shape, zooms = tuple(map(operator.index, stored["shape"])), tuple(map(float, stored["zooms"]))
            if len(shape) != 3 or min(shape) < 1 or len(zooms) != 3 or not np.isfinite(zooms).all():
                raise ValueError(f"shape is {shape} and zooms are {zooms}")
            arrays = {key: cls.checked(shape, stored[key], name).affine for key in _AFFINE_KEYS if key in stored}
            grid = cls(**{**stored, **arrays, "shape": shape, "zooms": zooms, "notes": tuple(stored["notes"])})
            if grid.unit not in MILLIMETRES or operator.index(grid.space) not in _XFORM_CODES:
                raise ValueError(f"unit is {grid.unit!r} and space is {grid.space!r}")
            if not all(isinstance(text, str) for text in (grid.placed_by, *grid.notes)):
                raise TypeError("placed_by and notes must be strings")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{name}: {error!r}") from error
        return grid

    def to_json(self) -> dict[str, Any]:
        """Return the fields that aren't None, as JSON types."""
        fields = {key: value for key, value in asdict(self).items() if value is not None}
        return {key: value.tolist() if key in _AFFINE_KEYS else value for key, value in fields.items()}

    def to_itk_grid(self) -> "Grid":
        """Return the same voxels, located where ITK reads them from the header."""
        if self.itk_affine is None:
            return self
        return replace(self, affine=self.itk_affine, itk_affine=None, fsl_neurological=None)

    @property
    def header_affine(self) -> np.ndarray:
        """The affine in the header's unit, which is what nibabel shows."""
        return np.diag([1 / MILLIMETRES[self.unit]] * 3 + [1]) @ self.affine

    @property
    def sheared(self) -> bool:
        directions = self.affine[:3, :3] / voxel_sizes(self.affine)
        return not np.allclose(directions.T @ directions, np.eye(3), rtol=0, atol=1e-4)

    @property
    def assumed_orientation(self) -> str | None:
        """The axis codes that the user stated, if the header had no orientation."""
        return self.placed_by.removeprefix(ASSUMED_PREFIX) if self.placed_by.startswith(ASSUMED_PREFIX) else None

    def find_reorientation(self, other: "Grid") -> np.ndarray | None:
        """Return the axis permutation and flips that turn an array on this grid into one on `other`.

        The result is a (3, 2) nibabel orientation, or None if the two grids have different voxel centres.
        """
        orientation = nib.io_orientation(np.linalg.inv(other.affine) @ self.affine)
        if np.isnan(orientation).any():
            return None
        x_size, y_size, z_size = (self.shape[axis] for axis in np.argsort(orientation[:, 0]))
        affine = self.affine @ nib.orientations.inv_ornt_aff(orientation, self.shape)
        return orientation if other.same_voxels_as(Grid((x_size, y_size, z_size), affine, ())) else None

    def same_voxels_as(self, other: "Grid") -> bool:
        return self.shape == other.shape and self.gap(other.affine) < 0.05 * voxel_sizes(self.affine).min()

    def gap(self, affine: np.ndarray) -> float:
        """The farthest, in mm, that another affine puts any voxel from where this one does."""
        corners = np.array(list(itertools.product(*((0, side - 1) for side in self.shape))))
        return float(np.linalg.norm(apply_affine(self.affine - affine, corners), axis=1).max())

    def __str__(self) -> str:
        sizes = " x ".join(f"{size:.3g}" for size in voxel_sizes(self.affine))
        origin = ", ".join(f"{value:.1f}" for value in self.affine[:3, 3])
        return f"{' x '.join(map(str, self.shape))} voxels of {sizes} mm, {get_axis_codes(self.affine)}, from {origin}"


def get_axis_codes(affine: np.ndarray) -> str:
    """Return the direction in which each array axis increases, such as "LAS". A degenerate axis is "?"."""
    return "".join(code or "?" for code in nib.aff2axcodes(affine))
