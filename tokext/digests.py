"""Digests of contents, which decide what counts as unchanged."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tokext.outputs import list_files


def json_digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_digests(folder: Path, names: Iterable[str] | None = None) -> dict[str, str]:
    names = list(list_files(folder) if names is None else names)
    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(lambda name: file_digest(folder / name), names), strict=True))


def folder_digest(folder: Path, names: Iterable[str] | None = None) -> str:
    """Registered versions store this, so it must not change between releases."""
    return json_digest(file_digests(folder, names))
