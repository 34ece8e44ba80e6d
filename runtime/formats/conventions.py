"""Where ITK and FSL locate the voxels of an image, for headers that they read differently from nibabel.

A transform file is only meaningful in the coordinates of the tool that applies it, so `Grid` records these readings.
"""

from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.quaternions import quat2mat

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])

_XFORM_SCANNER = 1
_ITK_TOLERANCE = 1e-4
_MIN_SQUARED_QUATERNION_SCALAR = 1e-7


class AmbiguousXformError(Exception):
    """The sform and the qform contradict each other, and ITK's choice between them depends on rounding errors."""


def compute_itk_affine(header: Any) -> np.ndarray | None:
    """Return the RAS affine, in the header's unit, that ITK 5's NiftiImageIO gives a NIfTI or Analyze header.

    ITK always takes the voxel size from pixdim, sign included. It takes the direction and the origin from the sform
    only if that has no shear, and has the scanner code, is the only transform, or matches the qform. It ignores SPM's
    origin and .mat file.

    Args:
        header: As stored, without nibabel's corrections.

    Returns:
        A 4 x 4 matrix, or None if ITK refuses the header.

    Raises:
        AmbiguousXformError: ITK's choice can't be predicted.
    """
    pixdim = header["pixdim"][1:4].astype(np.float64)
    spacing = np.where(np.isfinite(pixdim) & (pixdim != 0), pixdim, 1)
    sform_code, qform_code = _get_xform_codes(header)
    if not (sform_code or qform_code):
        return RAS_TO_LPS @ np.diag([*spacing, 1])

    xform = _compute_qform(header, np.where(spacing > 0, spacing, 1)) if qform_code else None
    if (
        sform_code
        and _is_orthogonal(sform := header.get_sform())
        and (xform is None or sform_code == _XFORM_SCANNER or _are_similar_xforms(sform, xform))
    ):
        xform = sform
    if xform is None or not np.isfinite(xform).all():
        return None
    return from_matvec(xform[:3, :3] / voxel_sizes(xform) * spacing, xform[:3, 3])


def is_fsl_neurological(header: Any) -> bool:
    """Return True if FSL's newimage library reverses the first axis when it loads an image with this header.

    It does so only if the header has an sform or a qform, and each one present has a positive determinant.
    """
    sform_code, qform_code = _get_xform_codes(header)
    if not (sform_code or qform_code) or (qform_code and header["pixdim"][0] < 0):
        return False
    return not sform_code or bool(np.linalg.det(header.get_sform()) > 0)


def _get_xform_codes(header: Any) -> tuple[int, int]:
    if not isinstance(header, nib.Nifti1Header):
        return 0, 0
    return max(0, int(header["sform_code"])), max(0, int(header["qform_code"]))


def _compute_qform(header: Any, spacing: np.ndarray) -> np.ndarray | None:
    """Follow nifti1_io, which normalizes a quaternion that nibabel rejects."""
    vector = np.array([header[f"quatern_{name}"] for name in "bcd"], np.float64)
    if not np.isfinite(vector).all():
        return None
    squared_scalar = 1 - vector @ vector
    scalar = np.sqrt(squared_scalar) if squared_scalar >= _MIN_SQUARED_QUATERNION_SCALAR else 0
    scales = spacing * (1, 1, -1 if header["pixdim"][0] < 0 else 1)
    return from_matvec(quat2mat([scalar, *vector]) * scales, np.array([header[f"qoffset_{name}"] for name in "xyz"]))


def _is_orthogonal(xform: np.ndarray) -> bool:
    if not (np.isfinite(xform).all() and (sizes := voxel_sizes(xform)).all()):
        return False
    directions = xform[:3, :3] / sizes
    return np.allclose(directions @ directions.T, np.eye(3), rtol=0, atol=_ITK_TOLERANCE)


def _are_similar_xforms(sform: np.ndarray, qform: np.ndarray) -> bool:
    """ITK compares the origins, the singular values and the left singular vectors, so it misses a reversed axis."""
    axis_signs = np.sign(np.sum(sform[:3, :3] * qform[:3, :3], axis=0))
    if not np.allclose(sform, qform * [*axis_signs, 1], rtol=0, atol=_ITK_TOLERANCE):
        return False
    # The signs of the singular vectors are reproducible only for a diagonal matrix.
    if axis_signs.min() < 0 and (sform[:3, :3] != np.diag(np.diag(sform)[:3])).any():
        raise AmbiguousXformError
    return True
