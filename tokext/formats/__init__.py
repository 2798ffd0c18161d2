"""The JSON that tokext stores, and the version of its formats."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tokext.errors import TokextError, first_line

FORMAT_VERSION = 1


def write_json(path: Path, data: Any) -> None:
    """Write `data` as indented UTF-8 JSON."""
    path.write_text(json.dumps(data, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    """The contents of a JSON file. A missing or damaged one is `unreadable_file`."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TokextError("unreadable_file", f"can't read {path}: {first_line(error)}", "Restore the file.") from None


def check_format(data: dict[str, Any], where: object) -> None:
    """Refuse a record that a later release wrote in a format that this one doesn't know."""
    if data.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise TokextError("newer_format", f"{where} has format version {data['format_version']}", "Upgrade tokext.")


def flatten(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested mapping that is not None, under its dotted key."""
    for key, value in block.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
