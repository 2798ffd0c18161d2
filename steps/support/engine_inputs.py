"""Pinning down what the selected engine reads from outside the pipeline."""

from tokext.artifacts import Fingerprint, ModelRef
from tokext.config.engines import revision_key
from tokext.config.init_embeddings import InitOptions
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.steps.definition import Keys
from tokext.steps.inputs import fingerprint_corpus, pin_model
from tokext.storage.digests import file_digest, json_digest
from tokext.storage.download import RemoteFile


def fingerprint_engine(config: InitOptions, language: Language | None = None) -> Fingerprint:
    """`pinned` holds keys of the engine's block. `language` supplies defaults, which pinned keys don't need."""
    options = config.engine_options
    digests: dict[str, str] = {}
    pinned: Keys = {}
    for key, corpus in options.corpora.items():
        source = fingerprint_corpus(corpus)
        digests[key], pinned[key] = source.digest, source.pinned
    for key, model_id in options.models(language).items():
        revision = revision_key(key)
        digests[key], model = pin_model(ModelRef(model_id, getattr(options, revision)))
        pinned[key], pinned[revision] = model.model_id, model.revision
    for key, path in options.files.items():
        digests[key], pinned[key] = file_digest(path), str(path)
    for key, url in options.urls.items():
        digests[key] = RemoteFile.at(url).version
    return Fingerprint(digest=json_digest(digests), pinned=pinned)


def pinned_keys(keys: Keys, inputs: Fingerprint) -> Keys:
    method = InitOptions.parse(keys).method
    return keys | {method: keys.get(method, {}) | inputs.pinned}


def check_unchanged(inputs: Fingerprint, config: InitOptions) -> None:
    """The checkpoint gets cached under the digest, so it has to be made from what was fingerprinted."""
    if fingerprint_engine(config).digest != inputs.digest:
        raise TokextError(
            "engine_input_changed",
            f"an input that `init_embeddings.{config.method}` names changed during the run",
            "Run again once it is complete.",
        )
