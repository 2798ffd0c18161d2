"""Paths as users type them."""

import os
from pathlib import Path

from tokext.errors import TokextError


def expand_home(path: str | os.PathLike[str]) -> Path:
    """`path` with a leading `~` or `~user` expanded. As in a shell, `~name` is a plain name if no user has it."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on such a name)


def output_path(path: str | os.PathLike[str]) -> Path:
    """The absolute form of a path to write to. An unknown user's `~name` is refused, not made into a folder."""
    if str(path).startswith("~") and str(expand_home(path)).startswith("~"):
        cause = f"`{path}` starts in the home folder of a user that this machine doesn't have"
        raise TokextError("invalid_value", cause, "Write `~/` for your own, or `./` before such a name.")
    return expand_home(path).resolve()


def home() -> Path:
    """The folder of the MLflow store, hand-offs and llama.cpp: `TOKEXT_HOME`, by default among the user's data."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return output_path(os.environ.get("TOKEXT_HOME") or f"{data}/tokext")
