"""The NIfTI header extension in which FreeSurfer keeps the two geometries of a warp."""

import struct

import nibabel as nib
import numpy as np

from hsganet.runtime.grids import Grid

_EXTENSION_CODE = 14
_WARP_INTENT, _VERSION = 3, 1
_TAG_GEOMETRY, _TAG_META, _TAG_SHEARED_GEOMETRY, _TAG_END = 10, 13, 15, -1
_RAS_DISPLACEMENT = 3


def warp_extension(moving: Grid, fixed: Grid) -> nib.nifti1.Nifti1Extension:
    records = (
        (_TAG_GEOMETRY, _geometry(moving, with_shear=False) + _geometry(fixed, with_shear=False)),
        (_TAG_SHEARED_GEOMETRY, _geometry(moving, with_shear=True) + _geometry(fixed, with_shear=True)),
        (_TAG_META, struct.pack(">iif", _RAS_DISPLACEMENT, 1, 0)),
        (_TAG_END, b"*"),  # Readers strip trailing zeros, so the extension must end in something else.
    )
    content = struct.pack(">cHB", b">", _WARP_INTENT, _VERSION)
    content += b"".join(struct.pack(">iq", tag, len(body)) + body for tag, body in records)
    return nib.nifti1.Nifti1Extension(_EXTENSION_CODE, content)


def _geometry(grid: Grid, with_shear: bool) -> bytes:
    """Valid flag, shape, voxel size, direction cosines, centre, perhaps shear, and an empty file name."""
    rotation, upper = np.linalg.qr(grid.affine[:3, :3])
    diagonal = np.diag(upper)
    centre = nib.affines.apply_affine(grid.affine, np.divide(grid.shape, 2))
    numbers = [*np.abs(diagonal), *(rotation * np.sign(diagonal)).ravel(order="F"), *centre]
    if with_shear:
        numbers += list((upper / diagonal[:, None])[np.triu_indices(3, 1)])
    return struct.pack(f">4i{len(numbers)}fi", 1, *grid.shape, *numbers, 0)
