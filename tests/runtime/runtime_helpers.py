"""Images, known transforms and ways to run the commands, for the tests in this folder."""

import json
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from click.testing import CliRunner
from grids import motion, world
from nibabel.affines import apply_affine

from hsganet.kernels import Field
from hsganet.runtime import Transform
from hsganet.runtime.cli import apply, run
from hsganet.runtime.images import open_image

SCRIPTS = Path(sys.executable).parent


def nifti(voxels, affine):
    image = nib.Nifti1Image(voxels, affine, dtype=voxels.dtype)
    image.set_sform(affine, 1)
    image.set_qform(affine, 1)
    return image


def save(path, voxels, affine):
    nib.save(nifti(voxels, affine), path)
    return path


def voxels(image):
    return np.asarray((nib.load(image) if isinstance(image, Path) else image).dataobj)


def known_transform(mapping, moving, fixed):
    """The Transform whose fixed points go where `mapping` says, between two (array, affine) images."""
    grids = open_image(moving).grid, open_image(fixed).grid
    points = world(grids[1].shape, grids[1].affine)
    return Transform(Field((mapping(points) - points).astype(np.float32), grids[1].affine), *grids)


def write_result(directory, transform, causes=()):
    """Write a minimal result directory for `transform`. Any `causes` make its verdict a failure."""
    directory.mkdir()
    transform.save_field(directory / "composite_warp.nii.gz")
    content = {
        "format": "hsganet-result/1",
        "verdict": "fail" if causes else "pass",
        "causes": list(causes),
        "advice": [],
        "notes": [],
        "quality": {},
        "files": ["composite_warp.nii.gz"],
        **{role: {"path": None, "grid": getattr(transform, role).to_json()} for role in ("moving", "fixed")},
    }
    (directory / "report.json").write_text(json.dumps(content))
    return directory


def shifted(points):
    return np.add(points, (3, -5, 7))


def turned_and_bumped(points):
    bump = np.exp(-((points - (2, -3, 1)) ** 2).sum(-1, keepdims=True) / 128) * (2.0, -1.5, 1.0)
    return apply_affine(motion(15, axis=(3, -1, 2)), points) + bump


def dice(one, other):
    """The mean over the labels of `other`."""
    labels = np.unique(other[other != 0])
    return np.mean([2 * ((one == n) & (other == n)).sum() / ((one == n).sum() + (other == n).sum()) for n in labels])


def hsg_run(*arguments):
    return CliRunner().invoke(run.main, list(map(str, arguments)), catch_exceptions=False)


def hsg_apply(*arguments):
    return CliRunner().invoke(apply.main, list(map(str, arguments)), catch_exceptions=False)


def process(command, *arguments, limit=None):
    """Run a command as a user does. `limit` is an option of the shell's ulimit."""
    line = [SCRIPTS / command, *map(str, arguments)]
    if limit:
        line = ["bash", "-c", f'ulimit {limit} && exec "$@"', "bash", *line]
    return subprocess.run(line, capture_output=True, text=True)


def report(folder):
    return json.loads((folder / "report.json").read_text())


def snapshot(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(result, *words):
    status = result.returncode if isinstance(result, subprocess.CompletedProcess) else result.exit_code
    assert status == 2, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert str(word) in result.stderr
