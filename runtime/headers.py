"""Derives a grid from an image header, and refuses a header that has no orientation."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from nibabel.openers import ImageOpener
from nibabel.spatialimages import SpatialImage

from hsganet.runtime.errors import InputError
from hsganet.runtime.formats import conventions, matlab
from hsganet.runtime.grids import ASSUMED_PREFIX, MILLIMETRES, XFORM_ALIGNED, Grid, get_axis_codes

_UNIT_CODES = {1: "meter", 3: "micron"}
_MIN_REPORTED_GAP_MM = 0.1
_MIN_ITK_GAP_MM = 0.01
_MGH_RAS_FLAG = slice(28, 30)
_MAX_SPM_MAT_BYTES = 1 << 24
_FLIP_X = np.diag([-1.0, 1.0, 1.0, 1.0])


class MissingOrientationError(InputError):
    """The header has no orientation, and the caller stated none."""


def parse_orientation(axis_codes: str) -> str:
    """Return `axis_codes` in upper case, after checking that it names each anatomical axis once, as "LAS" does."""
    codes = axis_codes.strip().upper()
    if len(codes) != 3 or not all(set(codes) & set(pair) for pair in ("LR", "PA", "IS")):
        raise InputError(
            f"{axis_codes!r} isn't an orientation: give the direction in which each array axis increases, "
            "with one letter each of L/R, P/A and I/S, such as LAS"
        )
    return codes


def read_grid(image: SpatialImage, name: str, assume_orientation: str | None, *, is_unmodified: bool) -> Grid:
    """Return the grid that nibabel reads, in millimetres, with a note on each choice or assumption.

    Args:
        image: A NIfTI, Analyze or MGH image.
        name: What messages call the image.
        assume_orientation: Upper-case axis codes. Used only if the header has no orientation.
        is_unmodified: `image` was just loaded, so its file holds the header that other tools will read.
    """
    header: Any = image.header
    is_nifti = isinstance(header, nib.Nifti1Header)
    unit = _UNIT_CODES.get(int(header["xyzt_units"]) % 8, "mm") if is_nifti else "mm"
    to_mm = np.diag([MILLIMETRES[unit]] * 3 + [1])
    sform_code, qform_code = (int(header["sform_code"]), int(header["qform_code"])) if is_nifti else (0, 0)
    affine, placed_by = _select_affine(image, name, assume_orientation)
    grid = Grid.checked(image.shape[:3], to_mm @ affine, name)
    zooms = tuple(float(size) for size in header.get_zooms()[:3])
    grid = replace(grid, zooms=zooms, unit=unit, space=sform_code or qform_code or XFORM_ALIGNED, placed_by=placed_by)

    if isinstance(header, nib.AnalyzeHeader) and (is_nifti or image.get_filename()):
        grid = _add_tool_conventions(grid, _read_stored_header(image) if is_unmodified else header, name)

    notes = []
    if grid.assumed_orientation:
        notes.append(f"The header gives no orientation, so {grid.assumed_orientation} was assumed, as requested.")
    if sform_code and qform_code:
        notes += _describe_xform_conflict(grid, header, to_mm)
    if grid.sheared:
        has_itk_grid = grid.itk_affine is not None
        notes.append(f"The grid is sheared. ITK and ANTs {'ignore the shear' if has_itk_grid else 'refuse it'}.")
    return replace(grid, notes=tuple(notes))


def _read_stored_header(image: Any) -> Any:
    """Return the header without nibabel's corrections, such as the removal of pixdim's sign."""
    header_class = type(image.header)
    with image.file_map.get("header", image.file_map["image"]).get_prepare_fileobj("rb") as stream:
        return header_class(stream.read(header_class.sizeof_hdr), check=False)


def _add_tool_conventions(grid: Grid, header: Any, name: str) -> Grid:
    """Return `grid` with ITK's and FSL's readings of `header`, where they differ from nibabel's."""
    try:
        itk_affine = conventions.compute_itk_affine(header)
    except conventions.AmbiguousXformError:
        raise InputError(
            f"{name}: its sform and qform have the same origin but reverse an axis, so tools disagree on its "
            "orientation; copy the correct one over the other, as fslorient -copysform2qform does"
        ) from None
    if itk_affine is not None:
        itk_affine = np.diag([MILLIMETRES[grid.unit]] * 3 + [1]) @ itk_affine
        if grid.gap(itk_affine) > _MIN_ITK_GAP_MM:
            grid = replace(grid, itk_affine=Grid.checked(grid.shape, itk_affine, name).affine)
    if (is_neurological := conventions.is_fsl_neurological(header)) != (np.linalg.det(grid.affine) > 0):
        grid = replace(grid, fsl_neurological=is_neurological)
    return grid


def _select_affine(image: SpatialImage, name: str, assume_orientation: str | None) -> tuple[np.ndarray, str]:
    """Return the affine in the header's unit, and the value for `Grid.placed_by`."""
    header: Any = image.header
    affine = header.get_best_affine() if image.affine is None else image.affine
    if isinstance(header, nib.Nifti1Header):
        if header["sform_code"] or header["qform_code"]:
            return affine, "sform" if header["sform_code"] else "qform"
        cause = "its sform_code and qform_code are both 0"
    elif not (filename := image.get_filename()) and image.affine is not None:
        return affine, "header"  # The caller built the image from this affine.
    elif isinstance(image, nib.MGHImage):
        if filename and _read_mgh_ras_flag(filename):
            return affine, "header"
        cause = "its goodRASFlag is 0"
    elif filename and (spm_affines := _read_spm_affines(filename)):
        if "mat" in spm_affines:
            return spm_affines["mat"], "mat"
        # SPM99's M excludes the left-right flip, which was a setting of each installation.
        candidates = {get_axis_codes(each): each for each in (_FLIP_X @ spm_affines["M"], spm_affines["M"])}
        if assume_orientation not in candidates:
            raise MissingOrientationError(
                f"{name}: its .mat file has M but no mat, so left and right are undefined; "
                f"pass --assume-orientation (assume_orientation in Python) with {' or '.join(candidates)}"
            )
        return candidates[assume_orientation], ASSUMED_PREFIX + assume_orientation
    else:
        cause = "it is an Analyze image without an SPM .mat file"
    if assume_orientation is None:
        raise MissingOrientationError(
            f"{name}: has no orientation ({cause}), so left and right could be swapped; state the direction of each "
            "array axis with --assume-orientation (assume_orientation in Python), such as LAS or RAS"
        )
    return _reorient_affine(affine, assume_orientation), ASSUMED_PREFIX + assume_orientation


def _reorient_affine(affine: np.ndarray, axis_codes: str) -> np.ndarray:
    """Return an axis-aligned affine with `axis_codes`, and the voxel sizes and origin voxel of `affine`."""

    def build_directions(codes: str) -> np.ndarray:
        world_axes, signs = nib.orientations.axcodes2ornt(codes).T
        return from_matvec(np.eye(3)[:, world_axes.astype(int)] * signs)

    if not np.isfinite(affine).all():
        return affine  # Grid.checked refuses it.
    return build_directions(axis_codes) @ build_directions(get_axis_codes(affine)).T @ affine


def _read_mgh_ras_flag(filename: str) -> bool:
    """nibabel substitutes a default orientation and sets the flag, so read it from the file."""
    with ImageOpener(filename) as stream:
        return any(stream.read(_MGH_RAS_FLAG.stop)[_MGH_RAS_FLAG])


def _read_spm_affines(image_filename: str) -> dict[str, np.ndarray]:
    """Return `mat` and `M` from the .mat file beside an Analyze image, converted to zero-based indices."""
    image_path = Path(image_filename.removesuffix(".gz").removesuffix(".GZ"))
    path = image_path.with_suffix(".MAT" if image_path.suffix.isupper() else ".mat")
    if not path.is_file():
        return {}
    with path.open("rb") as stream:
        content = stream.read(_MAX_SPM_MAT_BYTES)
    try:
        variables = {key: values for key, values in matlab.parse_variables(content) if key in ("mat", "M")}
    except ValueError as error:
        raise InputError(f"{path}: should hold SPM's orientation of {image_path.name}, but is {error}") from error
    affines = {}
    for key, values in variables.items():
        stack = np.atleast_3d(values)
        if stack.shape[:2] != (4, 4) or stack.ndim != 3 or not stack.size or not np.isfinite(stack).all():
            raise InputError(f"{path}: {key} isn't a 4 x 4 matrix of finite numbers")
        if not np.allclose(stack, stack[..., :1]):
            raise InputError(f"{path}: {key} differs between volumes; reslice the series in SPM first")
        affines[key] = stack[..., 0] @ from_matvec(np.eye(3), np.ones(3))
    return affines


def _describe_xform_conflict(grid: Grid, header: nib.Nifti1Header, to_mm: np.ndarray) -> list[str]:
    try:
        qform = to_mm @ header.get_qform()
    except ValueError:  # The quaternion isn't a rotation.
        return []
    if not (gap := grid.gap(qform)) > _MIN_REPORTED_GAP_MM:
        return []
    mirrored = ", and disagree on left and right" if np.linalg.det(qform) * np.linalg.det(grid.affine) < 0 else ""
    return [f"The sform and the qform are up to {gap:.1f} mm apart{mirrored}. The sform was used, as nibabel does."]
