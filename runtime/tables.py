"""CSV tables, read as spreadsheets save them and written so that spreadsheets take text as text."""

import csv
import difflib
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hsganet.runtime.errors import InputError
from hsganet.runtime.files import StrPath

MAX_BYTES = 256 << 20
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 100
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Table:
    """The rows below the header, each as long as the header, by their line number in the file."""

    path: Path
    header: list[str]
    rows: dict[int, list[str]]
    preamble: str = ""
    """The lines above the header."""

    def column(self, name: str) -> int | None:
        found = [index for index, title in enumerate(self.header) if _key(title) == name]
        if len(found) > 1:
            raise InputError(f"{self.path}: has {len(found)} columns named '{name}'")
        return found[0] if found else None

    def records(self, names: Sequence[str]) -> dict[int, dict[str, str]]:
        """The named cells of each row. A column that the table lacks reads as ''."""
        columns = {name: self.column(name) for name in names}
        others = [title for title in map(_key, self.header) if title not in names]
        for name, index in columns.items():
            # A mistyped optional column would otherwise be left out without a word.
            if index is None and (near := difflib.get_close_matches(name, others, 1, 0.85)):
                raise InputError(f"{self.path}: has a column '{near[0]}'; name it '{name}', or something less like it")
        return {
            line: {name: "" if index is None else row[index] for name, index in columns.items()}
            for line, row in self.rows.items()
        }


def read_table(path: StrPath, required: Sequence[str], optional: Sequence[str] = ()) -> list[dict[str, str]]:
    """One dict a row, keyed by the given lower-case names. Required cells are never empty; optional ones may be ''."""
    records = load_table(path, required).records([*required, *optional])
    for line, record in records.items():
        for name in required:
            if not record[name]:
                raise InputError(f"{path}: line {line} has nothing in the column '{name}'")
    return list(records.values())


def load_table(path: StrPath, required: Sequence[str]) -> Table:
    """Read a table whose header is the first row that names all the `required` columns. That fixes the delimiter."""
    text = _read_text(Path(path))
    headers = [found for delimiter in _DELIMITERS if (found := _find_header(text, delimiter, required))]
    if not headers:
        raise InputError(f"{path}: no header row names the column{'s' * (len(required) > 1)} {', '.join(required)}")
    header_line, header, delimiter = min(headers, key=lambda found: (found[0], -len(found[1])))
    keys = [_key(title) for title in header]
    rows = {}
    try:
        for line, row in _parse(text, delimiter):
            if line <= header_line or not any(row):
                continue
            if any(row[len(header) :]):
                raise InputError(
                    f"{path}: line {line} has more cells than the header; put quotes round a cell with {delimiter!r}"
                )
            row = (row + [""] * len(header))[: len(header)]
            # Tables that were joined end to end repeat their header.
            if _key(row[0]) != keys[0] or [_key(cell) for cell in row] != keys:
                rows[line] = row
    except csv.Error as error:
        raise InputError(f"{path}: isn't valid CSV after line {max(rows, default=header_line)}: {error}") from error
    if not rows:
        raise InputError(f"{path}: has no rows below its header")
    return Table(Path(path), header, rows, "\n".join(text.split("\n", header_line)[: header_line - 1]))


def table_path(table: StrPath, cell: str) -> Path:
    """The file that a cell names: relative paths start at the table's folder."""
    return Path(table).parent / (Path.home() / cell[2:] if cell.startswith("~/") else cell)


def parse_number(cell: str, where: str) -> float:
    """A number with a decimal point or a decimal comma, for quantities too small to have a thousands separator."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    if _NUMBER.fullmatch(text) and math.isfinite(number := float(text.replace(",", "."))):
        return number
    raise InputError(f"{where}: {cell!r} isn't a number")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, escape: bool = True) -> None:
    """Write UTF-8 CSV. With `escape`, every cell goes through `escape_csv_formula`."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream:
        csv.writer(stream).writerows(map(escape_csv_formula, row) if escape else row for row in chain([header], rows))


def escape_csv_formula[Cell](cell: Cell) -> Cell | str:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _key(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.lstrip("#\ufeff ").lower())


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: is larger than the {MAX_BYTES >> 20} MB limit for a table")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: isn't UTF-8 text; save it as 'CSV UTF-8'") from error


def _parse(text: str, delimiter: str) -> Iterable[tuple[int, list[str]]]:
    # Strict, or an unclosed quote would swallow the rows after it.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        yield reader.line_num, [cell.strip() for cell in row]


def _find_header(text: str, delimiter: str, required: Sequence[str]) -> tuple[int, list[str], str] | None:
    try:
        for line, row in _parse(text, delimiter):
            if set(required) <= {_key(cell) for cell in row}:
                while not row[-1]:
                    row.pop()
                return line, row, delimiter
            if line > _MAX_TITLE_ROWS:
                break
    except csv.Error:
        pass  # Quoted cells don't parse under the wrong delimiter.
    return None
