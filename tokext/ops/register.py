"""`tokext register`: taking a trained checkpoint back as a version, with the evidence of what the training did."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient

from tokext.artifacts import RETENTION, Checkpoint, ModelRef, Role, TrainedReport
from tokext.config.corpus import SCORING_DOC_CAP, CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.versions import RegisterConfig
from tokext.corpus.reader import Corpus
from tokext.decision.behaviour import with_behaviour
from tokext.decision.compare import compare
from tokext.decision.facts import text_facts
from tokext.decision.gates import short_texts
from tokext.decision.measure import at_equal_context, count_tokens, with_scores
from tokext.decision.results import TrainedResults
from tokext.errors import TokextError
from tokext.formats.comparison import Comparison, RunFacts
from tokext.measurements import EvalSet, EvalText, Measurement
from tokext.registry.lineage import descent_tags, origin_of
from tokext.registry.listing import retention_corpora_of
from tokext.registry.model_source import CachedVersion
from tokext.registry.texts import stored_retention_texts, stored_texts
from tokext.registry.trained import TrainedFiles, publish_trained
from tokext.registry.trained_folder import assemble, check_tokenizer
from tokext.registry.versions import (
    ORIGIN_TAG,
    run_data,
)
from tokext.storage.digests import folder_digest
from tokext.storage.paths import expand_home
from tokext.storage.side_files import side_names
from tokext.storage.weight_files import is_weight_file
from tokext.tokenizer.digest import read_bpe


def register_trained(client: MlflowClient, config: RegisterConfig) -> TrainedReport:
    """Check, score and gate a trained checkpoint, and only then register it. It gets its alias if it passes."""
    source = expand_home(config.path).resolve()
    if not source.is_dir():
        raise TokextError("missing_folder", f"{config.path} is not a folder", "Give the folder that the trainer saved.")
    with tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
        return _Registration(client, config, source, Path(scratch)).run()


class _Registration:
    """One call of `register`. `folder` is where the version's files are put together."""

    def __init__(self, client: MlflowClient, config: RegisterConfig, source: Path, folder: Path) -> None:
        self._client, self._config, self._source, self._folder = client, config, source, folder
        self._trained = ModelRef(str(source), None, config.trust_remote_code)
        self._parent = CachedVersion(client, config.parent)
        self._parent_files = self._parent.fetch(weights=any(map(is_weight_file, side_names(self._parent.sizes))))
        self._parent_keys = run_data(client, self._parent.version).params
        self._lineage = descent_tags(self._parent.version)
        self._options = _scoring_options(config.eval_init, self._parent_keys)
        self._texts = EvalSet(texts=self._language_texts() | self._retention_texts())
        self._warnings: list[str] = []

    def run(self) -> TrainedReport:
        has_tokenizer = self._assemble()
        digest, texts = folder_digest(self._folder), self._texts
        trained = self._measure("trained", self._trained.at(self._folder), writes=True)
        parent = self._measure("parent", self._trained.at(self._parent.fetch(weights=True)))
        base = self._measure_base()
        self._check_gain(compare(texts, parent, trained), has_tokenizer)
        facts = RunFacts(texts=text_facts(texts, trained), notes=sorted(self._warnings))
        short, training = short_texts(texts, self._options.max_docs), Checkpoint(self._source).training
        results = TrainedResults(self._config.gates, texts, short, facts, base, parent, trained, training=training)
        files, name = TrainedFiles(digest, lambda: self._folder), f"register-{self._source.name}"
        version, alias = self._parent.version, self._config.alias
        return publish_trained(self._client, version, files, results, alias, name, self._keys(), by_hand=True)

    def _language_texts(self) -> dict[str, EvalText]:
        """The texts of the parent's languages, or in their place `eval_corpus` and any corpus of a language's name."""
        texts = {}
        for stored in stored_texts(self._client, self._parent.version).values():
            role: Role = "inherited" if stored.inherited else "target"
            texts[stored.language] = stored.as_eval_text(self._parent.uri, role)
            given = self._config.retention_corpora.get(stored.language)
            if given:
                texts[stored.language] = _read(given, stored.language).model_copy(update={"role": role})
        if self._config.eval_corpus:
            first = next(iter(texts), Checkpoint(self._parent_files).summary["language"])
            texts[first] = _read(self._config.eval_corpus, first).model_copy(update={"role": "target"})
        return texts

    def _retention_texts(self) -> dict[str, EvalText]:
        """The parent's retention texts, with those of the config in their place."""
        given = dict(self._config.retention_corpora)
        if self._config.retention_corpus:
            given[RETENTION] = self._config.retention_corpus
        named = retention_corpora_of(self._parent_keys)
        stored = stored_retention_texts(self._client, self._parent.version)
        languages = {text.language for text in stored_texts(self._client, self._parent.version).values()}
        texts = {}
        for key in dict.fromkeys([RETENTION, *stored, *named, *given]):
            if key in languages:
                continue
            if key in given:
                texts[key] = _read(given[key], key)
            elif key in stored:
                source = named[key].as_configured() if key in named else {"path": self._parent.uri}
                texts[key] = EvalText(documents=stored[key], role="retention", language=key, source=source)
            else:
                texts[key] = _read_again(named.get(key), key, self._parent.uri)
        return texts

    def _assemble(self) -> bool:
        """Put the version's files together, once they are found to fit the parent. False if it had no tokenizer."""
        bpe, source = read_bpe(self._parent_files), self._source
        documents = [document for text in self._texts.texts.values() for document in text.documents]
        has_tokenizer = check_tokenizer(self._trained, bpe, documents)
        assemble(self._trained, self._parent_files, self._lineage[ORIGIN_TAG], self._folder)
        if not has_tokenizer:
            rows = Checkpoint(self._folder).summary["padded_vocab_size"]
            if rows not in (len(bpe), Checkpoint(self._parent_files).summary["padded_vocab_size"]):
                raise _unproven(source, f"its {rows:,} rows are not the parent's")
            self._warnings.append(
                f"{source.name} holds no tokenizer, so nothing shows that it was trained with the parent's."
            )
        return has_tokenizer

    def _measure(self, label: str, model: ModelRef, *, writes: bool = False) -> Measurement:
        texts, config = self._texts, self._config
        scored = with_scores(count_tokens(model, label, texts), model, texts, self._options)
        if not writes or config.gates.max_trained_broken_rise == "off":
            return scored
        return with_behaviour(scored, model, texts, self._options, config.generation)

    def _measure_base(self) -> Measurement | None:
        """The original base's measurement. None if it can no longer be found where the parent recorded it."""
        config = self._config
        base = ModelRef(config.base_model) if config.base_model else origin_of(self._parent.version)
        try:
            return self._measure("base", replace(base, trust_remote_code=config.trust_remote_code), writes=True)
        except TokextError as error:
            if config.base_model or error.name not in ("model_not_found", "hub_unavailable"):
                raise
            self._warnings.append(
                f"The original base was not scored: {error.cause}. Set base_model to where it is now."
            )
            return None

    def _check_gain(self, against_parent: Comparison, has_tokenizer: bool) -> None:
        """Note each language that training didn't help. Without a tokenizer, only a gain shows the parent is right."""
        if not against_parent.targets:
            self._warnings.append(
                f"{self._parent.uri} has no stored evaluation text. Set eval_corpus.path to score its language."
            )
        for key, text in against_parent.targets.items():
            if text.bpb and text.bpb.ratio >= 1:
                if not has_tokenizer and text is against_parent.first:
                    raise _unproven(self._source, f"it is no better than the parent on {key}")
                self._warnings.append(
                    f"It is no better than its parent on {key}. Check the parent, and the token files."
                )

    def _keys(self) -> dict[str, Any]:
        """The run's parameters, with the retention corpora in effect under the keys that a pipeline logs them by."""
        corpora = {key: text.source for key, text in self._texts.texts.items() if text.role == "retention"}
        in_effect = {"path": str(self._source), "eval_init": self._options.model_dump()}
        in_effect |= {"retention_corpus": corpora.pop(RETENTION), "retention_corpora": corpora}
        return self._config.model_dump() | in_effect


def _unproven(source: Path, sign: str) -> TokextError:
    remedy = "Check `parent`. If it is right, copy the tokenizer that the job trained with into the folder."
    return TokextError("wrong_parent", f"{source} holds no tokenizer, and {sign}", remedy)


def _read(corpus: CorpusConfig, key: str) -> EvalText:
    documents = Corpus(corpus, SCORING_DOC_CAP).read_spread()
    return EvalText(documents=documents, role="retention", language=key, source=corpus.as_configured())


def _read_again(corpus: CorpusConfig | None, key: str, parent: str) -> EvalText:
    """A retention text that the parent was measured on and didn't store, from the corpus that its run names."""
    block = "retention_corpus" if key == RETENTION else f"retention_corpora.{key}"
    cause, remedy = f"{parent} was stored without the text of its `{block}`", f"Set `{block}.path`."
    if not corpus:
        raise TokextError("corpus_source_unset", cause, remedy)
    try:
        return _read(corpus, key)
    except TokextError as error:
        raise TokextError(error.name, f"{cause}, and {error.cause}", remedy) from None


def _scoring_options(given: ScoringOptions, parent_keys: Mapping[str, str]) -> ScoringOptions:
    """Unset keys follow the parent's run, so that the figures compare with its report."""
    inherited = {}
    for key in ("max_docs", "passage_bytes", "max_length", "stride"):
        if parent_keys.get(f"eval_init.{key}", "None") != "None":
            inherited[key] = parent_keys[f"eval_init.{key}"]
    return at_equal_context(ScoringOptions.parse(inherited | given.as_configured()))
