"""A folder of token files, on this machine or in a bucket.

A bucket can't swap one folder for another, so a shard's name holds a digest of all that decides its contents. New
shards gather beside an unfinished job's, and `tokens.json` marks them as finished. The names also keep Megatron, which
caches its sample indices by prefix, from applying old ones to new tokens.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokext.config.corpus import CorpusConfig
from tokext.errors import TokextError
from tokext.formats import check_format
from tokext.storage.digests import stated_checksum
from tokext.storage.folder import Folder
from tokext.storage.paths import expand_home
from tokext.storage.staging import check_parent
from tokext.storage.urls import is_url, redact
from tokext.token_files.manifest import BLEND_JSON, TOKENS_JSON, TokenFiles

_DIGEST_CHARS = 12
# A shard's files, the folder in which Megatron caches its indices, and what a killed run has left of it.
_SHARD_NAME = rf"(?:shard-\d{{5,}}|valid)-[0-9a-f]{{{_DIGEST_CHARS}}}"
_SHARD_ENTRY = re.compile(rf"\.?({_SHARD_NAME})(\.(bin|idx|json))?(\.partial-\w+)?")
_BLOCK_BYTES = 2**24


def shard_name(index: int, digest: str) -> str:
    """The name, without an extension, of the shard at `index` whose contents have this digest."""
    return f"shard-{index:05}-{digest[:_DIGEST_CHARS]}"


def validation_name(digest: str) -> str:
    """The name, without an extension, of the validation shard whose contents have this digest."""
    return f"valid-{digest[:_DIGEST_CHARS]}"


class TokenFolder(Folder):
    """The shards of one corpus under one tokenizer, and the lists of them."""

    UNUSABLE = "token_folder_unusable"

    @property
    def is_shared(self) -> bool:
        """Whether other processes see what this one writes."""
        return not self.location.startswith("memory://")

    def inner(self, digest: str) -> "TokenFolder":
        """The folder inside this one that is named after `digest`."""
        return TokenFolder(f"{self.location}/{digest[:_DIGEST_CHARS]}")

    def check_outside(self, corpus: CorpusConfig) -> None:
        """Refuse a folder whose files would be read as part of `corpus`."""
        if not corpus.path or corpus.glob:
            return
        source = corpus.path if is_url(corpus.path) else str(expand_home(corpus.path).resolve())
        if f"{self.location}/".startswith(f"{source.rstrip('/')}/"):
            cause = f"`output_dir` lies in the corpus's folder, {redact(source)}, so its files would be read as text"
            raise TokextError("invalid_value", cause, "Choose another `output_dir`, or set `corpus.glob`.")

    def check_access(self) -> None:
        """Refuse a folder that can't be listed, or that is local and can't be written."""
        if not is_url(self.location):
            check_parent(Path(self.location, TOKENS_JSON))
        self.sizes()

    def check_is_ours(self) -> None:
        """Refuse a folder that holds other files and no `tokens.json` of ours."""
        names = [name for name in self.sizes() if not name.startswith(".")]
        stored = self.read_json(TOKENS_JSON)
        if isinstance(stored, dict) and {"format_version", "tokenizer_digest"} <= stored.keys():
            check_format(stored, self.label)
            return
        others = [name for name in names if not _SHARD_ENTRY.fullmatch(name)]
        if others:
            cause = f"{self.label} holds files that are not token files from tokext, such as {min(others)}"
            raise TokextError("output_dir_not_empty", cause, "Move them away, or choose another `output_dir`.")

    def finished(self) -> TokenFiles | None:
        """The folder's `tokens.json`, if a job has come as far as writing it."""
        return self.manifest() if TOKENS_JSON in self.sizes() else None

    def manifest(self) -> TokenFiles:
        """The folder's `tokens.json`."""
        stored = self.read_json(TOKENS_JSON)
        if isinstance(stored, dict):
            check_format(stored, self.label)
        try:
            return TokenFiles.model_validate(stored)
        except ValueError:
            cause = f"{self.label} has no whole {TOKENS_JSON}"
            raise TokextError(
                "missing_token_files", cause, "Check the path, or run `tokext tokenize` to its end."
            ) from None

    def read(self, name: str, start: int, end: int) -> bytes:
        """A range of a file's bytes."""
        with self._store() as (fs, root):
            return bytes(fs.cat_file(f"{root}/{name}", start=start, end=end))

    def stated_checksum(self, name: str) -> str | None:
        """The store's own checksum of a file, if it keeps one."""
        with self._store() as (fs, root):
            return stated_checksum(fs.info(f"{root}/{name}"))

    def sha256(self, name: str) -> str:
        """The SHA-256 of a file's bytes."""
        digest = hashlib.sha256()
        with self._store() as (fs, root), fs.open(f"{root}/{name}", "rb") as file:
            for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
                digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def removed_if_empty(self) -> Iterator[None]:
        """A context after which a local folder that it made is gone again, unless something is in it."""
        path = Path(self.location)
        new = [] if is_url(self.location) else [folder for folder in (path, *path.parents) if not folder.exists()]
        try:
            yield
        finally:
            with suppress(OSError):
                for folder in new:
                    folder.rmdir()

    def remove(self) -> None:
        """Delete the shards and then their lists, and the folder if it is local and then empty. Other files stay."""
        self.remove_shards(lambda _: True)
        for name in (BLEND_JSON, TOKENS_JSON):
            with self._store() as (fs, root), suppress(FileNotFoundError):
                fs.rm_file(f"{root}/{name}")
        if not is_url(self.location):
            with suppress(OSError):
                Path(self.location).rmdir()

    def remove_shards(self, is_unwanted: Callable[[str], bool]) -> None:
        """Delete the shards whose names pass the test, with what Megatron has cached beside them."""
        for name in self.sizes():
            match = _SHARD_ENTRY.fullmatch(name)
            if match and is_unwanted(match[1]):
                with self._store() as (fs, root):
                    fs.rm(f"{root}/{name}", recursive=True)
