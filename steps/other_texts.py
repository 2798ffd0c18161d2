"""Steps for evaluation texts beyond the first target and the retention text: further languages, and a parent's."""

import logging
from typing import Annotated

from tokext.artifacts import (
    Checkpoint,
    Documents,
    ExtendedTokenizer,
    Fingerprint,
    NamedBpb,
    NamedFertility,
    NamedTexts,
    Role,
)
from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.errors import TokextError
from tokext.languages import profiles, resolve_language
from tokext.steps.definition import Keys, cached_step, uncached_step
from tokext.steps.support.needs import SCORING
from tokext.steps.support.pinning import fingerprint_corpus
from tokext.storage.urls import is_model_uri
from tokext.tokenizer.as_written import load_as_written

logger = logging.getLogger(__name__)


@uncached_step
def pin_corpus(keys: Keys) -> Annotated[Fingerprint, "corpus_source"]:
    """Fingerprint a further corpus."""
    return fingerprint_corpus(CorpusConfig.parse(keys))


@cached_step
def read_version_text(source: Fingerprint) -> Annotated[Documents, "documents"]:
    """Read the first evaluation text that is stored with a registered version."""
    for language, texts in _stored_texts(source).items():
        return Documents(texts, {"path": source.model.model_id, "language": language})
    cause = f"{source.model.model_id} was registered without its evaluation text"
    raise TokextError("corpus_source_unset", cause, "Set `language`, and `corpus` or `eval_corpus`.")


@cached_step
def gather_texts(
    base: Fingerprint,
    eval_text: Documents,
    language: str,
    roles: list[tuple[str, Role]],
    texts: list[Documents],
    vocabulary: Fingerprint | None = None,
) -> Annotated[NamedTexts, "other_texts"]:
    """Name the given `texts`, and add those of the registered versions that the base and the vocabulary come from."""
    named = {name: documents.texts for (name, _), documents in zip(roles, texts, strict=True)}
    role_of, first = dict(roles), eval_text.source.get("language", language)
    stored: list[tuple[Fingerprint | None, Role]] = [(vocabulary, "target"), (base, "inherited")]
    for source, role in stored:
        for name, documents in _stored_texts(source).items() if source else ():
            if not _same_language(name, first) and role_of.get(name) != "target":
                named[name], role_of[name] = named.get(name, documents), role
    return NamedTexts(named, role_of)


@cached_step
def evaluate_other_texts(
    base: Fingerprint, tokenizer: ExtendedTokenizer, texts: NamedTexts, label: str
) -> Annotated[NamedFertility, "other_fertility"]:
    """Measure the base's fertility and the extended tokenizer's on each text."""
    from tokext.stages.evaluate import measure_fertility

    models = [("base", base.model), (label, base.model.at(tokenizer.path))]
    loaded = [(title, model.model_id, load_as_written(model)) for title, model in models]
    return NamedFertility(
        pairs={
            name: [measure_fertility(each, text, name=model_id, label=title) for title, model_id, each in loaded]
            for name, text in texts.documents.items()
        }
    )


@SCORING
@cached_step
def score_other_texts(
    base: Fingerprint, texts: NamedTexts, label: str, keys: Keys, checkpoint: Checkpoint | None = None
) -> Annotated[NamedBpb, "other_bpb"]:
    """Measure bits per byte on each text: the checkpoint's, or the base's if there is none."""
    from tokext.stages.eval_init import score_model

    model = base.model.at(checkpoint.path) if checkpoint else base.model
    return NamedBpb(
        reports=score_model(model, label, texts.documents, ScoringOptions.parse(keys)) if texts.roles else {}
    )


def _same_language(one: str, other: str) -> bool:
    """A run with no `language` records the default's name, which stands for any language of the default's script."""
    default = resolve_language(None)
    named = {one, other} - {default.name}
    if one == other or len(named) == 2:
        return one == other
    return (name := named.pop()) in profiles() and resolve_language(name).scripts == default.scripts


def _stored_texts(source: Fingerprint) -> dict[str, list[str]]:
    if not is_model_uri(uri := source.model.model_id):
        return {}
    from tokext.registry.texts import evaluation_texts
    from tokext.registry.versions import resolve
    from tokext.steps.support.mlflow_store import connect

    with connect() as client:
        texts = evaluation_texts(client, resolve(client, uri))
    if not texts:
        logger.warning("%s has no stored evaluation text. Gate its language with `retention_corpora`.", uri)
    return texts
