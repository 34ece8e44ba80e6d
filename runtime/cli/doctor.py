"""hsg-doctor: which backends work here, and why the others don't."""

from pathlib import Path

import click

from hsganet.runtime.cli.base import PATH, command


@command
@click.argument("model", required=False, type=PATH)
@click.option("--device", default="cuda:0", show_default=True, metavar="cuda:N", help="The GPU to test.")
def main(model: Path | None, device: str) -> None:
    """Test every backend against PyTorch's stored answer, on MODEL (.onnx or .plan) or the bundled model.

    On a GPU this builds a TensorRT engine, which can take minutes. Exits with 1 if a backend gives a wrong answer
    or none works.
    """
    from hsganet.runtime.doctor import diagnose, machine

    states = set()
    trials = diagnose(model, device)
    click.echo(machine())
    for trial in trials:
        click.echo(f"{trial.backend:13}{trial.device:8}{trial.state:13}{' '.join(trial.detail.splitlines())}")
        states.add(trial.state)
    raise SystemExit(1 if "FAILED" in states or "ok" not in states else 0)
