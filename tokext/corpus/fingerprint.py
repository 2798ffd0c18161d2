"""A digest that changes when a corpus's documents may have, and not when its files are moved or touched."""

import hashlib
import json
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokext.compute.cores import worker_count
from tokext.config.corpus import CorpusConfig
from tokext.corpus.files import DataFile, absolute, list_corpus, storage_errors
from tokext.corpus.formats import STORED_NAMES, choose_readers
from tokext.corpus.hf_datasets import HfDataset
from tokext.storage.digests import file_stamp, stated_checksum

_LOCATION_KEYS = {"path", "glob", "hf_dataset", "hf_data_dir", "hf_data_files", "hf_revision"}
_ALIASED_KEYS = {"samples", "num_docs", "hf_name", "hf_config"}


Stamps = dict[str, tuple[int, int, str]]
"""By path, a local file's `file_stamp` and the checksum that it had then."""

# File systems keep time in ticks of up to two seconds, so a second write soon after one may leave the stamp as it is.
_SETTLED_NS = 2 * 10**9
_hashed: Stamps = {}


@dataclass(frozen=True)
class CorpusFingerprint:
    """A corpus's digest, and a config that reads it from any working folder and after a Hub branch has moved on."""

    digest: str
    pinned: CorpusConfig
    checksums: list[str]
    """Of each file of a `path`."""
    stamps: Stamps


def fingerprint(config: CorpusConfig, trusted: Mapping[int, str] | None = None) -> CorpusFingerprint:
    """The fingerprint of a corpus's contents and of the keys that select its documents.

    `trusted` gives, by position, the checksums of files that needn't be read again.
    """
    stamps: Stamps = {}
    contents: list[Any]
    checksums: list[str] = []
    if config.path:
        listing = list_corpus(config.path, config.glob, config.hf_split)
        readers = choose_readers(listing, config)
        checksums = _checksums(listing.files, trusted or {}, stamps)
        contents = [(STORED_NAMES[read], checksum) for read, checksum in zip(readers, checksums, strict=True)]
        pinned = config.model_copy(update={"path": absolute(config.path)})
    else:
        contents, pinned = _pin_dataset(config, stamps)
    selection = config.model_dump(exclude=_LOCATION_KEYS | _ALIASED_KEYS)
    # An unset cap is not 0: training gives it a default.
    selection.update(samples=config.doc_cap(-1), hf_name=config.hf_name or config.hf_config)
    digest = hashlib.sha256(json.dumps([contents, selection], sort_keys=True).encode())
    return CorpusFingerprint(digest.hexdigest(), pinned, checksums, stamps)


def remember_checksums(stamps: Stamps) -> None:
    """Take over another process's checksums. This process hashes a file again only once its stamp has changed."""
    _hashed.update(stamps)


def _pin_dataset(config: CorpusConfig, stamps: Stamps) -> tuple[list[Any], CorpusConfig]:
    """What identifies the contents of an `hf_dataset`, and the config that keeps reading those."""
    source = HfDataset(config)
    if source.on_hub:
        pinned = config.model_copy(update={"hf_revision": source.commit()})
        return [pinned.hf_dataset, pinned.hf_revision, pinned.hf_data_dir, pinned.hf_data_files], pinned
    builder = config.hf_dataset if source.is_builder else None
    files = [file for path in source.data_files() for file in list_corpus(path).files]
    return [builder, *_checksums(files, {}, stamps)], source.config


def _checksums(files: list[DataFile], trusted: Mapping[int, str], stamps: Stamps) -> list[str]:
    """Each file's checksum, several at a time. It notes in `stamps` those that can be trusted later."""

    def checksum(index: int, file: DataFile) -> str:
        if index in trusted or not file.is_local:
            return trusted.get(index) or _checksum(file)
        with storage_errors(file.name):
            stamp = file_stamp(Path(file.path))  # first, so that a write during the hashing shows later
        if time.time_ns() - stamp[1] < _SETTLED_NS:
            return _checksum(file)
        known = _hashed.get(file.path)
        if known is None or known[:2] != stamp:
            known = (*stamp, _checksum(file))
        stamps[file.path] = _hashed[file.path] = known
        return known[2]

    with ThreadPoolExecutor(worker_count()) as pool:
        return list(pool.map(checksum, range(len(files)), files))


def _checksum(file: DataFile) -> str:
    with storage_errors(file.name):
        info = {} if file.is_local else file.fs.info(file.path)
        stated = stated_checksum(info)
        if stated:
            return stated
        digest = hashlib.sha256()
        with file.fs.open(file.path, "rb") as stream:
            for block in iter(lambda: stream.read(2**20), b""):
                digest.update(block)
        return digest.hexdigest()
