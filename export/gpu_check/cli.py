"""hsg-gpu-check: test and time everything on this machine's GPU."""

from pathlib import Path

import click

from hsganet.export.gpu_check.results import SECTIONS
from hsganet.runtime.cli.base import PATH, command


@command
@click.option("-o", "--output", default="gpu-report.json", show_default=True, type=PATH, metavar="FILE")
@click.option("--device", default="cuda:0", show_default=True, metavar="cuda:N", help="Or cpu, to rehearse.")
@click.option("--shape", nargs=3, type=int, default=(160, 192, 224), show_default=True, metavar="X Y Z")
@click.option("--only", multiple=True, type=click.Choice(SECTIONS), help="Run this section only; repeatable.")
def main(output: Path, device: str, shape: tuple[int, int, int], only: tuple[str, ...]) -> None:
    """Build the CUDA kernels if need be, run the GPU tests, compute-sanitizer and the benchmark, and write a report.

    Exit status 1 means that a check failed. A missed speed target is only reported.
    """
    from hsganet.export.gpu_check.run import run

    report = run(output, device, shape, only or SECTIONS, show=lambda result: click.echo(str(result)))
    click.echo(f"{output}: " + ", ".join(f"{count} {name}" for name, count in report["summary"].items()))
    raise SystemExit(1 if report["summary"]["failed"] else 0)


if __name__ == "__main__":
    main()
