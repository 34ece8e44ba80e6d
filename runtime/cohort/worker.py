"""Running one row after another with one loaded model, here or on a cluster."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from hsganet.runtime.cohort.table import Outcome, Row
from hsganet.runtime.errors import InputError
from hsganet.runtime.job import run_job
from hsganet.runtime.registrar import Registrar
from hsganet.runtime.subject import Subject


@dataclass(frozen=True)
class Settings:
    model: Path | None = None
    backend: str | None = None
    device: str | None = None
    threads: int | None = None

    def registrar(self) -> Registrar:
        return Registrar(self.model, backend=self.backend, device=self.device, threads=self.threads)


class Subjects:
    """The scans that were used last. A template is in every row, so it stays, and is read and analysed once."""

    def __init__(self, rows_at_once: int) -> None:
        self._open = lru_cache(2 * rows_at_once + 1)(Subject)
        self._lock = threading.Lock()

    def __call__(self, image: Path, mask: Path | None, **options: Any) -> Subject:
        with self._lock:
            return self._open(image, mask, **options)


def run_row(row: Row, registrar: Registrar, subjects: Subjects) -> Outcome:
    if row.job is None:
        return Outcome(row, "error", row.problem)
    try:
        report = run_job(registrar, row.job, resume=True, open_subject=subjects)
    except InputError as error:
        return Outcome(row, "error", " ".join(str(error).splitlines()))
    except Exception as error:  # Even a bug that one row sets off must not cost the others their run.
        return Outcome(row, "error", f"{error!r}; run this pair alone to see the traceback")
    message = " ".join((*report["advice"], *report["notes"]))
    return Outcome(row, report["verdict"], message, tuple(report["causes"]), report["quality"], tuple(report["notes"]))
