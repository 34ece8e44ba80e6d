"""Draws the README's picture: one slice of two scans, before and after registration."""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from hsganet import kernels
from hsganet.runtime import Registrar
from hsganet.runtime.cli.base import PATH, command
from hsganet.runtime.qc import pictures, planes


@command
@click.argument("moving", type=PATH)
@click.argument("fixed", type=PATH)
@click.argument("output", type=PATH)
def main(moving: Path, fixed: Path, output: Path) -> None:
    """The lines are the fixed scan's edges."""
    registrar = Registrar()
    whole, affine = (registrar.register(moving, fixed, affine_only=only) for only in (False, True))
    source, target = (side.analysed(registrar.threads) for side in (whole.moving_subject, whole.fixed_subject))
    plane = planes.planes_through(*planes.foreground_box(target))[0]
    panels: dict[str, tuple[kernels.Scan, kernels.Field]] = {
        "Moving, after the affine": (source, plane.cut(affine.field)),
        "Moving, registered": (source, plane.cut(whole.field)),
        "Fixed": (target, plane.shifted(np.zeros(3))),
    }
    edges = pictures.edges(planes.sample(*panels["Fixed"]))
    figure = Figure((7.5, 3.5), facecolor="black", layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(planes.sample(*panel), cmap="gray", vmin=0, vmax=1)
        axes.imshow(edges)
        axes.set_title(title, color="white")
        axes.set(xlim=(0.13 * planes.PIXELS, 0.87 * planes.PIXELS), ylim=(0.95 * planes.PIXELS, 0.05 * planes.PIXELS))
        axes.set_axis_off()
    figure.savefig(output, dpi=120)


if __name__ == "__main__":
    main()
