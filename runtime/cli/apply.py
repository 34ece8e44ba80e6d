"""hsg-apply"""

from pathlib import Path
from typing import Any

import click

from hsganet.runtime.cli.base import PATH, brief_command, threads_option


@brief_command
@click.argument("result", type=PATH, metavar="DIR")
@click.argument("source", type=PATH, metavar="INPUT")
@click.argument("output", type=PATH)
@click.option("--inverse", is_flag=True, help="From the fixed image's space to the moving image's.")
@click.option(
    "--labels/--image",
    default=None,
    help="Take INPUT as a label map (nearest neighbour) or as an image (linear).  [default: inferred, if clear]",
)
@click.option("--series", is_flag=True, help="INPUT's fourth axis holds scalar volumes, not vectors or tensors.")
@click.option(
    "--assume-orientation", metavar="AXES", help="The directions of INPUT's axes, such as LAS, if its header has none."
)
@click.option("--lps/--ras", default=None, help="The axes of a table's points: ITK's, or NIfTI's.  [default: RAS]")
@threads_option
@click.option("--accept-failed", is_flag=True, help="Apply a result that failed its quality checks.")
@click.option("--force", is_flag=True, help="Replace OUTPUT.")
def main(result: Path, source: Path, output: Path, **options: Any) -> None:
    """Carry INPUT from the moving image's space to the fixed image's, through the result in DIR.

    INPUT is an image, a 4-D series, a label map, or a .csv table of points with columns x, y and z in millimetres.
    """
    from hsganet.runtime.apply import apply_result

    summary = apply_result(result, source, output, **options)
    click.echo(f"{click.format_filename(output)}: {summary.description}")
    for note in summary.notes:
        click.echo(f"note: {note}", err=True)
