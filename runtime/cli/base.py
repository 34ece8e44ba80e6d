"""What every command shares: a user's error is one line and exit status 2."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hsganet.runtime.errors import InputError

_SETTINGS = {"help_option_names": ["-h", "--help"]}
_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
# Unchecked here, since the code that opens a file names its fault better, and in one line.
PATH = click.Path(path_type=Path, readable=False)

threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="CPU threads.  [default: all that this job may use]"
)


class _Terminated(BaseException):
    """Raised in the main thread by a termination signal, so that `finally` blocks remove temporary files."""


def _raise_terminated(signal_number: int, frame: object) -> None:
    for number in _TERMINATION_SIGNALS:  # `timeout` and job schedulers repeat the signal, which would abort the cleanup
        signal.signal(number, signal.SIG_IGN)
    raise _Terminated(signal_number)


class _Command(click.Command):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The entry point of the installed script, which owns the process and its signal handlers."""
        for number in _TERMINATION_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup sets SIG_IGN
                signal.signal(number, _raise_terminated)
        try:
            return self.main(*args, **kwargs)
        except _Terminated as termination:
            signal.signal(termination.args[0], signal.SIG_DFL)
            signal.raise_signal(termination.args[0])  # so that the parent process sees the signal in the exit status
            raise SystemExit(128 + termination.args[0]) from None  # PID 1 of a container ignores that signal

    def invoke(self, ctx: click.Context) -> Any:
        # nibabel logs a header's faults without the file's name. Those that matter come back as errors or notes.
        logging.getLogger("nibabel.global").disabled = True
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"{ctx.info_name}: {' '.join(str(error).splitlines())}", err=True)
            ctx.exit(2)


class _BriefCommand(_Command):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Only the installed script comes this way, so the process is ours to tune and to end."""
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and our matrices are 4 x 4.
        gc.set_threshold(100_000)  # Imports make many objects and no garbage.
        try:
            super().__call__(*args, **kwargs)
        except SystemExit as stop:
            # Every file is closed by now. A usual exit would wait for a model that is still loading for a run that
            # was refused, and then free it piece by piece.
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(stop.code if isinstance(stop.code, int) else 1)


def command(function: Callable[..., None]) -> click.Command:
    """Make `function` a click command that reports an InputError without a traceback."""
    return click.command(cls=_Command, context_settings=_SETTINGS)(function)


def brief_command(function: Callable[..., None]) -> click.Command:
    """As `command`, for one that takes a second or so, where Python's own start and exit count."""
    return click.command(cls=_BriefCommand, context_settings=_SETTINGS)(function)
