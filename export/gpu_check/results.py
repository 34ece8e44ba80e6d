"""What a check is given, and what comes of it."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hsganet.runtime.errors import InputError

SECTIONS = (
    "operators",
    "layers",
    "streams",
    "registration",
    "plugins",
    "sanitizer",
    "bandwidth",
    "networks",
    "engines",
)


@dataclass(frozen=True)
class Setup:
    device: str
    shape: tuple[int, int, int]
    #: Where a section leaves files for those after it.
    folder: Path

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def require_gpu(self) -> None:
        if not self.on_gpu:
            raise Skipped("it needs a GPU")


class Skipped(Exception):
    pass


@dataclass(frozen=True)
class Figure:
    """A measurement, and the bound that it should meet on an H100 at 160x192x224 if it has one."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def __str__(self) -> str:
        bound = self.at_most if self.at_least is None else self.at_least
        target = "" if self.met is None else f" (target {bound:g} {'met' if self.met else 'MISSED'})"
        return f"{self.name} {self.value:.3g}{target}"


#: It raises if it fails. A section is a module whose `checks(setup)` yields these with their names.
Check = Callable[[], list[Figure] | None]
Checks = Iterator[tuple[str, Check]]


@dataclass(frozen=True)
class Result:
    section: str
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""
    figures: list[Figure] = field(default_factory=list)

    @classmethod
    def of(cls, section: str, name: str, check: Check) -> "Result":
        try:
            return cls(section, name, "passed", figures=check() or [])
        except Skipped as reason:
            return cls(section, name, "skipped", str(reason))
        except (InputError, AssertionError) as error:
            return cls(section, name, "failed", str(error))
        except Exception as error:  # the other checks still deserve their turn
            return cls(section, name, "failed", f"{type(error).__name__}: {error}\n{traceback.format_exc()}")

    def __str__(self) -> str:
        notes = "; ".join([*self.detail.strip().splitlines()[:1], *map(str, self.figures)])
        return f"{self.status:8}{self.section}: {self.name}{': ' if notes else ''}{notes}"


def expect(holds: object, otherwise: object) -> None:
    if not holds:
        raise AssertionError(otherwise)
