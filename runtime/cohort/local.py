"""A cohort on this machine."""

import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace

from hsganet import kernels
from hsganet.runtime.backends import choose_device
from hsganet.runtime.cohort.table import Outcome, Row
from hsganet.runtime.cohort.worker import Settings, Subjects, run_row
from hsganet.runtime.parallel import gather
from hsganet.runtime.registrar import Registrar


@contextmanager
def run_locally(rows: Sequence[Row], settings: Settings, jobs: int) -> Iterator[Iterator[Outcome]]:
    """Load the model, or refuse it, and yield the outcomes as they come."""
    threads = settings.threads or kernels.default_threads()
    jobs = min(jobs, len(rows), settings.threads or jobs)
    settings = replace(settings, threads=max(1, threads // jobs))
    if choose_device(settings.model, settings.backend, settings.device) == "cpu":
        registrars = gather([settings.registrar] * jobs, jobs)
    else:  # Copies would take turns on the GPU anyway, and loading one spoils another's capture of its CUDA graph.
        backend = settings.registrar().backend
        registrars = [Registrar(backend, threads=settings.threads) for _ in range(jobs)]
    # Two rows share each registrar: while one computes, the other writes its files and reads the next scans.
    lanes = registrars * (2 if threads > jobs else 1)
    idle: queue.SimpleQueue[Registrar] = queue.SimpleQueue()
    for registrar in lanes:
        idle.put(registrar)
    subjects = Subjects(len(lanes))

    def run(row: Row) -> Outcome:
        registrar = idle.get()
        try:
            return run_row(row, registrar, subjects)
        finally:
            idle.put(registrar)

    def outcomes() -> Iterator[Outcome]:
        for future in as_completed([pool.submit(run, row) for row in rows]):
            yield future.result()

    pool = ThreadPoolExecutor(len(lanes))
    try:
        yield outcomes()
    finally:
        pool.shutdown(cancel_futures=True)
