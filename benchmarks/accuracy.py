"""Ours, greedy and ANTs SyN on the same pairs, side by side. Prints the table of docs/benchmarks.md."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks import cases
from benchmarks.tools import OURS, REFINED, TOOLS, affine_transform
from hsganet.runtime.cli.base import PATH, command
from hsganet.runtime.errors import InputError
from hsganet.training.evaluation.pairs import Pair
from hsganet.training.evaluation.report import method_table
from hsganet.training.evaluation.scores import Score, Scorer


def _cache_file(work: Path, tool: str, pair: Pair, scorer: Scorer) -> Path:
    digest = hashlib.sha256(repr((scorer.structures, scorer.hausdorff)).encode())
    for path in (pair.moving.image, pair.moving.labels, pair.fixed.image, pair.fixed.labels):
        digest.update(path.read_bytes() if path else b"")
    return work / f"{tool}-{digest.hexdigest()[:16]}.json"


def _scores(tool: str, pair: Pair, scorer: Scorer, cache: Path, rerun: bool) -> Iterator[tuple[str, Score, float]]:
    """The method's name, its score and its peak bytes; then the same for its affine. Times are never cached."""
    peer = tool not in (OURS, REFINED)
    if peer and cache.exists() and not rerun:
        for name, kept in json.loads(cache.read_text()).items():
            yield name, Score(**kept | {"structures": np.array(kept["structures"])}), np.nan
        return
    with TemporaryDirectory() as scratch:
        outcome = TOOLS[tool](pair, Path(scratch))
        found = {tool: scorer(pair, outcome.transform, outcome.seconds)}
    if not outcome.passed:
        click.echo(f"{tool} fails {pair.name} by its own checks; it is scored all the same")
    if tool in (OURS, "greedy") and outcome.affine is not None:
        found[f"{tool}, affine alone"] = scorer(pair, affine_transform(pair, outcome.affine), np.nan)
    if peer:
        kept = {name: asdict(replace(score, seconds=np.nan)) for name, score in found.items()}
        cache.write_text(json.dumps(kept, default=np.ndarray.tolist))
    for name, score in found.items():
        yield name, score, outcome.peak_bytes if name == tool else np.nan


@command
@click.argument("data", type=PATH)
@click.option("--case", "names", multiple=True, type=click.Choice(cases.CASES), help="[default: validation]")
@click.option(
    "--tool", "tools", multiple=True, type=click.Choice(list(TOOLS)), help="[default: both of ours, greedy, SyN]"
)
@click.option("--lpba40", type=PATH, metavar="CSV", help="A subjects table, for the case of that name.")
@click.option("--every", type=click.IntRange(min=1), default=1, metavar="N", help="Take every Nth pair only.")
@click.option("--retime", type=int, default=3, show_default=True, help="Pairs on which cached peers run again.")
@click.option("--hausdorff/--no-hausdorff", default=True)
@click.option("--work", type=PATH, default="build/benchmarks", show_default=True, help="Keeps the peers' scores.")
def main(
    data: Path,
    names: tuple[str, ...],
    tools: tuple[str, ...],
    lpba40: Path | None,
    every: int,
    retime: int,
    hausdorff: bool,
    work: Path,
) -> None:
    """DATA is the folder that holds miccai2012/."""
    if "lpba40" in names and not lpba40:
        raise InputError("--case lpba40 needs --lpba40")
    work.mkdir(parents=True, exist_ok=True)
    for case in names or ("validation",):
        pairs, structures = cases.lpba40(lpba40) if case == "lpba40" and lpba40 else cases.miccai(data, case, work)
        scorer = Scorer(pairs, structures, hausdorff)
        results, peaks = defaultdict(list), defaultdict(list)
        for n, pair in enumerate(pairs[::every]):
            for tool in tools or (OURS, REFINED, "greedy", "ants-syn"):
                for name, score, peak in _scores(tool, pair, scorer, _cache_file(work, tool, pair, scorer), n < retime):
                    results[name].append(score)
                    peaks[name].append(peak)
                    click.echo(f"{case} {pair.name} {name}: Dice {score.dice:.4f}, {score.seconds:.2f} s", err=True)
        costs = {name: {"Peak GB": max(values) / 1e9} for name, values in peaks.items()}
        click.echo(f"{case}\n\n{method_table(results, costs)}\n")


if __name__ == "__main__":
    main()
