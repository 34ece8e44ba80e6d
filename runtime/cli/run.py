"""hsg-run"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hsganet.runtime.cli.base import PATH, brief_command, threads_option
from hsganet.runtime.errors import InputError
from hsganet.runtime.formats import FORMATS

if TYPE_CHECKING:
    from hsganet.runtime.cohort.table import Outcome

FAILED_CHECKS = 3


@brief_command
@click.argument("files", nargs=-1, type=PATH, metavar="[MODEL] MOVING FIXED")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="The result folder.  [default: <moving>_to_<fixed>]")
@click.option("--labels", type=PATH, help="A label map of MOVING, to warp too.")
@click.option("--inverse", is_flag=True, help="Also write the inverse field.")
@click.option("--jacobian", is_flag=True, help="Also write the Jacobian determinant.")
@click.option("--qc", is_flag=True, help="Also write qc.html, a page to check the result by eye.")
@click.option(
    "--format",
    "formats",
    type=click.Choice(FORMATS, case_sensitive=False),
    multiple=True,
    help="Write the field in this format as well as ITK's. May be repeated.",
)
@click.option("--refine", is_flag=True, help="Fit the finest detail too, in a few more seconds on the CPU.")
@click.option("--init", type=PATH, metavar="AFFINE", help="An ITK or ANTs affine to start from.")
@click.option("--affine-only", is_flag=True, help="Stop after the affine.")
@click.option("--no-affine", is_flag=True, help="Take the images as aligned already, by their headers or by --init.")
@click.option("--moving-mask", type=PATH, help="Non-zero where MOVING may drive the registration, as in ANTs.")
@click.option("--fixed-mask", type=PATH, help="The same for FIXED.")
@click.option("--lesion-mask", type=PATH, help="Non-zero inside a lesion of MOVING, which then keeps its shape.")
@click.option(
    "--assume-orientation",
    metavar="AXES",
    help="The voxel axes, such as LAS or RAS, of an image whose header has no orientation.",
)
@click.option("--allow-reorientation", is_flag=True, help="Accept an affine that rotates by more than 70 degrees.")
@click.option("--backend", metavar="NAME", help="openvino, onnxruntime, tensorrt or pytorch.  [default: by MODEL]")
@click.option("--device", metavar="cpu|cuda:N", help="Where the network runs.  [default: cpu; cuda:0 for a plan]")
@threads_option
@click.option("--force", is_flag=True, help="Replace an earlier result.")
@click.option("--pairs", type=PATH, metavar="CSV", help="Register each row of a table with columns moving and fixed.")
@click.option("--jobs", type=click.IntRange(1, 256), metavar="N", help="With --pairs: share the threads among N pairs.")
@click.option("--scheduler", metavar="ADDRESS", help="With --pairs: run on the Dask cluster at this address.")
def main(
    files: tuple[Path, ...],
    output: Path | None,
    pairs: Path | None,
    jobs: int | None,
    scheduler: str | None,
    backend: str | None,
    device: str | None,
    threads: int | None,
    inverse: bool,
    jacobian: bool,
    qc: bool,
    formats: tuple[str, ...],
    **options: Any,
) -> None:
    """Register the brain scan MOVING to FIXED.

    MODEL is an .onnx, .plan or .pt file. Without it, the bundled model runs on the CPU.

    Exits 0 when registered, 2 on bad input, and 3 when a result failed its quality checks.
    """
    scans = 0 if pairs else 2
    if len(files) not in (scans, scans + 1):
        raise InputError(
            f"give [MODEL] MOVING FIXED, or [MODEL] --pairs CSV -o DIR, not {len(files)} files; see --help"
        )
    if (jobs or scheduler) and (not pairs or (jobs and scheduler)):
        raise InputError("give either --jobs or --scheduler, and only with --pairs")
    model = files[0] if len(files) > scans else None

    from hsganet.runtime.registrar import choose_stages
    from hsganet.runtime.registration import Extras

    choose_stages(options["affine_only"], options["no_affine"], options["refine"])
    options["extras"] = Extras(inverse, jacobian, qc, formats)
    settings = {"model": model, "backend": backend, "device": device, "threads": threads}
    if pairs:
        passed = _run_cohort(pairs, output, settings, options, jobs or 1, scheduler)
    else:
        passed = _run_pair(files[-2], files[-1], output, settings, options)
    if not passed:
        sys.exit(FAILED_CHECKS)


def _run_pair(
    moving: Path, fixed: Path, output: Path | None, settings: dict[str, Any], options: dict[str, Any]
) -> bool:
    from hsganet.runtime.folder import default_name
    from hsganet.runtime.job import Job, run_job
    from hsganet.runtime.registrar import Registrar

    output = output or Path(default_name(moving, fixed))
    report = run_job(Registrar(**settings, lazy=True), Job(moving, fixed, output, **options))
    for note in report["notes"]:
        click.echo(f"note: {note}", err=True)
    for cause, advice in zip(report["causes"], report["advice"], strict=True):
        click.echo(f"failed: {cause}: {advice}", err=True)
    similarity = " -> ".join(f"{report['quality'][f'similarity_{when}'] or 0:.2f}" for when in ("before", "after"))
    where = f"{report['backend']} on {report['device']}"
    click.echo(f"{click.format_filename(output)}: {report['verdict']}; similarity {similarity}; {where}")
    return bool(report["verdict"] == "pass")


def _run_cohort(
    pairs: Path,
    output: Path | None,
    settings: dict[str, Any],
    options: dict[str, Any],
    jobs: int,
    scheduler: str | None,
) -> bool:
    from hsganet.runtime.cohort.run import run_cohort
    from hsganet.runtime.cohort.summary import tally
    from hsganet.runtime.cohort.table import SUMMARY_PAGE
    from hsganet.runtime.cohort.worker import Settings

    if output is None:
        raise InputError("--pairs needs a folder for the results: give -o DIR")

    def show(outcome: "Outcome", done: int, total: int) -> None:
        click.echo(f"[{done}/{total}] {outcome}", err=True)

    outcomes = run_cohort(pairs, output, Settings(**settings), options, jobs=jobs, scheduler=scheduler, progress=show)
    click.echo(f"{click.format_filename(output / SUMMARY_PAGE)}: {tally(outcomes)}")
    return all(outcome.verdict == "pass" for outcome in outcomes)
