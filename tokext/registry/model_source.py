"""A registered version as a model to load: its files in the local cache, checked against its digests."""

import logging
import os
import shutil
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from huggingface_hub import constants
from mlflow import MlflowClient

from tokext.artifacts import TARGET, Role
from tokext.measurements import EvalText
from tokext.registry.listing import retention_corpora_of
from tokext.registry.texts import stored_retention_texts, stored_texts
from tokext.registry.versions import (
    DIGEST_TAG,
    TOKENIZER_TAG,
    checkpoint_sizes,
    damaged,
    files_of,
    local_path,
    pinned_uri,
    require_files,
    resolve,
    run_data,
)
from tokext.storage.digests import file_stamp, folder_digest, json_digest
from tokext.storage.disk import require_space
from tokext.storage.hub import open_version
from tokext.storage.staging import staging_beside
from tokext.storage.weight_files import is_weight_file

logger = logging.getLogger(__name__)


def pin_version(uri: str) -> tuple[str, str]:
    """The URI `models:/NAME/VERSION` of the version that `uri` names now, and its checkpoint's digest."""
    with open_version(uri) as source:
        source.fetch(weights=False)  # so that a damaged version stops a run at its start
        return source.uri, source.digest


class CachedVersion:
    """A version's copy in the cache under HF_HOME. On a local store, the copy's weights are symbolic links."""

    def __init__(self, client: MlflowClient, uri: str) -> None:
        self._client, self.version = client, resolve(client, uri)
        require_files(self.version)
        self.uri, self.digest = pinned_uri(self.version), str(self.version.tags[DIGEST_TAG])
        self._files = files_of(client, self.version)
        self._store = local_path(self._files.artifact_uri)
        self._folder = Path(constants.HF_ASSETS_CACHE) / "tokext" / self.digest

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The bytes of each of the checkpoint's files."""
        return checkpoint_sizes(self._files)

    @property
    def is_local(self) -> bool:
        """Whether the store is on this machine, so that fetching the weights takes no space."""
        return self._store is not None

    def evaluation_texts(self) -> dict[str, EvalText]:
        """The texts that the version was measured on. That of its first language has the key `target`."""
        texts: dict[str, EvalText] = {}
        for key, stored in stored_texts(self._client, self.version).items():
            role: Role = "inherited" if stored.inherited else "target"
            texts[key if texts else TARGET] = stored.as_eval_text(self.uri, role)
        named = retention_corpora_of(run_data(self._client, self.version).params)
        for key, documents in stored_retention_texts(self._client, self.version).items():
            source = named[key].as_configured() if key in named else {"path": self.uri}
            texts[key] = EvalText(documents=documents, role="retention", language=key, source=source)
        return texts

    def fetch(self, *, weights: bool) -> Path:
        """The copy's folder, with the small files and, if asked for, the weights."""
        small = [name for name in self.sizes if not is_weight_file(name)]
        large = [name for name in self.sizes if is_weight_file(name)]
        if not self._holds(small, self.version.tags[TOKENIZER_TAG]):
            self._replace(small, small, self.version.tags[TOKENIZER_TAG])
        # Hashing a large model takes minutes, so it is done again only if something has touched the weights.
        checked = self._folder.with_suffix(".checked")
        if weights and not (checked.exists() and checked.read_text() == self._stamp(large)):
            if not self._holds(self.sizes, self.digest):
                self._replace(large, self.sizes, self.digest)
            checked.write_text(self._stamp(large))
        return self._folder

    def _holds(self, names: Iterable[str], digest: str) -> bool:
        return all((self._folder / name).exists() for name in names) and folder_digest(self._folder, names) == digest

    def _stamp(self, names: list[str]) -> str:
        return json_digest({name: file_stamp(self._folder / name) for name in names if (self._folder / name).exists()})

    def _replace(self, names: list[str], covered: Iterable[str], digest: str) -> None:
        """Fetch `names`, and move them into the copy if the files `covered` then have `digest`."""
        with staging_beside(self._folder) as staging:
            if not self._store:
                require_space([(self._folder, sum(self.sizes[name] for name in names), f"the files of {self.uri}")])
                logger.info("Fetching %d files of %s.", len(names), self.uri)
            for name in covered:
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                if name not in names:
                    (staging / name).symlink_to(self._folder / name)
                elif self._store:
                    (os.symlink if is_weight_file(name) else shutil.copyfile)(self._store / name, staging / name)
                else:
                    self._files.download_artifacts(name, str(staging))
            if folder_digest(staging) != digest:
                raise damaged(self.version, self._files)
            for name in names:
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(self._folder / name)
