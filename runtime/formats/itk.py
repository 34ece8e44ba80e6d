"""ITK and ANTs affines: y = M (x - c) + c + t, in LPS, from fixed points to moving points."""

import re
from pathlib import Path

import numpy as np

from hsganet.runtime.errors import InputError
from hsganet.runtime.files import StrPath
from hsganet.runtime.formats import matlab
from hsganet.runtime.formats.conventions import RAS_TO_LPS
from hsganet.runtime.grids import Grid

_AFFINE_KIND = re.compile(r"(AffineTransform|MatrixOffsetTransformBase)_(double|float)_3_3")
_TEXT_MAGIC = b"#Insight Transform File"
_MAX_BYTES = 1 << 16


def compute_world_to_itk(grid: Grid | None) -> np.ndarray:
    """Return the 4 x 4 matrix from RAS millimetres to ITK's physical points in the image on `grid`.

    For None, or a header that ITK and nibabel read alike, this is the change from RAS to LPS.
    """
    if grid is None or grid.itk_affine is None:
        return RAS_TO_LPS
    return RAS_TO_LPS @ grid.itk_affine @ np.linalg.inv(grid.affine)


def write_affine(path: Path, affine: np.ndarray, moving: Grid | None = None, fixed: Grid | None = None) -> None:
    """Write the 4 x 4 RAS matrix from `fixed` points to `moving` points as a MATLAB level 4 file, as ANTs does."""
    lps = compute_world_to_itk(moving) @ affine @ np.linalg.inv(compute_world_to_itk(fixed))
    parameters = matlab.encode_vector("AffineTransform_double_3_3", np.append(lps[:3, :3], lps[:3, 3]))
    path.write_bytes(parameters + matlab.encode_vector("fixed", np.zeros(3)))


def read_affine(path: StrPath, moving: Grid | None = None, fixed: Grid | None = None) -> np.ndarray:
    """Return the 4 x 4 RAS matrix from `fixed` points to `moving` points in an ITK .mat, .txt or .tfm file."""
    try:
        with open(path, "rb") as stream:
            content = stream.read(_MAX_BYTES)
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error
    try:
        kinds, parameters, centre = _parse_text(content) if _TEXT_MAGIC in content[:64] else _parse_matlab(content)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{path}: isn't an ITK affine (.mat or .txt, as ANTs writes); an image or FSL's matrix won't do"
        ) from error
    if len(kinds) != 1 or not _AFFINE_KIND.fullmatch(kinds[0]) or (len(parameters), len(centre)) != (12, 3):
        raise InputError(f"{path}: holds {', '.join(kinds)}, where one 3-D AffineTransform is needed")
    lps = np.eye(4)
    lps[:3, :3] = parameters[:9].reshape(3, 3)
    lps[:3, 3] = parameters[9:] + centre - lps[:3, :3] @ centre
    return np.linalg.inv(compute_world_to_itk(moving)) @ lps @ compute_world_to_itk(fixed)


def _parse_text(content: bytes) -> tuple[list[str], np.ndarray, np.ndarray]:
    entries = re.findall(r"^(\w+): *(.*?)\s*$", content.decode("utf-8-sig"), re.MULTILINE)
    parameters, centre = (np.array(dict(entries)[key].split(), float) for key in ("Parameters", "FixedParameters"))
    kinds = [value for key, value in entries if key == "Transform" and not value.startswith("Composite")]
    return kinds, parameters, centre


def _parse_matlab(content: bytes) -> tuple[list[str], np.ndarray, np.ndarray]:
    variables = matlab.parse_variables(content)
    kinds = [name for name, _ in variables if name != "fixed"]
    values = {"fixed" if name == "fixed" else "parameters": array.ravel() for name, array in variables}
    return kinds, values["parameters"], values["fixed"]
