"""Every interface and command beside its peers, in one run. Writes the speed tables and plot of docs/benchmarks.md."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks import cases, commands, embedded, interfaces, networks
from benchmarks.interfaces import Timing
from benchmarks.tools import OURS, REFINED, TOOLS
from hsganet.runtime.cli.base import PATH, command
from hsganet.training.evaluation.pairs import Pair
from hsganet.training.evaluation.report import markdown
from hsganet.training.evaluation.scores import Score, Scorer

_PARTS = (*cases.SIZES, "commands", "paper")
#: What runs, and is scored, beside the interfaces. The other sizes are compared with our own 1 mm times.
_TOOLS_BY_SIZE = {"1mm": tuple(TOOLS), "2mm": ("greedy",)}
Column = dict[str, list[Timing]]


def _median(timings: list[Timing]) -> float:
    return statistics.median(timing.seconds for timing in timings)


def _cell(timings: list[Timing], against: list[Timing] | None = None) -> str:
    if not timings:
        return ""
    peak = max(timing.peak_bytes for timing in timings)
    ratio = f" ({_median(against) / _median(timings):.1f}x)" if against else ""
    return f"{_median(timings):.2f} s{ratio}" + ("" if np.isnan(peak) else f", {peak / 1e9:.1f} GB")


def _measure(pair: Pair, program: Path) -> Iterator[tuple[str, dict[str, Timing]]]:
    with TemporaryDirectory() as name:
        scratch = Path(name)
        default = interfaces.registrations(pair, program, scratch)
        yield "Registration", default | interfaces.options(pair, scratch)
        yield "Stage of `hsg-run`", interfaces.stages(scratch, default[interfaces.SHELL])
        yield "Applying a result", interfaces.applying(pair, scratch)


def _table(title: str, columns: dict[str, Column]) -> str:
    """A ratio is the peer's time in that column over the row's."""
    names = dict.fromkeys(name for column in columns.values() for name in column)

    def cell(name: str, column: Column) -> str:
        peers = (column[peer] for peer in ("greedy", interfaces.ANTS_APPLY) if peer in column and peer != name)
        return _cell(column.get(name, []), next(peers, None))

    return markdown([title, *columns], [[name, *(cell(name, column) for column in columns.values())] for name in names])


def _plot(path: Path, points: dict[str, tuple[float, float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for n, (name, point) in enumerate(points.items()):
        axes.plot(*point, "o", color="C3" if name in (OURS, REFINED) else "C0")
        axes.annotate(name, point, (0, 6 if n % 2 else -14), textcoords="offset points", ha="center", fontsize=9)
    axes.set(xlabel="Seconds a pair", ylabel="Dice on validation pairs")
    axes.margins(0.15)
    axes.set_xlim(left=0)
    figure.savefig(path, dpi=110)


def _trade_off(scores: dict[str, list[Score]], plot: Path) -> str:
    points = {
        tool: (statistics.median(score.seconds for score in found), statistics.mean(score.dice for score in found))
        for tool, found in scores.items()
    }
    _plot(plot, points)
    return markdown(["Method", "Seconds", "Dice"], [[tool, f"{s:.2f}", f"{d:.3f}"] for tool, (s, d) in points.items()])


def _pair_tables(data: Path, sizes: list[str], count: int, scratch: Path, plot: Path) -> Iterator[str]:
    program = embedded.timing_program()
    tables: dict[str, dict[str, Column]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    scores: dict[str, list[Score]] = defaultdict(list)
    for size in sizes:
        pairs, structures = cases.sized(data, size, count, scratch)
        for pair in pairs:
            click.echo(f"{size}: {pair.name}", err=True)
            for tool in _TOOLS_BY_SIZE.get(size, ()):
                with TemporaryDirectory() as name:
                    outcome = TOOLS[tool](pair, Path(name))
                if size == "1mm":
                    scores[tool].append(Scorer([pair], structures)(pair, outcome.transform, outcome.seconds))
                if tool == "greedy":
                    tables["Registration"][cases.SIZES[size]][tool].append(Timing(outcome.seconds))
            for title, found in _measure(pair, program):
                for row, timing in found.items():
                    tables[title][cases.SIZES[size]][row].append(timing)
    yield from (_table(title, columns) for title, columns in tables.items())
    if scores:
        yield _trade_off(scores, plot)


def _tables(data: Path, parts: tuple[str, ...], count: int, scratch: Path, plot: Path) -> Iterator[str]:
    if sizes := [part for part in parts if part in cases.SIZES]:
        yield from _pair_tables(data, sizes, count, scratch, plot)
    if "commands" in parts:
        found = commands.timings(cases.collection(data), scratch)
        yield markdown(["Command", "Time"], [[name, _cell([timing])] for name, timing in found.items()])
    if "paper" in parts:
        seconds = networks.paper_seconds(scratch, (160, 192, 224), count)
        rows = [[name, f"{s:.2f}", f"{s / seconds[networks.OURS]:.1f}"] for name, s in seconds.items()]
        yield markdown(["`paper`, run by", "Seconds", "Times ours"], rows)


@command
@click.argument("data", type=PATH)
@click.option("--part", "parts", multiple=True, type=click.Choice(_PARTS), default=_PARTS, help="[default: all]")
@click.option("--pairs", "count", type=click.IntRange(1, 12), default=3, show_default=True, help="Of each 1 mm set.")
@click.option("-o", "--output", type=PATH, default="build/benchmarks", show_default=True, metavar="DIR")
def main(data: Path, parts: tuple[str, ...], count: int, output: Path) -> None:
    """Leaves DIR/speed.md and DIR/dice-against-seconds.png. DATA is the folder that holds miccai2012/ and heads/."""
    output.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch, (output / "speed.md").open("w", encoding="utf-8") as page:
        for table in _tables(data, parts, count, Path(scratch), output / "dice-against-seconds.png"):
            for stream in (page, None):
                click.echo(f"{table}\n", stream)


if __name__ == "__main__":
    main()
