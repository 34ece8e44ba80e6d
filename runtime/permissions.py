"""Keeps an output from being accessible to users who cannot read its inputs."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def restrict_permissions(path: Path, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Remove the group's or others' access to the file or directory `path`, unless they can read all of `inputs`.

    If the inputs are readable only by a group, `path` is given to that group where the user may do so.
    Inputs that don't exist are ignored.
    """
    statuses = []
    for input_path in set(inputs):
        with suppress(OSError, ValueError):  # ValueError: not a valid path in the file system's encoding
            statuses.append(os.stat(input_path))
    if not (private := [status for status in statuses if not status.st_mode & stat.S_IROTH]):
        return
    group_ids = {status.st_gid if status.st_mode & stat.S_IRGRP else None for status in private}
    group_id = group_ids.pop() if len(group_ids) == 1 else None
    if group_id is not None and group_id != path.stat().st_gid:
        with suppress(OSError):
            os.chown(path, -1, group_id)
    status = path.stat()
    denied_bits = stat.S_IRWXO | (0 if status.st_gid == group_id else stat.S_IRWXG)
    if status.st_mode & denied_bits:
        with suppress(PermissionError):  # raised by file systems that have no modes, such as FAT
            path.chmod(stat.S_IMODE(status.st_mode) & ~denied_bits)
