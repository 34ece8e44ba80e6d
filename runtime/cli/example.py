"""hsg-example"""

import shlex
from pathlib import Path

import click

from hsganet.runtime.cli.base import PATH, command


@command
@click.argument("folder", type=PATH, default=".", metavar="[DIR]")
def main(folder: Path) -> None:
    """Write a synthetic pair of brain scans, moving.nii.gz and fixed.nii.gz, and their labels."""
    from hsganet.runtime.example import write_example

    paths = write_example(folder)
    click.echo(f"Now try: {shlex.join(['hsg-run', str(paths['moving']), str(paths['fixed']), '--qc'])}")
