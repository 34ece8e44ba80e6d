"""Compiled things worth keeping between runs. Losing them costs only time, so nothing here can fail a run."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from hsganet.kernels.cache_directory import get_cache_directory
from hsganet.runtime.errors import InputError
from hsganet.runtime.files import atomic_path

_KEPT = 16
_DIGEST = hashlib.sha256().digest_size


def _path(key: str) -> Path:
    return get_cache_directory() / (hashlib.sha256(key.encode()).hexdigest()[:32] + ".bin")


def _get_marker_path(key: str) -> Path:
    return get_cache_directory() / "verified" / _path(key).stem


def is_verified(key: str) -> bool:
    """Return True if `mark_verified` has recorded `key`."""
    with suppress(OSError, RuntimeError):
        return _get_marker_path(key).exists()
    return False


def mark_verified(key: str) -> None:
    """Record `key` as an empty file. The C library writes its own markers to the same directory."""
    with suppress(OSError, RuntimeError):
        get_cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        (marker := _get_marker_path(key)).parent.mkdir(exist_ok=True)
        marker.touch()


def read(key: str) -> bytes:
    """What was stored under `key`, or no bytes if it is absent or damaged."""
    with suppress(OSError, RuntimeError):
        stored = _path(key).read_bytes()
        if hashlib.sha256(content := stored[_DIGEST:]).digest() == stored[:_DIGEST]:
            return content
    return b""


def write(key: str, content: bytes) -> None:
    """Store `content` whole or not at all, and drop the oldest entries."""
    with suppress(OSError, RuntimeError, InputError):
        path = _path(key)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_path(path) as temporary:
            temporary.write_bytes(hashlib.sha256(content).digest() + content)
        for old in sorted(path.parent.glob("*.bin"), key=os.path.getmtime)[:-_KEPT]:
            old.unlink()
