"""The evaluation texts of a run: reading those that are given, and gathering them with those that were held out."""

import logging
from typing import Annotated

from tokext.artifacts import TARGET, Documents, Fingerprint, Role
from tokext.config.corpus import SCORING_DOC_CAP
from tokext.config.pipeline import PipelineConfig
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.languages import profiles, resolve_language
from tokext.measurements import EvalSet, EvalText
from tokext.steps.definition import uncached_step
from tokext.storage.urls import is_model_uri

logger = logging.getLogger(__name__)


def read_given_texts(config: PipelineConfig) -> EvalSet:
    """Each corpus that the config gives to measure on. The first language's is `target`."""
    texts = {}
    for name, role, _, corpus in config.evaluation_corpora:
        documents = Corpus(corpus, SCORING_DOC_CAP).read_spread()  # in an order that spreads a later cap over its files
        texts[name] = EvalText(documents=documents, role=role, language=name, source=corpus.as_configured())
    return EvalSet(texts=texts)


@uncached_step
def pick_text(texts: EvalSet, name: str) -> Annotated[Documents, "documents"]:
    """Pass one text on, so that a step which needs only that stays cached when the others change."""
    return texts.texts[name].corpus


@uncached_step
def gather_texts(
    base: Fingerprint,
    given: EvalSet,
    languages: list[str],
    target_texts: list[Documents],
    vocabulary: Fingerprint | None = None,
) -> Annotated[EvalSet, "texts"]:
    """Gather the evaluation texts: each language's, the given ones, and those stored with a base or a vocabulary."""
    texts = {}
    for language, text in zip(languages, target_texts, strict=False):  # a run may take all its text from `vocabulary`
        texts[language] = EvalText(documents=text.texts, role="target", language=language, source=text.source)
    if vocabulary:
        for language, stored in _stored_texts(vocabulary, "target").items():
            if not any(_same_language(language, other) for other in texts):
                texts[language] = stored
        if not texts:
            cause = f"{vocabulary.model.model_id} was registered without its evaluation text"
            raise TokextError("corpus_source_unset", cause, "Set `language`, and `corpus` or `eval_corpus`.")
    for language, stored in _stored_texts(base, "inherited").items():
        if not any(_same_language(language, other) for other in texts):
            texts[language] = stored
    first = next(iter(texts))
    texts = {TARGET: texts.pop(first), **texts}
    for name, own in given.texts.items():
        if own.role == "target":
            continue
        if name not in texts:
            texts[name] = own
        elif own.role == "counted":
            cause = f"`other_corpora.{name}` has the name of a text that is stored with the base"
            raise TokextError("invalid_value", cause, "Give it another name.")
        else:  # it takes the place of a stored text of that name, in that text's role
            texts[name] = own.model_copy(update={"role": texts[name].role})
    return EvalSet(texts=texts)


def _same_language(one: str, other: str) -> bool:
    """A run with no `language` records the default's name, which stands for any language of the default's script."""
    default = resolve_language(None)
    named = {one, other} - {default.name}
    if one == other or len(named) == 2:
        return one == other
    (name,) = named
    return name in profiles() and resolve_language(name).scripts == default.scripts


def _stored_texts(source: Fingerprint, role: Role) -> dict[str, EvalText]:
    """The texts of a registered version's languages, by language. Empty for any other model."""
    uri = source.model.model_id
    if not is_model_uri(uri):
        return {}
    from tokext.registry.texts import stored_texts  # MLflow takes seconds to import
    from tokext.registry.versions import resolve
    from tokext.steps.support.mlflow_store import connect

    with connect() as client:
        stored = stored_texts(client, resolve(client, uri)).values()
    if not stored:
        logger.warning("%s has no stored evaluation text. Gate its language with `retention_corpora`.", uri)
    return {text.language: text.as_eval_text(uri, role) for text in stored}
