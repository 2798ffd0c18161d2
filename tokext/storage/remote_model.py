"""A model's folder at an fsspec URL, and its copy in the local cache."""

import hashlib
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fsspec.core import url_to_fs
from huggingface_hub import constants

from tokext.errors import TokextError, first_line
from tokext.storage.digests import json_digest, stated_checksum
from tokext.storage.disk import require_space
from tokext.storage.side_files import in_export_folder, matches
from tokext.storage.staging import staging_beside
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

TEMPLATES = "additional_chat_templates/"
"""The one subfolder that belongs to the tokenizer."""

_TIME_KEYS = ("mtime", "LastModified", "last_modified", "created")


def is_top_level(name: str) -> bool:
    """Whether the file is in the model's own folder, or is one of its tokenizer's chat templates."""
    return "/" not in name.removeprefix(TEMPLATES)


class RemoteModel:
    """A model's folder at a URL. Its `revision` digests the listing and names the cached copy."""

    def __init__(self, url: str, revision: str | None = None) -> None:
        self._name = redact(url)
        with self._errors():
            self._fs, root = url_to_fs(url)
            self._root = root.rstrip("/")
            self.sizes, checksums = self._list()
        self.revision = json_digest(checksums)
        if not any(map(is_top_level, self.sizes)):
            raise TokextError("model_not_found", f"{self._name} is not a folder with files", "Give a model's folder.")
        # Stored versions may record a revision that covers only the files of the model and its tokenizer.
        top_level = json_digest({name: checksum for name, checksum in checksums.items() if is_top_level(name)})
        if revision not in (None, self.revision, top_level):
            raise self._changed(revision)
        # Under HF_HOME, so that one volume caches models from both sources.
        self.folder = Path(constants.HF_ASSETS_CACHE) / "tokext" / self.revision

    def fetch(self, names: Iterable[str]) -> Path:
        """The cached copy's folder, with those of the files `names` that the URL has."""
        missing = [name for name in names if name in self.sizes and not (self.folder / name).exists()]
        if not missing:
            return self.folder
        with self._errors(), staging_beside(self.folder) as staging:
            require_space([(self.folder, sum(self.sizes[name] for name in missing), "the base's files")])
            logger.info("Fetching %d files of %s.", len(missing), self._name)
            staged = {name: staging / str(index) for index, name in enumerate(missing)}
            for name, path in staged.items():
                with self._fs.open(f"{self._root}/{name}", "rb") as source, path.open("wb") as copy:
                    shutil.copyfileobj(source, copy, 2**24)
            whole = all(path.stat().st_size == self.sizes[name] for name, path in staged.items())
            if not whole or json_digest(self._list()[1]) != self.revision:
                raise self._changed(self.revision)
            for name, path in staged.items():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(self.folder / name)
        return self.folder

    def _list(self) -> tuple[dict[str, int], dict[str, str]]:
        self._fs.invalidate_cache()
        sizes, checksums = {}, {}
        for path, info in self._fs.find(self._root, detail=True).items():
            name = path.removeprefix(self._root).lstrip("/")
            # Some stores list a folder as an empty file whose name ends in a slash.
            if name and not name.endswith("/") and not matches(name, [".*"]) and not in_export_folder(name):
                sizes[name], checksums[name] = int(info["size"]), self._checksum(path, info)
        return sizes, checksums

    def _checksum(self, path: str, info: dict[str, Any]) -> str:
        stated = stated_checksum(info)
        if stated:
            return stated
        # Every step lists the folder, and hashing would have each of them download the weights.
        written = next((info[key] for key in _TIME_KEYS if info.get(key)), None)
        if written:
            return f"{self._name}:{written}:{info['size']}"
        with self._fs.open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _changed(self, revision: str | None) -> TokextError:
        return TokextError(
            "model_changed",
            f"the files at {self._name} are not those of revision {revision}",
            "Run again once the upload is complete, with `revision` unset.",
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except TokextError:
            raise
        except Exception as error:  # each store's client has exceptions of its own
            raise TokextError(
                "model_not_found",
                f"can't fetch {self._name} ({redact(first_line(error))})",
                "Check the URL, your access to it, and that the cache under HF_HOME is writable.",
            ) from None
