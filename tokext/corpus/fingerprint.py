"""A digest that changes when a corpus's documents may have, and not when its files are moved or touched."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from tokext.config.corpus import CorpusConfig
from tokext.corpus.files import DataFile, absolute, list_corpus, storage_errors
from tokext.corpus.formats import choose_readers
from tokext.corpus.hf_datasets import HfSource

_LOCATION_KEYS = {"path", "glob", "hf_dataset", "hf_data_dir", "hf_data_files", "hf_revision"}
_ALIASED_KEYS = {"samples", "num_docs", "hf_name", "hf_config"}
# As the Hub, Google Cloud, S3, Azure and HTTP name them. Those made from the contents alone come first.
_CHECKSUM_KEYS = ("sha256", "blob_id", "md5Hash", "Content-MD5", "crc32c", "ETag", "etag")


@dataclass(frozen=True)
class CorpusFingerprint:
    digest: str
    pinned: CorpusConfig


def fingerprint(config: CorpusConfig) -> CorpusFingerprint:
    """`pinned` reads the same source from any working folder, and after a Hub branch has moved on."""
    contents: list[Any]
    if config.path:
        listing = list_corpus(config.path, config.glob)
        readers = choose_readers(listing, config)
        contents = [(read.__name__, _checksum(file)) for read, file in zip(readers, listing.files, strict=True)]
        pinned = config.model_copy(update={"path": absolute(config.path)})
    elif (source := HfSource(config)).on_hub:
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
    return CorpusFingerprint(digest.hexdigest(), pinned)


def _checksum(file: DataFile) -> str:
    with storage_errors(file.name):
        info = {} if file.is_local else file.fs.info(file.path)
        if key := next((key for key in _CHECKSUM_KEYS if info.get(key)), None):
            return f"{key}:{info[key]}:{info.get('size')}"
        digest = hashlib.sha256()
        with file.fs.open(file.path, "rb") as stream:
            while block := stream.read(2**20):
                digest.update(block)
        return digest.hexdigest()
