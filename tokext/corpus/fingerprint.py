"""A digest that changes when a corpus's documents may have, and not when its files are moved or touched."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokext.config.corpus import CorpusConfig
from tokext.corpus.files import DataFile, absolute, list_corpus, storage_errors
from tokext.corpus.formats import choose_readers
from tokext.corpus.hf_datasets import HfDataset
from tokext.storage.digests import stated_checksum

_LOCATION_KEYS = {"path", "glob", "hf_dataset", "hf_data_dir", "hf_data_files", "hf_revision"}
_ALIASED_KEYS = {"samples", "num_docs", "hf_name", "hf_config"}


@dataclass(frozen=True)
class CorpusFingerprint:
    """A corpus's digest, and a config that reads it from any working folder and after a Hub branch has moved on."""

    digest: str
    pinned: CorpusConfig
    checksums: list[str]
    """Of each file of a `path`."""


def fingerprint(config: CorpusConfig, trusted: Mapping[int, str] | None = None) -> CorpusFingerprint:
    """The fingerprint of a corpus's contents and of the keys that select its documents.

    `trusted` gives, by position, the checksums of files that needn't be read again.
    """
    contents: list[Any]
    checksums: list[str] = []
    if config.path:
        listing = list_corpus(config.path, config.glob, config.hf_split)
        readers = choose_readers(listing, config)
        checksums = [(trusted or {}).get(index) or _checksum(file) for index, file in enumerate(listing.files)]
        contents = [(read.__name__, checksum) for read, checksum in zip(readers, checksums, strict=True)]
        pinned = config.model_copy(update={"path": absolute(config.path)})
    elif (source := HfDataset(config)).on_hub:
        pinned = config.model_copy(update={"hf_revision": source.commit()})
        contents = [pinned.hf_dataset, pinned.hf_revision, pinned.hf_data_dir, pinned.hf_data_files]
    else:
        contents = [config.hf_dataset if source.is_builder else None]
        contents += [_checksum(file) for path in source.data_files() for file in list_corpus(path).files]
        pinned = source.config
    selection = config.model_dump(exclude=_LOCATION_KEYS | _ALIASED_KEYS)
    # An unset cap is not 0: training gives it a default.
    selection.update(samples=config.doc_cap(-1), hf_name=config.hf_name or config.hf_config)
    digest = hashlib.sha256(json.dumps([contents, selection], sort_keys=True).encode())
    return CorpusFingerprint(digest.hexdigest(), pinned, checksums)


def _checksum(file: DataFile) -> str:
    with storage_errors(file.name):
        info = {} if file.is_local else file.fs.info(file.path)
        if stated := stated_checksum(info):
            return stated
        digest = hashlib.sha256()
        with file.fs.open(file.path, "rb") as stream:
            while block := stream.read(2**20):
                digest.update(block)
        return digest.hexdigest()
