"""Fingerprints of what comes from outside the pipeline, and checks that a step read exactly what was fingerprinted.

A step's output is cached under its inputs' digests, so an input that changes during a run must fail the step.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tokext.artifacts import Fingerprint, ModelRef
from tokext.config.corpus import CorpusConfig
from tokext.config.engines import revision_key
from tokext.config.init_embeddings import InitOptions
from tokext.corpus.fingerprint import Stamps, fingerprint, remember_checksums
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.storage.digests import file_digest, file_stamp, folder_digest, json_digest
from tokext.storage.download import RemoteFile
from tokext.storage.hub import local_folder, resolve_commit
from tokext.storage.remote_model import RemoteModel
from tokext.storage.staging import list_files
from tokext.storage.urls import is_model_uri, is_url

_REMEDY = "Run again once it is complete."


def fingerprint_model(model: ModelRef) -> Fingerprint:
    """A model's fingerprint: its commit, its registered version, its store's checksums or its folder's contents."""
    stamp = _stamp(model)  # first, so that a write during the hashing shows later
    contents, pinned = _pin_model(model)
    return Fingerprint(digest=json_digest([contents, model.trust_remote_code]), pinned=asdict(pinned), stamp=stamp)


def fingerprint_origin(version: ModelRef) -> Fingerprint:
    """The fingerprint of the original base that a registered version descends from."""
    from tokext.registry.lineage import origin_of  # MLflow takes seconds to import
    from tokext.registry.versions import resolve
    from tokext.steps.support.mlflow_store import connect

    with connect() as client:
        origin = origin_of(resolve(client, version.model_id))
    return fingerprint_model(replace(origin, trust_remote_code=version.trust_remote_code))


def fingerprint_corpus(config: CorpusConfig, known_checksums: Mapping[int, str] | None = None) -> Fingerprint:
    """A corpus's fingerprint. The files whose checksums are given, by position, aren't read again."""
    found = fingerprint(config, known_checksums)
    pinned = found.pinned.as_configured()
    return Fingerprint(digest=found.digest, pinned=pinned, checksums=found.checksums, file_stamps=found.stamps)


def fingerprint_engine(config: InitOptions, language: Language | None = None) -> Fingerprint:
    """The fingerprint of the corpora, models, files and URLs that the selected engine reads.

    It pins keys of the engine's block. `language` supplies defaults, which keys that are already pinned don't need.
    """
    options = config.engine_options
    digests: dict[str, str] = {}
    pinned: dict[str, Any] = {}
    stamps: Stamps = {}
    for key, corpus in options.corpora.items():
        source = fingerprint_corpus(corpus)
        digests[key], pinned[key] = source.digest, source.pinned
        stamps |= source.file_stamps
    for key, model_id in options.models(language).items():
        digests[key], model = _pin_model(ModelRef(model_id, getattr(options, revision_key(key))))
        pinned[key], pinned[revision_key(key)] = model.model_id, model.revision
    for key, path in options.files.items():
        digests[key], pinned[key] = file_digest(path), str(path)
    for key, url in options.urls.items():
        digests[key] = RemoteFile.at(url).version
    return Fingerprint(digest=json_digest(digests), pinned=pinned, file_stamps=stamps)


def with_pinned_inputs(keys: dict[str, Any], inputs: Fingerprint) -> dict[str, Any]:
    """The keys of `init_embeddings`, with the engine's inputs replaced by their pinned forms."""
    method = InitOptions.parse(keys).method
    block = dict(keys.get(method, {}))
    for key, value in inputs.pinned.items():
        outer, _, name = key.partition(".")  # an entry of a mapping of corpora
        block[outer] = {**block[outer], name: value} if name else value
    return keys | {method: block}


def check_engine_unchanged(inputs: Fingerprint, config: InitOptions) -> None:
    """Raise `engine_input_changed` unless the engine's inputs still have that fingerprint."""
    remember_checksums(inputs.file_stamps)
    if fingerprint_engine(config).digest != inputs.digest:
        cause = f"an input that `init_embeddings.{config.method}` names changed during the run"
        raise TokextError("engine_input_changed", cause, _REMEDY)


def check_corpus_unchanged(source: Fingerprint, corpus: Corpus, files_read: range | None = None) -> None:
    """Raise `corpus_changed` unless the corpus, or the files of it that were read, still has that fingerprint."""
    unread = {i: value for i, value in enumerate(source.checksums) if files_read is not None and i not in files_read}
    remember_checksums(source.file_stamps)
    if fingerprint(corpus.config, unread).digest != source.digest:
        raise TokextError("corpus_changed", f"{corpus.label} changed during the run", _REMEDY)


@contextmanager
def model_unchanged(base: Fingerprint) -> Iterator[None]:
    """Raise `model_changed` unless a local base has its fingerprint's contents all through the block.

    A commit or a version can't change, and a URL's files are checked as they are fetched.
    """
    model, stamp = base.model, _stamp(base.model)
    changed = TokextError("model_changed", f"the files in {model.model_id} changed during the run", _REMEDY)
    # Hashing a large model takes minutes, so it is done only if something has touched the files.
    if stamp != base.stamp and json_digest([_pin_model(model)[0], model.trust_remote_code]) != base.digest:
        raise changed
    try:
        yield
    finally:
        if _stamp(model) != stamp:
            raise changed


def _pin_model(model: ModelRef) -> tuple[str, ModelRef]:
    """A digest of the model's contents, and the reference that finds exactly those."""
    if is_model_uri(model.model_id):
        from tokext.registry.model_source import pin_version  # MLflow takes seconds to import

        uri, digest = pin_version(model.model_id)
        return f"{uri}:{digest}", replace(model, model_id=uri, revision=None)
    if is_url(model.model_id):
        revision = RemoteModel(model.model_id, model.revision).revision
    elif folder := local_folder(model):
        return folder_digest(folder, _model_files(folder)), model.at(folder.resolve())
    else:
        revision = resolve_commit(model)
    return revision, replace(model, revision=revision)


def _stamp(model: ModelRef) -> str | None:
    """A digest of a local model's file sizes and change times, which any write alters. None for other models."""
    if is_url(model.model_id) or is_model_uri(model.model_id) or not (folder := local_folder(model)):
        return None
    return json_digest({name: file_stamp(folder / name) for name in _model_files(folder)})


def _model_files(folder: Path) -> list[str]:
    return [name for name in list_files(folder) if not name.startswith(".")]
