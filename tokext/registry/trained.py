"""`tokext register`: taking a trained checkpoint back as a version, with the evidence of what the training did."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import RETENTION, TARGET, BpbResult, Checkpoint, Documents, ModelRef
from tokext.config.corpus import SCORING_DOC_CAP, CorpusConfig
from tokext.config.eval_init import PASSAGE_BYTES, ScoringOptions
from tokext.config.versions import RegisterConfig
from tokext.corpus.reader import Corpus
from tokext.decision.facts import trained_facts
from tokext.errors import TokextError
from tokext.registry import runs
from tokext.registry.comparison import EvaluationText, store_texts, stored_texts
from tokext.registry.lineage import descent_tags
from tokext.registry.listing import languages_of, run_data
from tokext.registry.model_source import CachedVersion
from tokext.registry.promotion import set_alias
from tokext.registry.trained_folder import assemble, check_tokenizer
from tokext.registry.versions import (
    BASE_TAG,
    LANGUAGES_TAG,
    ORIGIN_REVISION_TAG,
    ORIGIN_TAG,
    TRAINED_TAG,
    describe,
    pinned_uri,
    register,
    shown_uri,
)
from tokext.report import REPORT
from tokext.report.pages import trained_page
from tokext.report.versions import TrainedReport, trained_description
from tokext.stages.eval_init import score_model
from tokext.storage.digests import folder_digest
from tokext.storage.paths import expand_home
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.digest import read_bpe


def register_trained(client: MlflowClient, config: RegisterConfig) -> TrainedReport:
    """Check and score a trained checkpoint, and only then write to the registry: a run, a version and its alias."""
    source = expand_home(config.path).resolve()
    if not source.is_dir():
        raise TokextError("missing_folder", f"{config.path} is not a folder", "Give the folder that the trainer saved.")
    cached, trained = CachedVersion(client, config.parent), ModelRef(str(source), None, config.trust_remote_code)
    parent, files, warnings = cached.version, cached.fetch(weights=False), []
    bpe, lineage = read_bpe(files), descent_tags(cached.version)
    texts = _texts(client, config, parent, Checkpoint(files).summary["language"], bpe)
    if not texts:
        warnings.append(f"{cached.uri} has no stored evaluation text. Set eval_corpus.path to score its language.")
    documents = {text.language: text.documents for text in texts.values()} | {RETENTION: _read(config.retention_corpus)}
    has_tokenizer = check_tokenizer(trained, bpe, [each for text in documents.values() for each in text])
    if not has_tokenizer:
        warnings.append(f"{source.name} holds no tokenizer, so nothing shows that it was trained with the parent's.")
    options = _scoring_options(config.eval_init, run_data(client, parent).params)

    def score(label: str, model: ModelRef) -> dict[str, BpbResult]:
        named = {name: Documents(text, {"path": name}) for name, text in documents.items()}
        return {name: report.results[label] for name, report in score_model(model, label, named, options).items()}

    with tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
        assemble(trained, files, lineage[ORIGIN_TAG], folder := Path(scratch))
        rows = Checkpoint(folder).summary["padded_vocab_size"]
        if not has_tokenizer and rows not in (len(bpe), Checkpoint(files).summary["padded_vocab_size"]):
            raise _unproven(source, f"its {rows:,} rows are not the parent's")
        digest, scores = folder_digest(folder), {"trained": score("trained", trained.at(folder))}
        scores = {"parent": score("parent", trained.at(cached.fetch(weights=True))), **scores}
        try:
            scores = {"base": score("base", _original_base(config, lineage)), **scores}
        except TokextError as error:
            if config.base_model or error.name not in ("model_not_found", "hub_unavailable"):
                raise
            warnings.append(f"The original base was not scored: {error.cause}. Set base_model to where it is now.")
        for name in documents.keys() - {RETENTION}:
            if scores["trained"][name].bpb >= scores["parent"][name].bpb:
                if not has_tokenizer and name == next(iter(documents)):
                    raise _unproven(source, f"it is no better than the parent on {name}")
                warnings.append(f"It is no better than its parent on {name}. Check the parent, and the token files.")
        lineage |= {BASE_TAG: cached.uri, TRAINED_TAG: "true", LANGUAGES_TAG: ",".join(languages_of(client, parent))}
        parameters = config.model_dump() | {"path": str(source), "eval_init": options.model_dump()}
        with runs.run_beside(client, parent, f"register-{source.name}", parameters) as run_id:
            version, is_new = register(client, parent.name, run_id, digest, lambda: folder, lineage)
            if texts:
                store_texts(client, version, texts)
            report = TrainedReport(
                model_uri=pinned_uri(version),
                parent=cached.uri,
                alias=config.alias,
                new_version=is_new,
                bpb={name: {model: results[name].bpb for model, results in scores.items()} for name in documents},
                token_reduction={
                    name: 1 - scores["trained"][name].num_tokens / result.num_tokens
                    for name, result in scores.get("base", {}).items()
                },
                warnings=sorted(warnings),
                mlflow_run_id=run_id,
                report_uri=shown_uri(f"{client.get_run(run_id).info.artifact_uri}/{REPORT}"),
                lineage=lineage,
                facts=trained_facts(config, cached.uri, scores["trained"]),
            )
            _log(client, version, report, len(bpe))
            set_alias(client, parent.name, config.alias, version.version)
    return report


def _unproven(source: Path, sign: str) -> TokextError:
    remedy = "Check `parent`. If it is right, copy the tokenizer that the job trained with into the folder."
    return TokextError("wrong_parent", f"{source} holds no tokenizer, and {sign}", remedy)


def _read(corpus: CorpusConfig) -> list[str]:
    return list(Corpus(corpus, SCORING_DOC_CAP))


def _texts(
    client: MlflowClient, config: RegisterConfig, parent: ModelVersion, language: str, bpe: Bpe
) -> dict[str, EvaluationText]:
    """The parent's evaluation texts, with `eval_corpus` in place of the first."""
    texts = stored_texts(client, parent)
    if config.eval_corpus:
        documents = _read(config.eval_corpus)
        tokens = sum(map(len, bpe.backend.encode_batch_fast(documents, add_special_tokens=False)))
        first = texts.get(TARGET, EvaluationText(language, [], 0))
        texts[TARGET] = replace(first, documents=documents, tokens=tokens)
    return texts


def _scoring_options(given: ScoringOptions, parameters: Mapping[str, str]) -> ScoringOptions:
    """Unset keys follow the parent's run, so that the figures compare with its report."""
    keys = ("max_docs", "passage_bytes", "max_length", "stride")
    inherited = {key: value for key in keys if (value := parameters.get(f"eval_init.{key}", "None")) != "None"}
    options = ScoringOptions.parse(inherited | given.as_configured())
    if options.passage_bytes is None:
        return options.model_copy(update={"passage_bytes": min(PASSAGE_BYTES, options.max_length)})
    return options


def _original_base(config: RegisterConfig, lineage: Mapping[str, str]) -> ModelRef:
    if config.base_model:
        return ModelRef(config.base_model, None, config.trust_remote_code)
    revision = lineage[ORIGIN_REVISION_TAG]  # a folder's is a digest, which no loader takes
    return ModelRef(lineage[ORIGIN_TAG], None if ":" in revision else revision or None, config.trust_remote_code)


def _log(client: MlflowClient, version: ModelVersion, report: TrainedReport, vocab_size: int) -> None:
    """Log the figures under the names that a pipeline run gives them, and the report."""
    run_id, first = report.mlflow_run_id, next(iter(report.bpb))
    named = report.bpb if first == RETENTION else {TARGET: report.bpb[first], **report.bpb}
    metrics = {
        f"{model}_{text}_bpb".removeprefix("trained_"): bpb[model] for text, bpb in named.items() for model in bpb
    }
    if first != RETENTION and report.token_reduction:
        metrics["token_reduction"] = report.token_reduction[first]
    tags = {**report.lineage, "tokext.model_uri": report.model_uri}
    runs.log_results(client, run_id, metrics | {"final_vocab_size": vocab_size}, tags)
    runs.log_report(client, run_id, "trained", report.model_dump())
    client.log_text(run_id, trained_page(report), REPORT)
    runs.set_description(client, run_id, trained_description(report))
    describe(client, version, trained_description(report))
