"""hsg-eval."""

from pathlib import Path

import click

from hsganet.runtime.cli.base import PATH, command, threads_option
from hsganet.runtime.errors import InputError
from hsganet.runtime.extras import needs


@command
@click.argument("files", nargs=-1, type=PATH, metavar="[MODEL] SUBJECTS")
@click.option(
    "--split",
    type=click.Choice(["train", "validation", "test"], case_sensitive=False),
    help="[default: the first of test, validation and train that has scans]",
)
@click.option("--structures", metavar="CSV|NAME", help="The labels to score and how they merge.  [default: each label]")
@click.option("--assume-orientation", metavar="CODES", help="As for hsg-run: for headers that have no orientation.")
@click.option("--atlases", type=click.IntRange(min=1), metavar="N", help="Register the rest to N random atlases.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Chooses the atlases.")
@click.option("--affine/--no-affine", default=None, help="[default: an affine, except for datasets that come aligned]")
@click.option("--hausdorff", is_flag=True, help="Also give the 95th-percentile Hausdorff distance.")
@click.option("--fields", multiple=True, metavar="NAME=DIR[:FORMAT]", help="Also score another tool's saved fields.")
@click.option("--fields-only", is_flag=True, help="Run no model.")
@click.option("--list-pairs", type=PATH, metavar="CSV", help="Only write the pairs, for another tool to register.")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="Write tables.md, pairs.csv and structures.png here.")
@click.option("--force", is_flag=True, help="Replace those files.")
@click.option("--backend", metavar="NAME", help="As for hsg-run.")
@click.option("--device", metavar="cpu|cuda:N", help="As for hsg-run.")
@threads_option
def main(
    files: tuple[Path, ...],
    split: str | None,
    structures: str | None,
    assume_orientation: str | None,
    atlases: int | None,
    seed: int,
    affine: bool | None,
    hausdorff: bool,
    fields: tuple[str, ...],
    fields_only: bool,
    list_pairs: Path | None,
    output: Path | None,
    force: bool,
    backend: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Score MODEL, or the bundled model, on all ordered pairs of a split of SUBJECTS."""
    if len(files) not in (1, 2):
        raise InputError(f"give [MODEL] SUBJECTS, not {len(files)} files; see --help")
    with needs("train"):
        from hsganet.runtime.registrar import Registrar
        from hsganet.training.evaluation import run
        from hsganet.training.evaluation.pairs import choose_pairs
        from hsganet.training.subjects import read_subjects

        collection = read_subjects(files[-1], structures, assume_orientation)
        pairs = choose_pairs(collection, split, atlases, seed)
        if list_pairs:
            run.list_pairs(list_pairs, pairs, force)
            return
        model = files[0] if len(files) == 2 else None
        registrar = None if fields_only else Registrar(model, backend=backend, device=device, threads=threads)
        methods = run.choose_methods(registrar, not collection.aligned if affine is None else affine, fields, pairs)
        click.echo(run.evaluate(methods, pairs, collection.structures, hausdorff, output, force), nl=False)
