"""The table of pairs: each row's job and the name of its result folder."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hsganet.runtime.cohort.names import MAX_NAME_BYTES, assign_names
from hsganet.runtime.job import INPUTS, Job
from hsganet.runtime.tables import load_table, table_path

SUMMARY_TABLE, SUMMARY_PAGE = "summary.csv", "summary.html"
#: The quality measures that the summary shows.
MEASURES = ("similarity_before", "similarity_after", "overlap", "folded_fraction")


@dataclass(frozen=True)
class Row:
    """`job` is None where the row itself is at fault, as `problem` says."""

    line: int
    name: str
    moving: str
    fixed: str
    job: Job | None
    problem: str = ""


@dataclass(frozen=True)
class Outcome:
    """`verdict` is pass, fail, or error where there is no result."""

    row: Row
    verdict: str
    message: str = ""
    causes: tuple[str, ...] = ()
    quality: dict[str, float | None] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def format_measure(self, name: str) -> str:
        value = self.quality.get(name)
        return "" if value is None else f"{value:.4g}"

    def __str__(self) -> str:
        detail = self.message if self.verdict == "error" else ", ".join(self.causes)
        label = self.row.name if self.row.name and self.row.name.isprintable() else f"line {self.row.line}"
        status = ": ".join(filter(None, (label, self.verdict, detail)))
        return "; note: ".join((status, *self.notes))


def read_pairs(table: Path, output: Path, options: dict[str, Any]) -> list[Row]:
    """`options` are fields of Job. A file among them serves each row whose own cell is empty."""
    records = load_table(table, ("moving", "fixed")).records((*INPUTS, "moving_labels", "name"))
    names = assign_names(records, table, output)
    shared = {key: value.absolute() if isinstance(value, Path) else value for key, value in options.items()}
    rows, first_lines = [], dict[str, int]()
    for line, record in records.items():
        name = names[line]
        record["labels"] = record["labels"] or record["moving_labels"]
        problem = _problem(record, name)
        # Some file systems ignore case.
        if not problem and (first := first_lines.setdefault(name.casefold(), line)) != line:
            problem = f"its result would share a folder with line {first}'s; tell them apart in a column 'name'"
        if problem:
            rows.append(
                Row(line, name, record["moving"], record["fixed"], None, f"{table.name}: line {line}: {problem}")
            )
            continue
        files = {role: table_path(table, record[role]).absolute() for role in INPUTS if record[role]}
        settings: dict[str, Any] = {**shared, **files}
        job = Job(output=output.absolute() / name, **settings)
        rows.append(Row(line, name, record["moving"], record["fixed"], job))
    return rows


def _problem(record: dict[str, str], name: str) -> str:
    for role in ("moving", "fixed"):
        if not record[role]:
            return f"the column '{role}' is empty"
    if record["moving_labels"] not in ("", record["labels"]):
        return "the columns 'labels' and 'moving_labels' name different files; keep one"
    if any(re.search(r"[\x00-\x1f]", cell) for cell in record.values()):
        return "a cell holds a line break or another control character"
    reserved = name.casefold() in (SUMMARY_TABLE, SUMMARY_PAGE) or name.startswith(".") or name.endswith(".hsg-old")
    if reserved or "/" in name or len(name.encode()) > MAX_NAME_BYTES:
        return f"{name!r} can't be the name of a result folder"
    return ""
