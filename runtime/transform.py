"""A transform between two images, and what can be carried through it."""

import itertools
import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from numpy.typing import ArrayLike

from hsganet import kernels
from hsganet.runtime import folder
from hsganet.runtime.contents import check_scalar_volumes
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import StrPath, atomic_path
from hsganet.runtime.formats import fields, nifti
from hsganet.runtime.grids import Grid
from hsganet.runtime.headers import MissingOrientationError
from hsganet.runtime.images import Image, ImageFile, ImageLike, matches_assumed_grid, open_image
from hsganet.runtime.spaces import (
    MAX_POINT_DISTANCE_MM,
    check_image_space,
    collect_input_notes,
    measure_distance_outside,
)


class DistantPointError(InputError):
    """The point at `index` is too far outside both images for the transform to say anything about it."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(index, cause)
        self.index, self.cause = index, cause

    def __str__(self) -> str:
        return f"points[{self.index}] {self.cause}"


class Transform:
    """Carries images, labels and points from the moving image's space to the fixed image's."""

    def __init__(self, field: kernels.Field | None, moving: Grid, fixed: Grid, threads: int | None = None) -> None:
        self._field, self.moving, self.fixed = field, moving, fixed
        self.threads = threads or kernels.default_threads()
        self._device = kernels.CPU
        self._input_paths: list[StrPath] = []  # A saved field is no more readable than these.

    @staticmethod
    def load(result: StrPath, *, force: bool = False, threads: int | None = None) -> "Transform":
        """The transform in a result folder. One that failed its quality checks is refused without `force`."""
        moving, fixed = read_result_grids(result, accept_failed=force)
        return Transform._read(Path(result, folder.FIELD), moving, fixed, "itk", threads)

    @staticmethod
    def load_field(
        path: StrPath,
        moving: ImageLike,
        fixed: ImageLike,
        format: str = "itk",
        *,
        assume_orientation: str | None = None,
        threads: int | None = None,
    ) -> "Transform":
        """The transform in any tool's displacement field, on the grid of `fixed`.

        `assume_orientation` gives the axis codes of `moving` and `fixed` if their headers have none.
        """
        moving_grid, fixed_grid = (
            open_image(image, name, assume_orientation=assume_orientation).grid
            for image, name in ((moving, "the moving image"), (fixed, "the fixed image"))
        )
        return Transform._read(path, moving_grid, fixed_grid, format, threads)

    @staticmethod
    def _read(path: StrPath, moving: Grid, fixed: Grid, format: str, threads: int | None) -> "Transform":
        transform = Transform(fields.read_field(path, moving, fixed, format), moving, fixed, threads)
        if isinstance(path, str | os.PathLike):
            transform._input_paths = [path]
        return transform

    @property
    def field(self) -> kernels.Field:
        """At each fixed voxel, the displacement in RAS millimetres to the matching moving point."""
        assert self._field is not None
        return self._field

    def warp_image(
        self, image: ImageLike, *, series: bool = False, assume_orientation: str | None = None
    ) -> nib.Nifti1Image:
        """Interpolate an image or a series linearly onto the fixed grid, as float32.

        NaN voxels are left out of the interpolation. Notes on the input are issued as warnings.

        Args:
            image: In the moving image's space, on any grid.
            series: States that a 4-D image that could hold vectors or tensors holds scalar volumes.
            assume_orientation: Axis codes such as "LAS", for a header without an orientation.
        """
        file = open_input(image, "the image", self.moving, assume_orientation)
        check_scalar_volumes(file, series)
        return self._warp(file, nearest=False, warn=not isinstance(image, Image))

    def warp_labels(self, labels: ImageLike, *, assume_orientation: str | None = None) -> nib.Nifti1Image:
        """As `warp_image`, by nearest neighbour, so the values stay exact."""
        file = open_input(labels, "the labels", self.moving, assume_orientation)
        check_scalar_volumes(file, series=True)
        return self._warp(file, nearest=True, warn=not isinstance(labels, Image))

    def warp_points(self, points: ArrayLike) -> np.ndarray:
        """Where (N, 3) points of the moving image, in RAS millimetres, lie in the fixed image.

        Raises:
            DistantPointError: A point is over 30 mm outside the moving image, and maps as far outside the fixed one.
        """
        points = _as_points(points)
        mapped = self._map_points(points)
        with np.errstate(all="ignore"):
            distances = measure_distance_outside(self.moving, points)
            is_near = np.fmin(distances, measure_distance_outside(self.fixed, mapped)) <= MAX_POINT_DISTANCE_MM
        if not (is_valid := is_near & np.isfinite(mapped).all(axis=1)).all():
            index = int(is_valid.argmin())
            raise DistantPointError(
                index,
                f"is {distances[index]:.4g} mm outside the image that this transform starts from, too far to map "
                f"(the limit is {MAX_POINT_DISTANCE_MM:.0f} mm); check its unit, its axes and the direction",
            )
        return mapped

    def _map_points(self, points: np.ndarray) -> np.ndarray:
        return kernels.unmap_points(self.field, points)

    def inverse(self) -> "Transform":
        """The transform with the two images' roles swapped."""
        return _Inverse(self)

    def jacobian(self) -> nib.Nifti1Image:
        """At each fixed voxel, the moving volume that it draws on over its own: above 1 where the moving is larger."""
        return self._on_fixed_grid(kernels.jacobian(self.field, threads=self.threads, device=self._device))

    def save_field(self, path: StrPath, format: str = "itk") -> None:
        nifti.check_name(path)
        with atomic_path(path, self._input_paths) as temporary:
            fields.write_field(temporary, self.field, self.moving, self.fixed, format)

    def resample(self, voxels: np.ndarray, grid: Grid, nearest: bool, *, keep_nan: bool = True) -> np.ndarray:
        """Return 3-D `voxels` on the fixed grid. The background is 0, or with `keep_nan` NaN if `voxels` has any."""
        background = np.nan if keep_nan and voxels.dtype.kind == "f" and np.isnan(voxels.min()) else 0.0
        image = kernels.Volume(voxels, grid.affine)
        return kernels.resample(
            image, self.field, nearest=nearest, background=background, threads=self.threads, device=self._device
        )

    def resample_volumes(self, file: ImageFile, volumes: Iterator[np.ndarray], nearest: bool) -> Iterator[np.ndarray]:
        """Lazily resample the `volumes` of `file`, after checking on the first that it is in the moving space."""
        first = next(volumes)
        warped = self.resample(first, file.grid, nearest)
        check_image_space(file, first, warped, self.moving, self.fixed)
        return itertools.chain([warped], (self.resample(voxels, file.grid, nearest) for voxels in volumes))

    def _warp(self, file: ImageFile, nearest: bool, warn: bool) -> nib.Nifti1Image:
        warped = list(self.resample_volumes(file, file.volumes(exact=nearest), nearest))
        if warn:
            for note in collect_input_notes(file, self.moving, self.fixed):
                warnings.warn(note, stacklevel=3)
        if len(warped) == 1:
            return self._on_fixed_grid(warped[0])
        series = np.stack([volume.T for volume in warped]).T.reshape(self.fixed.shape + file.extra_shape, order="F")
        return nifti.as_nibabel(series, nifti.series_header(self.fixed, series.dtype, file))

    def _on_fixed_grid(self, voxels: np.ndarray) -> nib.Nifti1Image:
        return nifti.as_nibabel(voxels, nifti.make_header(self.fixed, voxels.dtype))


class _Inverse(Transform):
    """Points need only the forward field, so the inverse one is solved for when something first asks for it."""

    def __init__(self, forward: Transform) -> None:
        super().__init__(None, forward.fixed, forward.moving, forward.threads)
        self._forward, self._device, self._input_paths = forward, forward._device, forward._input_paths

    @property
    def field(self) -> kernels.Field:
        if self._field is None:
            grid = self.fixed.shape, self.fixed.affine
            self._field = kernels.invert(self._forward.field, *grid, threads=self.threads, device=self._device)
        return self._field

    def _map_points(self, points: np.ndarray) -> np.ndarray:
        return kernels.map_points(self._forward.field, points)

    def inverse(self) -> Transform:
        return self._forward


def read_result_grids(result: StrPath, *, accept_failed: bool) -> tuple[Grid, Grid]:
    """Return the moving and the fixed grid of a result directory. A failed result needs `accept_failed`."""
    report = folder.read_report(Path(result))
    if report is None:
        raise InputError(f"{result}: isn't a result folder of hsg-run: it has no readable {folder.REPORT}")
    moving, fixed = (
        Grid.from_json(report[side].get("grid"), f"{Path(result, folder.REPORT)}: is damaged: {side}.grid")
        for side in ("moving", "fixed")
    )
    if report["verdict"] != "pass" and not accept_failed:
        raise InputError(
            f"{result}: failed its quality checks ({', '.join(report['causes'])}); "
            "pass --accept-failed (force=True in Python) to apply it regardless"
        )
    return moving, fixed


def open_input(image: ImageLike, name: str, source: Grid, assume_orientation: str | None) -> ImageFile:
    """Open the input of a transform that starts from the grid `source`.

    An image without an orientation inherits the one that was assumed for `source`, if it has the same voxels.
    """
    try:
        file = open_image(image, name, assume_orientation=assume_orientation)
    except MissingOrientationError:
        file = open_image(image, name, assume_orientation=source.assumed_orientation)
        if not matches_assumed_grid(file.grid, source):
            raise
    if matches_assumed_grid(file.grid, source) and not file.grid.same_voxels_as(source):
        return replace(file, grid=replace(source, notes=file.grid.notes))
    return file


def _as_points(points: ArrayLike) -> np.ndarray:
    array = np.asarray(points, np.float64)
    if array.ndim != 2 or array.shape[1] != 3 or not np.isfinite(array).all():
        raise InputError(f"points must be finite numbers of shape (N, 3); these have shape {array.shape}")
    return array
