"""hsg-build: an ONNX file as a TensorRT plan."""

from pathlib import Path

import click

from hsganet.runtime.cli.base import PATH, command


@command
@click.argument("model", required=False, type=PATH)
@click.option("-o", "--output", default="engine.plan", show_default=True, type=PATH, metavar="FILE")
@click.option("--rtx", is_flag=True, help="Build with TensorRT-RTX, which needs no GPU when given --sm.")
@click.option("--sm", type=int, metavar="N", help="The GPU architecture to build for, such as 89.")
@click.option("--device", default="cuda:0", show_default=True, metavar="cuda:N", help="The GPU to build on.")
@click.option("--no-plugins", is_flag=True, help="Use standard layers only, even if the plugin library is built.")
def main(model: Path | None, output: Path, rtx: bool, sm: int | None, device: str, no_plugins: bool) -> None:
    """Build an FP16 TensorRT engine from MODEL, an .onnx file from hsg-export, or from the bundled model."""
    from hsganet.runtime.engine.build import build_plan

    plan, parity = build_plan(model, output, rtx, sm, device, plugins=not no_plugins)
    if plan.plugins:
        kind = "with fused plugins (--no-plugins makes one without)"
    elif rtx:
        kind = "without plugins, which TensorRT-RTX lacks (for them, set TENSORRT_ROOT and leave out --rtx)"
    else:
        advice = "leave out --no-plugins" if no_plugins else "set TENSORRT_ROOT to a TensorRT SDK or source checkout"
        kind = f"without plugins (for them, {advice})"
    click.echo(f"{output}: FP16 engine for SM {plan.sm}, {kind}")
    if parity:
        click.echo(f"Passed its probe on {plan.checked_on[0]}: {parity}")
    else:
        click.echo("Not run, since that GPU isn't here. It must pass its probe when it is first loaded.")
