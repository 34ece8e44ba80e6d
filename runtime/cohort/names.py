"""The default name of each row's result directory. A pair that already has a result keeps that directory."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hsganet.runtime.checksums import compute_input_digest
from hsganet.runtime.errors import InputError
from hsganet.runtime.folder import default_name, image_stem, read_report
from hsganet.runtime.tables import table_path

MAX_NAME_BYTES = 200  # Leaves room for the suffixes of the hidden files beside a result.
_ROLES = ("moving", "fixed")

#: The cells `moving` and `fixed` of a row, normalised.
Pair = tuple[str, ...]


def assign_names(records: dict[int, dict[str, str]], table: Path, output_directory: Path) -> dict[int, str]:
    """Return each line's directory name: its cell `name`, or its pair's existing result, or a new default name."""
    pairs = {
        line: tuple(os.path.normpath(record[role]) for role in _ROLES)
        for line, record in records.items()
        if not record["name"] and all(record[role] for role in _ROLES)
    }
    defaults = _compute_default_names(list(dict.fromkeys(pairs.values())), records)
    explicit_names = {record["name"].casefold() for record in records.values()}
    reports = {
        name: report for name, report in _read_reports(output_directory) if name.casefold() not in explicit_names
    }
    names = _match_results(defaults, reports, table)
    used_names = {name.casefold() for name in names.values()}
    for pair, name in defaults.items():
        if pair not in names:
            names[pair] = _append_hash(name, "\0".join(pair)) if name.casefold() in used_names else name
    return {line: names[pairs[line]] if line in pairs else record["name"] for line, record in records.items()}


def _compute_default_names(pairs: list[Pair], records: dict[int, dict[str, str]]) -> dict[Pair, str]:
    """<moving>_to_<fixed>. Files that share a name, as sub-01/T1.nii.gz does, get their directories as a prefix."""
    cells = {os.path.normpath(record[role]) for record in records.values() for role in _ROLES}
    stem_counts = Counter(image_stem(cell).casefold() for cell in cells)
    parents = [Path(cell).parent.parts for cell in cells if stem_counts[image_stem(cell).casefold()] > 1]
    common_depth = len(os.path.commonprefix(parents))  # noqa: RUF071 - these are lists of parts

    def add_prefix(cell: str) -> str:
        path = Path(cell)
        prefix = path.parent.parts[common_depth:] if stem_counts[image_stem(path).casefold()] > 1 else ()
        return re.sub(r"^[./_]+", "", "_".join((*prefix, path.name)))

    names = {pair: default_name(*map(add_prefix, pair)) for pair in pairs}
    return {
        pair: _append_hash(name, name) if len(name.encode()) > MAX_NAME_BYTES else name for pair, name in names.items()
    }


def _append_hash(name: str, hashed_text: str) -> str:
    suffix = "_" + hashlib.sha256(hashed_text.encode()).hexdigest()[:12]
    return name.encode()[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def _read_reports(output_directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and report of each result that a cohort wrote."""
    for directory in sorted(output_directory.glob("[!.]*/")):
        with suppress(InputError):  # The row that uses this directory reports the corrupt file.
            report = read_report(directory)
            is_cohort_result = report and "request" in report and all(report[role]["path"] for role in _ROLES)
            if report and is_cohort_result and directory.suffix != ".hsg-old":
                yield directory.name, report


def _match_results(defaults: dict[Pair, str], reports: dict[str, dict[str, Any]], table: Path) -> dict[Pair, str]:
    """Match pairs to `reports` by path, and then, for a study that has moved, by file name and content."""
    compute_digest = cache(compute_input_digest)

    def get_recorded_paths(report: dict[str, Any]) -> Hashable:
        return tuple(os.path.abspath(report[role]["path"]) for role in _ROLES)

    def get_paths(pair: Pair) -> Hashable:
        return tuple(os.path.abspath(table_path(table, cell)) for cell in pair)

    def get_recorded_contents(report: dict[str, Any]) -> Hashable:
        digests = report["request"].get("sha256")
        digests = digests if isinstance(digests, dict) else {}
        return tuple((Path(report[role]["path"]).name, str(digests.get(role))) for role in _ROLES)

    def compute_contents(pair: Pair) -> Hashable:
        with suppress(InputError, ValueError):  # ValueError: not a valid path
            return tuple((Path(cell).name, compute_digest(table_path(table, cell))) for cell in pair)
        return None

    names: dict[Pair, str] = {}

    def match_by(get_report_key: Callable[[dict[str, Any]], Hashable], get_key: Callable[[Pair], Hashable]) -> None:
        candidates = defaultdict(list)
        for name in sorted(reports.keys() - names.values()):
            candidates[get_report_key(reports[name])].append(name)
        if not candidates:
            return
        keys = {pair: get_key(pair) for pair in defaults if pair not in names}
        # A result that has a pair's default name goes to that pair first.
        for pair in sorted(keys, key=lambda pair: defaults[pair] not in candidates[keys[pair]]):
            if available := candidates[keys[pair]]:
                names[pair] = defaults[pair] if defaults[pair] in available else available[0]
                available.remove(names[pair])

    match_by(get_recorded_paths, get_paths)
    match_by(get_recorded_contents, compute_contents)
    return names
