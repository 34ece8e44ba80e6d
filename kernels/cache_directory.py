"""The location of the per-user cache."""

import os
from pathlib import Path


def get_cache_directory() -> Path:
    """Return `$XDG_CACHE_HOME/hsganet`, by default `~/.cache/hsganet`. It may not exist or be writable."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hsganet").absolute()
