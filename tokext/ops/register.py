"""`tokext register`: taking a trained checkpoint back as a version, with the evidence of what the training did."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import RETENTION, Checkpoint, ModelRef, Role
from tokext.config.corpus import SCORING_DOC_CAP, CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.versions import RegisterConfig
from tokext.corpus.reader import Corpus
from tokext.decision.compare import by_logged_key, compare, flat_metrics
from tokext.decision.facts import text_facts
from tokext.decision.gates import gate_report, short_texts, trained_gates, undecided_on
from tokext.decision.measure import at_equal_context, count_tokens, with_scores
from tokext.decision.results import TrainedReport
from tokext.errors import TokextError
from tokext.formats.comparison import Comparison, RunFacts
from tokext.measurements import EvalSet, EvalText, Measurement
from tokext.registry import runs
from tokext.registry.lineage import descent_tags, failure_tag, record_gates
from tokext.registry.listing import languages_of, retention_corpora_of
from tokext.registry.model_source import CachedVersion
from tokext.registry.promotion import set_alias
from tokext.registry.texts import store_texts, stored_retention_texts, stored_texts
from tokext.registry.trained_folder import assemble, check_tokenizer
from tokext.registry.versions import (
    BASE_TAG,
    LANGUAGES_TAG,
    MODEL_URI_TAG,
    ORIGIN_REVISION_TAG,
    ORIGIN_TAG,
    TRAINED_TAG,
    describe,
    pinned_uri,
    register,
    run_data,
    shown_uri,
)
from tokext.report import REPORT
from tokext.report.pages import trained_page
from tokext.report.versions import trained_description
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
        trained = self._measure("trained", self._trained.at(self._folder))
        parent = self._measure("parent", self._trained.at(self._parent.fetch(weights=True)))
        base = self._measure_base()
        against_parent = compare(texts, parent, trained)
        against_base = compare(texts, base, trained) if base else None
        self._check_gain(against_parent, has_tokenizer)
        checks = trained_gates(self._config.gates, against_base)
        gates = gate_report(undecided_on(short_texts(texts, self._options.max_docs), checks))

        client, parent_version = self._client, self._parent.version
        languages = ",".join(languages_of(client, parent_version))
        lineage = self._lineage | {BASE_TAG: self._parent.uri, TRAINED_TAG: "true", LANGUAGES_TAG: languages}
        with runs.run_beside(client, parent_version, f"register-{self._source.name}", self._keys()) as run_id:
            tags = lineage | failure_tag(gates)
            version, is_new = register(client, parent_version.name, run_id, digest, lambda: self._folder, tags)
            store_texts(client, version, texts, trained)
            models = [each for each in (base, parent, trained) if each]
            saved = {key: text.token_reduction for key, text in against_base.texts.items()} if against_base else {}
            report = TrainedReport(
                model_uri=pinned_uri(version),
                parent=self._parent.uri,
                alias=self._config.alias if gates.passed else None,
                new_version=is_new,
                bpb={key: {each.label: each.scores[key].bpb for each in models} for key in texts.texts},
                token_reduction=saved,
                warnings=sorted(self._warnings),
                mlflow_run_id=run_id,
                report_uri=shown_uri(f"{client.get_run(run_id).info.artifact_uri}/{REPORT}"),
                lineage=lineage,
                texts=against_parent.roles,
                gates=gates,
                facts=RunFacts(texts=text_facts(texts, trained), notes=sorted(self._warnings)),
                against_parent=against_parent,
                against_base=against_base,
            )
            _record(client, version, report, trained.vocab_size)
            if gates.passed:
                set_alias(client, version.name, self._config.alias, version.version)
            elif self._config.alias in client.get_model_version(version.name, version.version).aliases:
                client.delete_registered_model_alias(version.name, self._config.alias)
        if not gates.passed:
            client.set_terminated(run_id, "FAILED")
        return report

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

    def _measure(self, label: str, model: ModelRef) -> Measurement:
        return with_scores(count_tokens(model, label, self._texts), model, self._texts, self._options)

    def _measure_base(self) -> Measurement | None:
        """The original base's measurement. None if it can no longer be found where the parent recorded it."""
        config, revision = self._config, self._lineage[ORIGIN_REVISION_TAG]
        base = ModelRef(config.base_model or self._lineage[ORIGIN_TAG], None, config.trust_remote_code)
        if revision and ":" not in revision and not config.base_model:  # a folder's is a digest, which no loader takes
            base = replace(base, revision=revision)
        try:
            return self._measure("base", base)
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


def _record(client: MlflowClient, version: ModelVersion, report: TrainedReport, vocab_size: int) -> None:
    """Log the figures under the names that a pipeline run gives them, with the report and the gates."""
    run_id = report.mlflow_run_id
    metrics: dict[str, float] = {"final_vocab_size": vocab_size, "gates_passed": report.gates.passed}
    for key, text in by_logged_key(report.against_parent).items():
        metrics[f"parent_{key}_bpb"], metrics[f"{key}_bpb"] = text.figures["bpb"].before, text.figures["bpb"].after
    if report.against_base:
        metrics |= flat_metrics(report.against_base)
    runs.log_results(client, run_id, metrics, {**report.lineage, MODEL_URI_TAG: report.model_uri})
    runs.log_report(client, run_id, "trained", report.model_dump())
    client.log_text(run_id, trained_page(report), REPORT)
    runs.set_description(client, run_id, trained_description(report))
    describe(client, version, trained_description(report))
    record_gates(client, version, report.gates)
