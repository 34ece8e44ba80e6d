"""A result folder appears whole or not at all, and replaces nothing but an earlier result of ours.

Its files are written to a hidden folder beside it, which is then renamed. A lock file keeps a second run out, and
lets the next run clear up after one that was killed.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import UnionType
from typing import Any

from hsganet.runtime.errors import InputError
from hsganet.runtime.files import StrPath, sync, writing
from hsganet.runtime.permissions import restrict_permissions

REPORT = "report.json"
FIELD = "composite_warp.nii.gz"
QC_PAGE = "qc.html"
REPORT_FORMAT = "hsganet-result/1"


class CorruptReportError(InputError):
    """A result's report.json cannot be parsed, or a value in it is missing or has the wrong type."""


def read_report(directory: Path) -> dict[str, Any] | None:
    """Return the report of the result in `directory`, or None if it holds no result of hsg-run.

    Raises:
        CorruptReportError: It holds a result whose report is corrupt.
    """

    def create_error(cause: str) -> CorruptReportError:
        return CorruptReportError(f"{directory / REPORT}: is damaged ({cause}); delete the result and register again")

    try:
        report = json.loads((directory / REPORT).read_bytes())
    except OSError:
        return None
    except (ValueError, RecursionError):
        report = None
    if not (isinstance(report, dict) and "format" in report):
        if (directory / FIELD).exists():
            raise create_error("it is not a JSON object with the key 'format'")
        return None
    if report["format"] != REPORT_FORMAT:
        return None
    if key := _find_invalid_key(report):
        raise create_error(f"the key {key!r} is missing or invalid")
    return report


def _find_invalid_key(report: dict[str, Any]) -> str | None:
    def is_string_list(value: Any) -> bool:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)

    def is_mapping(value: Any, value_type: type | UnionType) -> bool:
        return isinstance(value, dict) and all(isinstance(item, value_type) for item in value.values())

    def is_image(value: Any) -> bool:
        return isinstance(value, dict) and isinstance(value.get("path", 0), str | None) and "grid" in value

    validity = {
        "verdict": report.get("verdict") in ("pass", "fail"),
        **{key: is_string_list(report.get(key)) for key in ("causes", "advice", "notes", "files")},
        "quality": is_mapping(report.get("quality"), float | int | None),
        **{key: is_image(report.get(key)) for key in ("moving", "fixed")},
        "request": isinstance(report.get("request", {}), dict),
        "crc32": is_mapping(report.get("crc32", {}), str),
    }
    return next((key for key, is_valid in validity.items() if not is_valid), None)


def result_files(folder: Path) -> set[str]:
    """The names of the files that we wrote there."""
    report = read_report(folder)
    return {REPORT, *report["files"]} if report else set()


def default_name(moving: StrPath, fixed: StrPath) -> str:
    return f"{image_stem(moving)}_to_{image_stem(fixed)}"


def image_stem(path: StrPath) -> str:
    name = Path(Path(path).name)
    return (Path(name.stem) if name.suffix.lower() in (".gz", ".bz2", ".zst") else name).stem


def check_writable(folder: StrPath) -> None:
    """Refuse a folder that can't be made, or written to."""
    path = Path(os.path.realpath(folder))
    nearest = next(each for each in (path, *path.parents) if each.exists())
    if not nearest.is_dir():
        raise InputError(f"{folder}: can't be a folder, since {nearest} is a file")
    if not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & 0o222):
        raise InputError(f"{folder}: can't be written: {nearest} is read-only")


class ResultFolder:
    """The sole right to write one result folder, from `claim`."""

    def __init__(self, path: StrPath) -> None:
        self.name = os.fspath(path)
        self.path = Path(os.path.realpath(path))
        self._staging = self.path.parent / f".{self.path.name}.hsg-partial"
        self._lock = self.path.parent / f".{self.path.name}.hsg-lock"
        # Not hidden: for an instant it holds whatever the user keeps in the folder.
        self._old = self.path.parent / f"{self.path.name}.hsg-old"

    @classmethod
    @contextmanager
    def claim(cls, path: StrPath, *, wait: bool = False) -> Iterator["ResultFolder"]:
        """Lock the folder. Another run's lock is refused, or with `wait`, waited for."""
        folder = cls(path)
        with writing(path):
            folder._check_replaceable()
            with _parents_made(folder.path), _locked(folder._lock, folder.name, wait):
                folder._finish_replacing()
                shutil.rmtree(folder._staging, ignore_errors=True)
                yield folder

    @contextmanager
    def staged(self, *, force: bool = False, inputs: Iterable[StrPath] = ()) -> Iterator[Path]:
        """Yield an empty directory, which replaces this one if the block ends without an error.

        Its files are readable only by users who can read all of `inputs`.
        """
        inputs = list(inputs)
        self._check_contents(force, inputs)
        try:
            self._staging.mkdir()
            if self.path.exists():
                shutil.copymode(self.path, self._staging)
            restrict_permissions(self._staging, inputs)
            yield self._staging
            for file in self._staging.iterdir():
                restrict_permissions(file, inputs)
                sync(file)
            if self.path.exists():  # An existing directory keeps its mode, since it may hold the user's files.
                shutil.copymode(self.path, self._staging)
            sync(self._staging)
            self._commit(force)
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _check_replaceable(self) -> None:
        check_writable(self.name)
        if self.path.exists() and (self.path.is_mount() or self.path.samefile(".")):
            raise InputError(
                f"{self.name}: is the current folder or a mount point, which can't be swapped for a finished result; "
                f"name a new folder in it, such as {Path(self.name, 'result')}"
            )

    def _check_contents(self, force: bool, inputs: Iterable[StrPath] = ()) -> None:
        if not self.path.exists() or not any(self.path.iterdir()):
            return
        if read_report(self.path) is None:
            raise InputError(f"{self.name}: holds files that aren't a result of hsg-run; name a new or empty folder")
        if not force:
            raise InputError(f"{self.name}: already holds a result; use --force to replace it")
        ours = {self.path / name for name in result_files(self.path)}
        for path in inputs:
            if Path(os.path.realpath(path)) in ours:
                raise InputError(f"{path}: is an input, and part of the result that --force would replace")

    def _commit(self, force: bool) -> None:
        self._check_contents(force)
        if ours := result_files(self.path):
            theirs = set(os.listdir(self.path)) - ours
            if clashes := theirs.intersection(os.listdir(self._staging)):
                raise InputError(
                    f"{Path(self.name, min(clashes))}: isn't part of the earlier result, and is in the way"
                )
            self.path.rename(self._old)
        try:
            self._staging.rename(self.path)
        finally:
            self._finish_replacing()
        sync(self.path.parent)

    def _finish_replacing(self) -> None:
        """Put the earlier result back if the new one never arrived; else drop it and bring the user's files over."""
        if not (ours := result_files(self._old)):
            with suppress(OSError):  # A kill at the very last step leaves it empty.
                self._old.rmdir()
            return
        if read_report(self.path) is None:  # A folder made since then gives way only if it is empty.
            self._old.rename(self.path)
            return
        for name in set(os.listdir(self._old)) - {REPORT}:
            if name in ours:
                (self._old / name).unlink()
            elif not os.path.lexists(self.path / name):
                (self._old / name).rename(self.path / name)
        (self._old / REPORT).unlink()
        self._old.rmdir()


@contextmanager
def _parents_made(path: Path) -> Iterator[None]:
    missing = [parent for parent in path.parents if not parent.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        with suppress(OSError):  # They stay if anything was written.
            for parent in missing:
                parent.rmdir()


@contextmanager
def _locked(path: Path, name: str, wait: bool) -> Iterator[None]:
    while True:
        with path.open("a") as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise InputError(f"{name}: another run is writing this folder") from None
            try:
                if not os.path.samestat(os.fstat(stream.fileno()), path.stat()):
                    continue
            except FileNotFoundError:
                continue  # Its last holder removed the file between our opening and locking it.
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return
