"""hsg-export: a checkpoint as an ONNX file."""

from pathlib import Path

import click

from hsganet.runtime.cli.base import PATH, command
from hsganet.runtime.extras import needs


@command
@click.option("--ckpt", required=True, type=PATH, metavar="FILE", help="A checkpoint from hsg-train.")
@click.option("-o", "--output", default="model.onnx", show_default=True, type=PATH, metavar="FILE")
@click.option("--shape", nargs=3, type=int, metavar="X Y Z", help="The model's grid.  [default: the checkpoint's]")
def main(ckpt: Path, output: Path, shape: tuple[int, int, int] | None) -> None:
    """Export a checkpoint to ONNX. The file is written only if it gives PyTorch's answer."""
    with needs("train"):
        from hsganet.export.model import export

    description, parity = export(ckpt, output, shape)
    click.echo(f"{output}: {description.preset} on a {'x'.join(map(str, description.shape))} grid, {parity}")
