"""Digests of contents, which decide what counts as unchanged."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tokext.storage.staging import list_files

# As the Hub, Google Cloud, S3, Azure and HTTP name them. Those made from the contents alone come first.
_CHECKSUM_KEYS = ("sha256", "blob_id", "md5Hash", "Content-MD5", "crc32c", "ETag", "etag")


def json_digest(data: Any) -> str:
    """The SHA-256 of data as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: Path) -> tuple[int, int]:
    """A file's size and change time. Any write alters the latter, so a file with the same stamp needs no new hash."""
    stat = path.stat()
    return stat.st_size, stat.st_ctime_ns


def file_digests(folder: Path, names: Iterable[str] | None = None) -> dict[str, str]:
    """The SHA-256 of each named file of a folder, by default of all."""
    names = list(list_files(folder) if names is None else names)
    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(lambda name: file_digest(folder / name), names), strict=True))


def folder_digest(folder: Path, names: Iterable[str] | None = None) -> str:
    """One digest of a folder's file names and contents. Versions store it, so it must not change between releases."""
    return json_digest(file_digests(folder, names))


def stated_checksum(info: Mapping[str, Any]) -> str | None:
    """The store's own checksum, from what fsspec knows of a file."""
    for key in _CHECKSUM_KEYS:
        if info.get(key):
            return f"{key}:{info[key]}:{info.get('size')}"
    return None
