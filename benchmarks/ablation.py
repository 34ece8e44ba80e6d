"""Trains each variant of a network for the same budget and several seeds, and prints the paper's ablation tables."""

from collections import defaultdict
from pathlib import Path

import click
import numpy as np

from hsganet.runtime.cli.base import PATH, command, threads_option
from hsganet.runtime.registrar import Registrar
from hsganet.training.cli.train import main as hsg_train
from hsganet.training.evaluation.methods import Model
from hsganet.training.evaluation.pairs import choose_pairs
from hsganet.training.evaluation.report import markdown, mean_cell
from hsganet.training.evaluation.scores import Score, Scorer
from hsganet.training.subjects import read_subjects

#: Each variant is a preset followed by its settings.
TABLES = {
    "table5": ["voxelmorph", "voxelmorph sga=on", "paper sga=off", "paper ssaformer=off", "paper"],
    "table6": ["paper linear=off ffn=off", "paper ffn=off", "paper linear=off", "paper"],
    "table7": ["paper multi_head=on", "paper"],
    "figure8": ["paper k=5,3,2,1", "paper k=10,5,2,1", "paper", "paper k=40,20,8,4"],
    "pyramid": ["pyramid", "pyramid sga=off", "pyramid ssaformer=off"],
}


def _row(variant: str, runs: list[list[Score]], costs: dict[str, float]) -> list[str]:
    return [
        variant,
        mean_cell((np.mean([score.dice for score in run]) for run in runs), ".4f", spread=True),
        mean_cell(score.folded_percent for run in runs for score in run),
        mean_cell((score.seconds for run in runs for score in run), ".2f"),
        f"{costs['M parameters']:.3f}",
        f"{costs['GMAC']:.1f}",
    ]


@command
@click.argument("subjects", type=PATH)
@click.argument("training_options", nargs=-1, metavar="[-- OPTIONS FOR hsg-train]")
@click.option("-o", "--output", required=True, type=PATH, metavar="DIR", help="Holds the runs, which resume.")
@click.option("--table", "tables", multiple=True, type=click.Choice(list(TABLES)), help="[default: the paper's four]")
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--structures", metavar="CSV|NAME")
@click.option("--atlases", type=click.IntRange(min=1), metavar="N")
@click.option("--device", metavar="cpu|cuda:N")
@threads_option
def main(
    subjects: Path,
    training_options: tuple[str, ...],
    output: Path,
    tables: tuple[str, ...],
    seeds: int,
    structures: str | None,
    atlases: int | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Dice is the mean over the pairs, with its standard deviation over the seeds."""
    tables = tables or tuple(name for name in TABLES if name != "pyramid")
    collection = read_subjects(subjects, structures)
    pairs = choose_pairs(collection, None, atlases)
    scorer = Scorer(pairs, collection.structures)
    shared = {"structures": structures, "device": device, "threads": threads}
    options = [*training_options, *(f"--{name}={value}" for name, value in shared.items() if value)]
    runs, costs = defaultdict(list), {}
    for seed in range(seeds):
        for variant in dict.fromkeys(variant for table in tables for variant in TABLES[table]):
            (preset, *settings), folder = variant.split(), output / f"{variant.replace(' ', '_')}-seed{seed}"
            own = [f"--preset={preset}", f"--seed={seed}", *(f"--set={setting}" for setting in settings)]
            if status := hsg_train([str(subjects), "-o", str(folder), *options, *own], standalone_mode=False):
                raise SystemExit(status)
            registrar = Registrar(folder / "best.pt", device=device, threads=threads)
            model = Model(variant, registrar, affine=not collection.aligned)
            runs[variant].append([scorer(pair, *model.transform(pair)) for pair in pairs])
            costs[variant] = model.costs()
    for table in tables:
        rows = [_row(variant, runs[variant], costs[variant]) for variant in TABLES[table]]
        click.echo(f"\n{markdown([table, 'Dice', 'Folded %', 'Seconds', 'M parameters', 'GMAC'], rows)}")


if __name__ == "__main__":
    main()
