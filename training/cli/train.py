"""hsg-train."""

from typing import Any

import click

from hsganet.runtime.cli.base import PATH, command, threads_option
from hsganet.runtime.extras import needs

_COUNT = click.IntRange(min=1)


@command
@click.argument("subjects", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, metavar="DIR", help="The run's folder.")
@click.option(
    "--preset",
    default="pyramid",
    show_default=True,
    help="The network and its recipe: pyramid, paper, voxelmorph or tissue.",
)
@click.option("--steps", type=_COUNT, help="Steps in all. Default: the preset's.")
@click.option("--until", type=_COUNT, metavar="STEP", help="Stop early, at this step of the schedule.")
@click.option("--time-limit", type=_COUNT, metavar="SECONDS", help="Shorten the schedule to end within this time.")
@click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Change the network or the recipe.")
@click.option("--shape", nargs=3, type=int, metavar="X Y Z", help="The model's grid. Default: the preset's.")
@click.option("--structures", metavar="CSV|NAME", help="The labels to score, and how they merge.")
@click.option("--assume-orientation", metavar="CODES", help="As for hsg-run: for headers that have no orientation.")
@click.option("--init", type=PATH, metavar="CKPT", help="Start from these weights.")
@click.option("--fine-tune", is_flag=True, help="Start from the bundled model's weights.")
@click.option("--batch", type=_COUNT, help="Pairs a step. Default: one for each process.")
@click.option("--validate-every", type=_COUNT, default=500, show_default=True, metavar="STEPS")
@click.option("--device", metavar="cpu|cuda:N", help="Default: a GPU if there is one.")
@click.option("--mixed-precision/--fp32", default=None, help="bf16 convolutions. Default: on a GPU that has them.")
@click.option("--cuda-graphs/--no-cuda-graphs", default=True, help="Replay synthesized steps on a GPU. Default: on.")
@threads_option
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(**options: Any) -> None:
    """Train on SUBJECTS, a table (image, labels, split) or a folder of scans, and leave DIR/best.pt.

    The same command resumes a run that was stopped.
    """
    with needs("train"):
        from hsganet.training.launch import launch

    launch(**options)
    click.echo(f"the best weights are in {options['output'] / 'best.pt'}")
