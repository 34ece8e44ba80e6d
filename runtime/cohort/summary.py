"""A cohort's summary files, and the page among them: summary.html, worst first."""

from collections import Counter
from collections.abc import Collection, Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

from hsganet.runtime.cohort.summary_table import read_summary_table, write_summary_table
from hsganet.runtime.cohort.table import MEASURES, SUMMARY_PAGE, SUMMARY_TABLE, Outcome
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path
from hsganet.runtime.folder import QC_PAGE, REPORT
from hsganet.runtime.qc.markup import GENERATOR, document, remove_directories

_VERDICT_LABELS = {"error": "not registered", "fail": "failed", "pass": "passed"}
_STYLE = "table { width: 100%; } td.error, td.fail { color: #fca5a5; } td.pass { color: #86efac; }"


def check_replaceable(output_directory: Path) -> None:
    """Raise InputError if `output_directory` has a summary file that `write_summary` must not overwrite."""
    read_summary_table(output_directory / SUMMARY_TABLE)
    if (page_path := output_directory / SUMMARY_PAGE).exists():
        with page_path.open("rb") as stream:
            if GENERATOR.encode() not in stream.read(512):
                raise InputError(f"{page_path}: isn't a summary that hsg-run wrote; move it, or name another directory")


def write_summary(output_directory: Path, outcomes: Sequence[Outcome], inputs: Collection[Path]) -> None:
    """Write summary.csv and summary.html, readable only by users who can read all of `inputs`."""
    write_summary_table(output_directory / SUMMARY_TABLE, outcomes, inputs)
    with atomic_path(output_directory / SUMMARY_PAGE, inputs) as path:
        path.write_bytes(_render_page(outcomes))


def tally(outcomes: Sequence[Outcome]) -> str:
    """Return the row count of each verdict as one line of text."""
    counts = Counter(outcome.verdict for outcome in outcomes)
    labels = reversed(_VERDICT_LABELS.items())
    text = ", ".join(f"{counts[verdict]} {label}" for verdict, label in labels if counts[verdict])
    noted_count = sum(outcome.verdict == "pass" and bool(outcome.notes) for outcome in outcomes)
    return f"{text}; {noted_count} passed with notes" if noted_count else text


def _render_page(outcomes: Sequence[Outcome]) -> bytes:
    def get_rank(outcome: Outcome) -> tuple[int, bool, float]:
        similarity = outcome.quality.get("similarity_after") or 0
        return list(_VERDICT_LABELS).index(outcome.verdict), not outcome.notes, similarity

    ranked = sorted(outcomes, key=get_rank)
    titles = ("line", "result", "verdict", *(name.replace("_", " ") for name in MEASURES), "causes and notes")
    body = (
        f'<header class="{"pass" if ranked[0].verdict == "pass" else "fail"}"><h1>{tally(outcomes)}</h1></header>'
        '<p class="hint">Worst first: pairs with no result, failed pairs, pairs with notes, then by similarity.</p>'
        f"<table><thead><tr>{''.join(f'<th>{title}</th>' for title in titles)}</tr></thead>\n"
        f"<tbody>{''.join(map(_render_row, ranked))}</tbody></table>"
    )
    return document(tally(outcomes), _STYLE, body)


def _render_row(outcome: Outcome) -> str:
    row = outcome.row
    name = escape(row.name)
    if row.job and outcome.verdict != "error":
        name = f'<a href="./{quote(row.name)}/{QC_PAGE if row.job.extras.qc else REPORT}">{name}</a>'
    measures = "".join(f"<td>{outcome.format_measure(measure)}</td>" for measure in MEASURES)
    message = remove_directories(outcome.message, [*row.job.inputs.values(), row.job.output] if row.job else [])
    return (
        f'<tr><td>{row.line}</td><td class="text">{name}</td>'
        f'<td class="{outcome.verdict}">{_VERDICT_LABELS[outcome.verdict]}</td>{measures}'
        f'<td class="text">{escape(message)}</td></tr>\n'
    )
