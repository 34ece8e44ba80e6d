"""Scores as Markdown tables, a CSV and the paper's box plot."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hsganet.runtime.tables import write_table
from hsganet.training.evaluation.scores import Score
from hsganet.training.structures import Structures

Results = dict[str, list[Score]]
_COSTS = {"Peak GB": ".1f", "M parameters": ".3f", "GMAC": ".1f"}


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table that also reads well in a terminal. Columns that are empty throughout are left out."""
    columns = [[cell.replace("|", "\\|") for cell in c] for c in zip(header, *rows, strict=True) if any(c[1:])]
    padded = [[cell.ljust(max(map(len, c))) for cell in (c[0], "-" * max(map(len, c)), *c[1:])] for c in columns]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def mean_cell(values: Iterable[float], spec: str = ".3f", spread: bool = False) -> str:
    """The mean of the values that are known, with their standard deviation if asked for and there are several."""
    known = np.array([value for value in values if not np.isnan(value)])
    if not known.size:
        return ""
    return f"{known.mean():{spec}}" + (f" ± {known.std(ddof=1):{spec}}" if spread and known.size > 1 else "")


def method_table(results: Results, costs: dict[str, dict[str, float]] | None = None) -> str:
    rows = [
        [
            name,
            str(len(scores)),
            mean_cell((s.dice for s in scores), spread=True),
            mean_cell((s.hausdorff95 for s in scores), ".2f"),
            mean_cell(s.folded_percent for s in scores),
            mean_cell(s.sd_log_jacobian for s in scores),
            mean_cell((s.seconds for s in scores), ".2f"),
            *(mean_cell([(costs or {}).get(name, {}).get(cost, np.nan)], spec) for cost, spec in _COSTS.items()),
        ]
        for name, scores in results.items()
    ]
    return markdown(["Method", "Pairs", "Dice", "HD95 mm", "Folded %", "SDlogJ", "Seconds", *_COSTS], rows)


def structure_table(results: Results, structures: Structures) -> str:
    rows = [
        [name, *(mean_cell(score.structures[n] for score in scores) for scores in results.values())]
        for n, name in enumerate(structures.names.values())
    ]
    return markdown(["Structure", *results], rows)


def write_pairs(path: Path, results: Results, structures: Structures) -> None:
    measures = ["dice", "hausdorff95", "folded_percent", "sd_log_jacobian", "seconds"]
    rows = (
        [name, s.pair, *(mean_cell([v], ".6g") for v in [*(getattr(s, m) for m in measures), *s.structures])]
        for name, scores in results.items()
        for s in scores
    )
    write_table(path, ["method", "pair", *measures, *structures.names.values()], rows)


def write_box_plot(path: Path, results: Results, structures: Structures) -> None:
    """Figure 6: each structure's Dice over the pairs, left and right together, with a box for each method."""
    from matplotlib.figure import Figure

    sides = defaultdict(list)
    for n, name in enumerate(structures.names.values()):
        sides[re.sub(r"^(left|right)[ _-]+", "", name, flags=re.IGNORECASE)].append(n)
    figure = Figure((min(60, 3 + len(sides) * (0.25 + 0.15 * len(results))), 5), layout="constrained")
    axes, width, boxes = figure.subplots(), 0.8 / len(results), []
    for n, scores in enumerate(results.values()):
        table = np.ma.masked_invalid([score.structures for score in scores])
        drawn = axes.boxplot(
            [table[:, columns].mean(1).compressed() for columns in sides.values()],
            positions=np.arange(len(sides)) - 0.4 + (n + 0.5) * width,
            widths=0.85 * width,
            patch_artist=True,
            boxprops={"facecolor": f"C{n}"},
            medianprops={"color": "black"},
            flierprops={"markersize": 2},
        )
        boxes.append(drawn["boxes"][0])
    axes.set_xticks(range(len(sides)), list(sides), rotation=45, ha="right", parse_math=False)
    axes.set(ylabel="Dice", ylim=(0, 1), xlim=(-0.6, len(sides) - 0.4))
    for text in axes.legend(boxes, list(results), loc="lower left").get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=120)
