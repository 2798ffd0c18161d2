"""A folder on this machine or in a bucket, which several processes may write to."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from tokext.errors import TokextError, first_line
from tokext.formats import write_json
from tokext.storage.paths import output_path
from tokext.storage.staging import disk_errors, staging_beside
from tokext.storage.urls import is_url, redact, redact_values


class Folder:
    """The files in a local folder or under an fsspec URL, each of which appears whole or not at all."""

    UNUSABLE: ClassVar[str] = "output_not_writable"
    """The name of the error for any fault of the store."""

    def __init__(self, location: str | PathLike[str]) -> None:
        location = fspath(location)
        self.location = location.rstrip("/") if is_url(location) else str(output_path(location))
        self.label = redact(self.location)

    def sizes(self) -> dict[str, int]:
        """The bytes of each entry, by name. Empty if the folder doesn't exist."""
        with self._store() as (fs, root):
            fs.invalidate_cache()  # other processes write here too
            if fs.isfile(root):
                raise TokextError("output_not_writable", f"{self.label} is a file", "Name a folder.")
            try:
                entries = fs.ls(root, detail=True)
            except FileNotFoundError:
                return {}
        inside = [entry for entry in entries if entry["name"].rstrip("/") != root]  # a console's mark of a folder
        return {PurePosixPath(entry["name"]).name: entry["size"] for entry in inside}

    def read_json(self, name: str) -> Any:
        """The contents of a JSON file, or None if it is missing or torn."""
        with self._store() as (fs, root):
            try:
                return json.loads(fs.cat_file(f"{root}/{name}"))
            except (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
                return None

    @contextmanager
    def staged(self, name: str) -> Iterator[Path]:
        """Yield an empty local folder, whose files move here if the block succeeds."""
        with self._store() as (fs, root):
            is_local = isinstance(fs, LocalFileSystem)
            if is_local:
                fs.makedirs(root, exist_ok=True)
        if is_local:
            with staging_beside(Path(root, name)) as staging:
                yield staging
                for file in staging.iterdir():
                    file.replace(Path(root, file.name))
            return
        with disk_errors(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
            yield Path(scratch)
            with self._store():
                for file in Path(scratch).iterdir():
                    fs.put_file(str(file), f"{root}/{file.name}")

    def write_json(self, name: str, data: Any) -> None:
        """Write JSON without its credentials, replacing the file in one step."""
        with self.staged(name) as staging:
            write_json(staging / name, redact_values(data))

    @contextmanager
    def _store(self) -> Iterator[tuple[Any, str]]:
        """The file system and the folder's path on it. A bucket's client can't be passed to another process."""
        try:
            yield url_to_fs(self.location) if is_url(self.location) else (LocalFileSystem(), self.location)
        except TokextError:
            raise
        except Exception as error:  # each store's client has exceptions of its own
            cause = f"can't use {self.label}: {redact(first_line(error))}"
            raise TokextError(self.UNUSABLE, cause, "Check the path and your access to it.") from None
