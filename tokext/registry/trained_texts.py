"""The texts that a trained checkpoint is scored on: its parent's, unless the config names others."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import RETENTION, TARGET, Role
from tokext.config.corpus import SCORING_DOC_CAP, CorpusConfig
from tokext.config.versions import RegisterConfig
from tokext.corpus.reader import Corpus
from tokext.decision.facts import source_of
from tokext.errors import TokextError
from tokext.registry.listing import retention_corpora_of
from tokext.registry.texts import EvaluationText, stored_retention_texts, stored_texts
from tokext.registry.versions import pinned_uri, run_data
from tokext.tokenizer.bpe import Bpe


@dataclass(frozen=True)
class TrainedTexts:
    """The texts of a version's languages and its retention texts, with the corpora that any were read from."""

    languages: dict[str, EvaluationText]
    retention: dict[str, list[str]]
    corpora: dict[str, CorpusConfig]

    @cached_property
    def documents(self) -> dict[str, list[str]]:
        """Each text by its language or its key, the languages first."""
        return {text.language: text.documents for text in self.languages.values()} | self.retention

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each of `documents`."""
        roles: dict[str, Role] = dict.fromkeys(self.documents, "retention")
        for text in self.languages.values():
            roles[text.language] = "inherited" if text.inherited else "target"
        return roles

    def sources(self, parent: str) -> dict[str, str]:
        """Where each of `documents` came from."""
        stored = dict.fromkeys(self.documents, f"the text stored with {parent}")
        return stored | {name: source_of(self.corpora[name]) for name in stored if name in self.corpora}


def gather_texts(
    client: MlflowClient, config: RegisterConfig, parent: ModelVersion, language: str, bpe: Bpe
) -> TrainedTexts:
    """The parent's texts, with those of the config in their place. `language` and `bpe` are the parent's."""
    languages, given = stored_texts(client, parent), dict(config.retention_corpora)
    if config.retention_corpus:
        given[RETENTION] = config.retention_corpus
    corpora = retention_corpora_of(run_data(client, parent).params) | given
    retention = stored_retention_texts(client, parent) | {name: _read(corpus) for name, corpus in given.items()}
    for name in sorted({RETENTION, *corpora} - retention.keys() - {each.language for each in languages.values()}):
        retention[name] = _read_again(name, corpora, parent)
    if config.eval_corpus:
        documents = _read(config.eval_corpus)
        tokens = sum(map(len, bpe.backend.encode_batch_fast(documents, add_special_tokens=False)))
        first = languages.get(TARGET, EvaluationText(language, [], 0))
        languages[TARGET] = replace(first, documents=documents, tokens=tokens)
        corpora[first.language] = config.eval_corpus
    return TrainedTexts(languages, retention, corpora)


def _read(corpus: CorpusConfig) -> list[str]:
    return Corpus(corpus, SCORING_DOC_CAP).read_spread()


def _read_again(name: str, corpora: Mapping[str, CorpusConfig], parent: ModelVersion) -> list[str]:
    """A retention text that the parent was measured on and didn't store, from the corpus that its run names."""
    key = "retention_corpus" if name == RETENTION else f"retention_corpora.{name}"
    cause, remedy = f"{pinned_uri(parent)} was stored without the text of its `{key}`", f"Set `{key}.path`."
    if name not in corpora:
        raise TokextError("corpus_source_unset", cause, remedy)
    try:
        return _read(corpora[name])
    except TokextError as error:
        raise TokextError(error.name, f"{cause}, and {error.cause}", remedy) from None
