"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hsganet.runtime.errors import InputError
from hsganet.runtime.permissions import restrict_permissions

StrPath = str | os.PathLike[str]


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Report what the file system refuses, such as a full disk, as an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: can't be written: {error.strerror or error}") from error


@contextmanager
def atomic_path(path: StrPath, inputs: Iterable[StrPath] = ()) -> Iterator[Path]:
    """Yield an empty temporary file, with the same suffixes, that replaces `path` if the block ends without an error.

    The file is made on entry, so a destination that can't be written is refused before the block does any work.
    It is readable only by users who can read all of `inputs`, the files that its content derives from.
    """
    path = Path(path)
    temporary = path.parent / f".hsg-{secrets.token_hex(4)}-{path.name[-48:]}"
    with writing(path):
        if path.is_dir():
            raise InputError(f"{path}: is a folder, where a file name is needed")
        try:
            temporary.touch(exist_ok=False)
            if path.is_file():  # A private file stays private.
                temporary.chmod(path.stat().st_mode & 0o777 | 0o600)
            restrict_permissions(temporary, inputs)
            yield temporary
            sync(temporary)
            temporary.replace(path)
            sync(path.parent)
        finally:
            with suppress(OSError):
                temporary.unlink()
