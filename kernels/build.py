"""python -m hsganet.kernels.build: the CUDA kernels, and the TensorRT plugins where TensorRT's headers are."""

from pathlib import Path

import click

from hsganet.kernels.cuda import toolchain


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--sm",
    type=click.IntRange(75),
    multiple=True,
    metavar="N",
    help="Only for this architecture, such as 89; repeatable.",
)
@click.option(
    "--tensorrt-root",
    type=Path,
    metavar="DIR",
    help="The folder that holds include/NvInferRuntime.h.  [default: $TENSORRT_ROOT, or the system's headers]",
)
def main(sm: tuple[int, ...], tensorrt_root: Path | None) -> None:
    """Build the CUDA kernels and the TensorRT plugins with nvcc, ahead of their first use.

    They are written to $HSG_CUDA_DIR, or to the package if it is writable, or else to the per-user cache.
    """
    try:
        built = toolchain.build(sm, tensorrt_root)
    except toolchain.BuildError as error:
        click.echo(f"hsganet.kernels.build: {error}", err=True)
        raise SystemExit(2) from None
    click.echo(f"{built.kernels}: kernels for SM {', '.join(map(str, built.architectures))}")
    if built.plugins:
        click.echo(f"{built.plugins}: plugins, which hsg-build will now use")
    else:
        click.echo("No plugins: TensorRT's headers weren't found. For them, set TENSORRT_ROOT and run this again.")


if __name__ == "__main__":
    main()
