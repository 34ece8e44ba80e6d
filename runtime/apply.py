"""Carrying a file through a saved result."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from hsganet.kernels import default_threads
from hsganet.runtime.contents import Content, check_scalar_volumes, infer_content
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path
from hsganet.runtime.folder import FIELD, result_files
from hsganet.runtime.formats import nifti
from hsganet.runtime.formats.itk import compute_world_to_itk
from hsganet.runtime.images import ImageFile, image_files
from hsganet.runtime.parallel import gather
from hsganet.runtime.spaces import collect_input_notes
from hsganet.runtime.tables import Table, load_table, parse_number, write_table
from hsganet.runtime.transform import DistantPointError, Transform, open_input, read_result_grids

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_AXES = ("x", "y", "z")


@dataclass(frozen=True)
class ApplySummary:
    description: str
    """How the input was interpreted."""
    notes: list[str]


def apply_result(
    result: Path,
    source: Path,
    output: Path,
    *,
    inverse: bool = False,
    labels: bool | None = None,
    series: bool = False,
    lps: bool | None = None,
    assume_orientation: str | None = None,
    accept_failed: bool = False,
    force: bool = False,
    threads: int | None = None,
) -> ApplySummary:
    """Write `source`, transformed by the result directory `result`, to `output`. The options are hsg-apply's."""
    moving, fixed = read_result_grids(result, accept_failed=accept_failed)
    source_grid, target_grid = (fixed, moving) if inverse else (moving, fixed)
    notes = [
        f"the result's {role} image: {note}"
        for role, grid in (("moving", moving), ("fixed", fixed))
        for note in grid.notes
    ]
    content: Table | ImageFile
    if source.suffix.lower() in _TABLE_SUFFIXES:
        if output.suffix.lower() != ".csv":
            raise InputError(f"{output}: will hold a table of points, so its name must end in .csv")
        content = load_table(source, _AXES)
        if lps is None and content.column("t") is not None:
            raise InputError(f"{source}: has columns x, y, z and t, as ANTs' tables in LPS do; say --lps or --ras")
        if lps is None and re.search(r"\bLPS\b", content.preamble, re.IGNORECASE):  # as 3D Slicer's markups do
            raise InputError(f"{source}: mentions LPS above its header, but the default is RAS; say --lps or --ras")
    else:
        content = open_input(source, "the input", source_grid, assume_orientation)
        check_scalar_volumes(content, series or bool(labels))
        notes += collect_input_notes(content, source_grid, target_grid)
        nifti.check_name(output)
    with atomic_path(output, [*image_files(source), result / FIELD]) as temporary:
        if output.exists():
            inputs = [source, *(result / name for name in result_files(result))]
            if any(path.exists() and output.samefile(path) for path in inputs):
                raise InputError(f"{output}: is the input or a part of the result; name another file")
            if not force:
                raise InputError(f"{output}: already exists; use --force to replace it")

        def load_transform() -> Transform:
            transform = Transform.load(result, force=accept_failed, threads=threads)
            return transform.inverse() if inverse else transform

        if isinstance(content, Table):
            return ApplySummary(_warp_table(load_transform(), content, temporary, bool(lps)), notes)
        jobs: list[Callable[[], Any]] = [load_transform, partial(_start_reading, content, labels)]
        transform, (volumes, labels) = gather(jobs, threads or default_threads())
        return ApplySummary(_warp_volumes(transform, content, volumes, temporary, labels), notes)


def _start_reading(file: ImageFile, labels: bool | None) -> tuple[Iterator[np.ndarray], bool]:
    """Read the first volume. Return an iterator over all of them, and whether they are labels."""
    volumes = file.volumes(exact=labels is not False)
    first_volume = next(volumes)
    if labels is None:
        content = infer_content(file, first_volume)
        if content is Content.AMBIGUOUS:
            raise InputError(
                f"{file.name}: its values could be labels or intensities; "
                "pass --labels for nearest-neighbour or --image for linear interpolation"
            )
        labels = content is Content.LABELS
    return itertools.chain([first_volume], volumes), labels


def _warp_volumes(
    transform: Transform, file: ImageFile, volumes: Iterator[np.ndarray], path: Path, labels: bool
) -> str:
    """A series is resampled one volume at a time, so its length costs no memory."""
    warped = transform.resample_volumes(file, volumes, nearest=labels)
    first_warped = next(warped)
    header = nifti.series_header(transform.fixed, first_warped.dtype, file)
    nifti.write_volumes(path, header, itertools.chain([first_warped], warped), transform.threads)
    kind = "labels, by nearest neighbour" if labels else "an image, interpolated linearly"
    volume_count = math.prod(file.extra_shape)
    return kind if volume_count == 1 else f"{volume_count} volumes, each as {kind}"


def _warp_table(transform: Transform, table: Table, path: Path, lps: bool) -> str:
    points = [
        [parse_number(record[axis], f"{table.path}: line {line}, column {axis}") for axis in _AXES]
        for line, record in table.records(_AXES).items()
    ]
    columns = [table.column(axis) for axis in _AXES]
    from_source, from_target = (
        compute_world_to_itk(grid) if lps else np.eye(4) for grid in (transform.moving, transform.fixed)
    )
    try:
        mapped = transform.warp_points(apply_affine(np.linalg.inv(from_source), points))
    except DistantPointError as error:
        raise InputError(f"{table.path}: the point on line {list(table.rows)[error.index]} {error.cause}") from error
    rows = []
    for row, point in zip(table.rows.values(), apply_affine(from_target, mapped), strict=True):
        moved = dict(zip(columns, point, strict=True))
        rows.append([f"{moved[index]:.4f}" if index in moved else cell for index, cell in enumerate(row)])
    write_table(path, table.header, rows)
    return f"{len(rows)} point{'s' * (len(rows) > 1)}, in {'LPS' if lps else 'RAS'} millimetres"
