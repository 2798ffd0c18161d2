"""Paths as users type them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """`path` with a leading `~` or `~user` expanded. As in a shell, `~name` is a plain name if no user has it."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on such a name)
