"""Packs the built product, its small dependencies and a few MICCAI 2012 subjects for a GPU machine with no network.

python -m benchmarks.gpu.pack DATA -o hsganet-gpu.tar.gz
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import click

from benchmarks.gpu.validation import CPU_RESULTS, STRUCTURES, SUBJECTS, run_cohort
from hsganet.training.subjects import read_subjects

MAX_PACK_BYTES = 60_000_000
ROOT_NAME = "hsganet-gpu"
_SOURCE_ROOT = Path(__file__).resolve().parents[2]
#: What a PyTorch image lacks. It is expected to have torch, numpy, scipy and protobuf.
_DEPENDENCIES = ("click", "fireants", "isal", "nibabel", "tensorboardX", "tqdm")
_TRAINING_SUBJECT_COUNT = 2
_LAUNCHER = """#!/bin/sh
root=$(dirname "$(readlink -f "$0")")
export PATH="$root/site/bin:$PATH" PYTHONPATH="$root/site${PYTHONPATH:+:$PYTHONPATH}" HSG_CUDA_DIR="$root/cuda"
exec python3 -P -m benchmarks.gpu.run "$root/data" "$@"
"""


def install_packages(site: Path, python_version: str, extra_wheels: tuple[Path, ...]) -> None:
    """Install the product, `_DEPENDENCIES` and `extra_wheels` into `site`, for CPython `python_version`."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    with tempfile.TemporaryDirectory() as wheel_directory:
        subprocess.run([*pip, "wheel", "--no-deps", "-w", wheel_directory, _SOURCE_ROOT], check=True)
        options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--ignore-requires-python"]
        options += ["--python-version", python_version, "--target", str(site)]
        replaced = {wheel.name.split("-")[0].lower() for wheel in extra_wheels}
        names = [name for name in _DEPENDENCIES if name.lower() not in replaced]
        wheels = [*Path(wheel_directory).iterdir(), *extra_wheels]
        subprocess.run([*pip, "install", *options, *wheels, *names], check=True)
    for script in (site / "bin").iterdir():  # pip writes this interpreter's path into the first line
        script.write_text("#!/usr/bin/env python3\n" + script.read_text().partition("\n")[2])
    for test_directory in list(site.glob("nibabel/**/tests")):
        shutil.rmtree(test_directory)
    shutil.copytree(Path(__file__).parent, site / "benchmarks" / "gpu", ignore=shutil.ignore_patterns("__pycache__"))


def copy_subjects(source: Path, target: Path, validation_count: int) -> None:
    """Copy the first training and validation subjects of the data set in `source`, with their two tables."""
    collection = read_subjects(source / SUBJECTS)
    subjects = collection.split("train")[:_TRAINING_SUBJECT_COUNT] + collection.split("validation")[:validation_count]
    target.mkdir()
    for path in (source / STRUCTURES, *(path for subject in subjects for path in (subject.image, subject.labels))):
        shutil.copyfile(path, target / path.name)
    with (target / SUBJECTS).open("w", newline="") as table:
        rows = ((subject.image.name, subject.labels.name, subject.split) for subject in subjects)
        csv.writer(table).writerows([("image", "labels", "split"), *rows])


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("-o", "--output", default=f"{ROOT_NAME}.tar.gz", show_default=True, type=Path)
@click.option("--python", "python_version", default="3.12", show_default=True, help="The GPU machine's Python.")
@click.option("--subjects", "validation_count", default=4, show_default=True, type=click.IntRange(2, 4))
@click.option("--sm", type=int, help="Compile the CUDA kernels here, for this architecture.")
@click.option("--wheel", "extra_wheels", multiple=True, type=click.Path(exists=True, path_type=Path), help="Add this.")
def main(
    data: Path, output: Path, python_version: str, validation_count: int, sm: int | None, extra_wheels: tuple[Path, ...]
) -> None:
    """Pack the product with subjects from DATA/miccai2012, and with their Dice on this CPU as the reference."""
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary, ROOT_NAME)
        install_packages(root / "site", python_version, extra_wheels)
        copy_subjects(data / "miccai2012", root / "data", validation_count)
        (root / "data" / CPU_RESULTS).write_text(json.dumps(run_cohort(root / "data", "--device", "cpu")))
        if sm:
            environment = os.environ | {"HSG_CUDA_DIR": str(root / "cuda")}
            subprocess.run([sys.executable, "-m", "hsganet.kernels.build", f"--sm={sm}"], env=environment, check=True)
        (root / "run").write_text(_LAUNCHER)
        (root / "run").chmod(0o755)
        with tarfile.open(output, "w:gz", compresslevel=6) as archive:
            archive.add(root, ROOT_NAME)
    size = output.stat().st_size
    if size > MAX_PACK_BYTES:
        raise click.ClickException(f"{output} has {size:,} bytes, over the limit of {MAX_PACK_BYTES:,}")
    click.echo(f"{output}: {size / 1e6:.1f} MB. Unpack it, and run {ROOT_NAME}/run -o results")


if __name__ == "__main__":
    main()
