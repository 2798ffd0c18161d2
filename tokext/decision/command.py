"""The `tokext run` command that repeats a run with some keys changed, quoted for a shell."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from tokext.config.reader import apply_overrides


def run_command(keys: Mapping[str, Any], changes: Mapping[str, Any], config_file: str | None = None) -> str:
    """The command for `keys` with the dotted `changes`, which come first. `config_file`, if any, holds `keys`."""
    if config_file:
        return shlex.join(["tokext", "run", "-c", config_file, *overrides(changes)])
    changed = tuple(f"{key}{joint}" for key in changes for joint in ".=")
    words = _words(apply_overrides(dict(keys), overrides(changes)))
    return shlex.join(["tokext", "run", *sorted(words, key=lambda word: not word.startswith(changed))])


def overrides(changes: Mapping[str, Any]) -> list[str]:
    """Dotted keys as `key=value`. A block replaces the whole of the one that was there, and None unsets a key."""
    return [f"{key}={_spelled(value)}" for key, value in changes.items()]


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _words(block: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in block.items():
        if isinstance(value, Mapping) and all(_can_stand_alone(*entry) for entry in value.items()):
            yield from _words(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}={_spelled(value)}"


def _can_stand_alone(key: str, value: Any) -> bool:
    """False for text that an override would read as something else, such as a column that is named `null`."""
    if not re.fullmatch(r"[\w-]+", key):
        return False
    return not isinstance(value, str) or (value[:1] not in "[{" and apply_overrides({}, [f"k={value}"]) == {"k": value})
