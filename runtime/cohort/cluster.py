"""A cohort on a Dask cluster whose workers see the same files. The client only connects; it listens on no port."""

import logging
import pickle
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from hsganet import kernels
from hsganet.runtime.cohort.table import Outcome, Row
from hsganet.runtime.cohort.worker import Settings, Subjects, run_row
from hsganet.runtime.errors import InputError
from hsganet.runtime.extras import needs
from hsganet.runtime.registrar import Registrar
from hsganet.runtime.report import versions

with needs("cluster"):
    import distributed

_loading = threading.Lock()
# The client logs a traceback for a lost scheduler, which `run_on_cluster` reports as an InputError.
logging.getLogger("distributed.client").setLevel(logging.CRITICAL)


@contextmanager
def run_on_cluster(rows: Sequence[Row], settings: Settings, address: str) -> Iterator[Iterator[Outcome]]:
    """Have a worker load the model, or refuse it, and yield the outcomes as they come."""
    settings = replace(settings, model=settings.model and settings.model.absolute())
    # Workers outlive a run, and the files may have changed by the next one.
    run_id = secrets.token_hex(8)
    run_task = _create_task_runner(versions()["hsganet"])
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error})") from error

    @contextmanager
    def translate_connection_errors() -> Iterator[None]:
        try:
            yield
        except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
            raise InputError(
                f"{address}: lost the connection to the Dask scheduler; run the same command again to resume"
            ) from error

    def check_workers() -> None:
        no_op = pickle.dumps(type(None))
        mismatches = list(client.run(run_task, no_op, on_error="ignore").values())
        if not any(mismatches):  # With no worker yet, this waits for the first.
            task = pickle.dumps(partial(_check_model, settings, run_id))
            mismatches = [client.submit(run_task, task, pure=False).result()]
        if any(mismatches):
            raise InputError(next(filter(None, mismatches)))

    def iterate_outcomes() -> Iterator[Outcome]:
        with translate_connection_errors():
            tasks = [pickle.dumps(partial(_run_row, row, settings, run_id)) for row in rows]
            futures = client.map(run_task, tasks, key=[f"register-{run_id}-{row.line}" for row in rows])
            pending = dict(zip(futures, rows, strict=True))
            for future in distributed.as_completed(futures, loop=client.loop):
                try:
                    result = future.result()
                except distributed.KilledWorker:
                    result = "each worker that took this pair died, perhaps for lack of memory"
                future.release()
                yield Outcome(pending[future], "error", result) if isinstance(result, str) else result

    with client:
        with translate_connection_errors():
            try:
                check_workers()
            except distributed.KilledWorker as error:
                raise InputError("each worker that loaded the model died, perhaps for lack of memory") from error
        yield iterate_outcomes()


def _create_task_runner(expected_version: str) -> Callable[[bytes], Any]:
    """Return a function that runs a pickled call, or returns an error message on a worker with another version.

    Dask serialises a nested function by value. This one refers to no global name, so it runs on any worker.
    """

    def run_task(pickled_call: bytes) -> Any:
        import pickle
        import socket

        try:
            from hsganet.runtime.report import versions

            version = versions()["hsganet"]
        except ImportError:
            version = "missing"
        if version != expected_version:
            return (
                f"the hsganet version of a Dask worker on {socket.gethostname()} is {version}, expected "
                f"{expected_version}: install the same version, restart that worker and run the same command again"
            )
        return pickle.loads(pickled_call)()

    return run_task


def _check_model(settings: Settings, run_id: str) -> None:
    _get_worker_state(settings, run_id)


def _run_row(row: Row, settings: Settings, run_id: str) -> Outcome:
    try:
        registrar, subjects = _get_worker_state(settings, run_id)
    except InputError as error:
        return Outcome(row, "error", str(error))
    return run_row(row, registrar, subjects)


def _get_worker_state(settings: Settings, run_id: str) -> tuple[Registrar, Subjects]:
    with _loading:
        return _load_worker_state(settings, run_id)


@lru_cache(1)
def _load_worker_state(settings: Settings, run_id: str) -> tuple[Registrar, Subjects]:
    """One model for each worker process. It computes with the worker's threads, for one of its tasks at a time."""
    task_count = distributed.get_worker().state.nthreads
    threads = settings.threads or min(task_count, kernels.default_threads())
    return replace(settings, threads=threads).registrar(), Subjects(task_count)
