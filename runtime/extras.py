"""Libraries that only some installs have."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from hsganet.runtime.errors import InputError


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Turn a failed import of another package into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "hsganet").startswith("hsganet"):
            raise
        raise InputError(
            f"{error.name} is not installed: run `pip install '.[{extra}]'` in hsganet's source folder"
        ) from error


def require(module: str, extra: str) -> ModuleType:
    with needs(extra):
        return importlib.import_module(module)
