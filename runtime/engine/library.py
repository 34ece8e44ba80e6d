"""TensorRT and TensorRT-RTX, which share an API, and the logger through which they explain a failure."""

import functools
from pathlib import Path
from typing import Any

from hsganet.runtime.errors import InputError
from hsganet.runtime.extras import require


class Library:
    def __init__(self, package: str) -> None:
        self.trt = trt = require(package, package.replace("_", "-"))
        self.version: str = trt.__version__
        self._errors = errors = list[str]()

        class Logger(trt.ILogger):  # type: ignore[name-defined]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    errors.append(message)

        self.logger = Logger()

    def errors(self) -> str:
        """What was logged since the last call."""
        text = "; ".join(self._errors[:3]) or "it gave no reason"
        self._errors.clear()
        return text

    def load_plugins(self, owner: Any, path: Path) -> None:
        """Load into the registry of one builder or runtime, so that two plans may bring different libraries."""
        if owner.get_plugin_registry().load_library(str(path.resolve())) is None:
            raise InputError(f"{path}: TensorRT can't load this plugin library: {self.errors()}")


@functools.cache
def library(package: str) -> Library:
    """One per process: TensorRT keeps the first logger that it is given, which must outlive all its objects."""
    return Library(package)
