"""A cohort from its table to its summary."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hsganet.runtime.cohort import summary
from hsganet.runtime.cohort.local import run_locally
from hsganet.runtime.cohort.table import Outcome, read_pairs
from hsganet.runtime.cohort.worker import Settings
from hsganet.runtime.files import writing
from hsganet.runtime.folder import check_writable
from hsganet.runtime.permissions import restrict_permissions


def run_cohort(
    table: Path,
    output: Path,
    settings: Settings,
    options: dict[str, Any],
    *,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Callable[[Outcome, int, int], None],
) -> list[Outcome]:
    """Register each row that has no result yet. `options` are fields of Job, the same for every row."""
    rows = read_pairs(table, output, options)
    with writing(output):
        check_writable(output)
        summary.check_replaceable(output)
    if scheduler:
        from hsganet.runtime.cohort.cluster import run_on_cluster

        runner = run_on_cluster(rows, settings, scheduler)
    else:
        runner = run_locally(rows, settings, jobs)
    inputs = {table, *(path for row in rows if row.job for path in row.job.inputs.values())}
    outcomes = []
    with runner as arriving:
        with writing(output):
            if not output.exists():
                output.mkdir(parents=True, exist_ok=True)
                restrict_permissions(output, inputs)  # The names of its subdirectories can identify subjects.
        for outcome in arriving:
            outcomes.append(outcome)
            progress(outcome, len(outcomes), len(rows))
    outcomes.sort(key=lambda outcome: outcome.row.line)
    summary.write_summary(output, outcomes, inputs)
    return outcomes
