"""summary.csv, in the table's order. Rewriting it preserves the title lines, columns and rows that the user added."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hsganet.runtime.cohort.table import MEASURES, Outcome
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path
from hsganet.runtime.tables import escape_csv_formula, load_table, write_table

_COLUMNS = ("line", "name", "moving", "fixed", "verdict", "causes", *MEASURES, "message")
_VERDICTS = ("pass", "fail", "error")
#: A table with these columns is a summary that hsg-run wrote.
_SIGNATURE_COLUMNS = ("name", "moving", "fixed", "verdict", "similarity_after")
#: The columns that identify a row across runs, in order of precedence.
_KEYS = (("name", "moving", "fixed"), ("moving", "fixed"), ("name",))


@dataclass(frozen=True)
class SummaryTable:
    """An existing summary.csv, or by default an empty one. `indices` gives the index in `header` of our columns."""

    title_lines: list[bytes] = field(default_factory=list)
    header: list[str] = field(default_factory=lambda: list(_COLUMNS))
    indices: dict[str, int] = field(default_factory=lambda: {name: index for index, name in enumerate(_COLUMNS)})
    rows: list[list[str]] = field(default_factory=list)


def read_summary_table(path: Path) -> SummaryTable:
    """Read the summary at `path` if there is one. Raise InputError if rewriting that file could lose data."""
    if not path.exists():
        return SummaryTable()
    try:
        table = load_table(path, _SIGNATURE_COLUMNS)
        header, indices = list(table.header), {}
        for name in _COLUMNS:
            if (index := table.column(name)) is None:
                index = len(header)
                header.append(name)
            indices[name] = index
    except InputError as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise InputError(f"{path}: isn't a summary that hsg-run can update ({cause}); correct or move it") from error
    header_cell = header[indices["similarity_after"]].encode()
    title_lines = itertools.takewhile(lambda line: header_cell not in line, path.read_bytes().splitlines(keepends=True))
    rows = [row + [""] * (len(header) - len(row)) for row in table.rows.values()]
    return SummaryTable(list(title_lines), header, indices, rows)


def write_summary_table(path: Path, outcomes: Sequence[Outcome], inputs: Iterable[Path]) -> None:
    """Write one row per outcome, and then the previous rows that are no longer in the table but hold user data."""
    previous = read_summary_table(path)
    records = [_format_record(outcome) for outcome in outcomes]
    matches = _match_rows(records, previous)
    rows = []
    for record_index, record in enumerate(records):
        row = list(previous.rows[matches[record_index]]) if record_index in matches else [""] * len(previous.header)
        for name, index in previous.indices.items():
            row[index] = escape_csv_formula(record[name])
        rows.append(row)
    user_indices = set(range(len(previous.header))) - set(previous.indices.values())
    for row_index in sorted(set(range(len(previous.rows))) - set(matches.values())):
        row = list(previous.rows[row_index])
        if row[previous.indices["verdict"]] not in _VERDICTS:  # a row that the user added, such as a footer
            rows.append(row)
        elif any(row[index] for index in user_indices):
            row[previous.indices["line"]] = ""
            rows.append(row)
    with atomic_path(path, inputs) as temporary:
        write_table(temporary, previous.header, rows, escape=False)  # the user's cells stay as they were typed
        temporary.write_bytes(b"".join(previous.title_lines) + temporary.read_bytes())


def _format_record(outcome: Outcome) -> dict[str, str]:
    row = outcome.row
    cells = (str(row.line), row.name, row.moving, row.fixed, outcome.verdict, " ".join(outcome.causes))
    return dict(zip(_COLUMNS, (*cells, *map(outcome.format_measure, MEASURES), outcome.message), strict=True))


def _match_rows(records: list[dict[str, str]], previous: SummaryTable) -> dict[int, int]:
    """Map indices of `records` to indices of `previous.rows`, one to one."""

    def normalize_cell(cell: str) -> str:
        return cell.lstrip("'")  # `escape_csv_formula` prefixes a formula with an apostrophe

    matches: dict[int, int] = {}
    for columns in _KEYS:
        candidates, matched_rows = defaultdict(list), set(matches.values())
        for row_index, row in enumerate(previous.rows):
            if row_index not in matched_rows:
                candidates[tuple(normalize_cell(row[previous.indices[name]]) for name in columns)].append(row_index)
        for record_index, record in enumerate(records):
            key = tuple(normalize_cell(record[name]) for name in columns)
            if record_index not in matches and any(key) and candidates[key]:
                matches[record_index] = candidates[key].pop(0)
    return matches
