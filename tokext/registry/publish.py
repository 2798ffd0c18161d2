"""The end of a run: its figures are logged, its checkpoint is registered, and the gates decide on `ready`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import TARGET, CheckReport, ExtendedTokenizer, RunDetails, RunReport, TokenStudy
from tokext.config.pipeline import PipelineConfig
from tokext.decision.cost import estimate_price
from tokext.decision.facts import run_facts
from tokext.decision.gates import verdict
from tokext.decision.results import Results
from tokext.decision.verdict import run_verdict
from tokext.decision.warnings import run_warnings
from tokext.registry import runs
from tokext.registry.comparison import Contender
from tokext.registry.lineage import descent_tags
from tokext.registry.listing import languages_of
from tokext.registry.promotion import Promotion, set_alias
from tokext.registry.run_record import show_verdict
from tokext.registry.standing import failure_tag, record_gates
from tokext.registry.texts import TEXTS_TAG, EvaluationText, store_retention_texts, store_texts
from tokext.registry.versions import (
    BASE_TAG,
    DIGEST_TAG,
    LANGUAGES_TAG,
    MODEL_URI_TAG,
    PARENT_TAG,
    describe,
    pinned_uri,
    register,
    resolve,
    shown_uri,
)
from tokext.report import REPORT
from tokext.report.pages import run_page
from tokext.report.versions import remake_token_files, run_description
from tokext.storage.urls import is_model_uri, redact


@dataclass(frozen=True)
class Extended:
    """An extended tokenizer, and all that was measured on it and on its checkpoint."""

    tokenizer: ExtendedTokenizer
    study: TokenStudy
    results: Results

    @property
    def texts(self) -> dict[str, EvaluationText]:
        """The texts of its own languages and of those that it inherits, by name."""
        return {
            name: EvaluationText(
                each.language, each.documents, each.fertility[1].totals.tokens, each.role == "inherited"
            )
            for name, each in self.results.evaluations.items()
            if each.role != "retention"
        }

    @property
    def retention_texts(self) -> dict[str, list[str]]:
        """The documents of its other texts, by name."""
        return {name: each.documents for name, each in self.results.evaluations.items() if each.role == "retention"}


@dataclass(frozen=True)
class Candidate:
    """A verified checkpoint to register."""

    digest: str
    fetch: Callable[[], Path]
    """Gives its folder. It is called only if no version holds the checkpoint yet."""
    tags: Mapping[str, str]
    """For a new version, besides the lineage."""
    verification: CheckReport
    run_tags: Mapping[str, str] = field(default_factory=dict)
    """For its run, after all the others."""


def judge_tokens(
    client: MlflowClient,
    run_id: str,
    config: PipelineConfig,
    extended: Extended,
    lineage: Mapping[str, str],
    tokenizer_uri: str | None = None,
) -> RunReport:
    """The report of the gates that need no weights. It closes the MLflow run if one fails, or if no model follows."""
    lineage, blank = _with_descent(client, extended, lineage), ModelVersion(config.registered_name, "", 0)
    challenger = Contender(client, blank, config.trust_remote_code, extended.texts, extended.tokenizer.path)
    promotion = Promotion(challenger, config.gates.min_gain_over_ready)
    checks = [
        *extended.results.checks(config),
        promotion.judge_ids(config.gates.keep_ids),
        promotion.ruling.check,
    ]
    report = _report(client, run_id, config, extended, verdict(checks), lineage)
    report = report.model_copy(
        update={"metrics": report.metrics | promotion.ruling.metrics, "tokenizer_uri": tokenizer_uri}
    )
    if config.tokenizer_only or not report.gates.passed:
        _close(client, report, extended.results.reports, lineage)
    return report


def publish(
    client: MlflowClient,
    run_id: str,
    config: PipelineConfig,
    extended: Extended,
    candidate: Candidate,
    lineage: Mapping[str, str],
) -> RunReport:
    """Log a candidate to an open MLflow run, register it, move its aliases and close the run. Returns the report."""
    name, results, texts = config.registered_name, extended.results, extended.texts
    lineage = _with_descent(client, extended, lineage)
    lineage["tokext.pretokenizer"] = results.summary["pretokenizer"]["decision"]
    runs.log_results(client, run_id, results.metrics, {**lineage, DIGEST_TAG: candidate.digest})
    checks = results.checks(config)
    tags = {**lineage, **candidate.tags, **failure_tag(verdict(checks))}
    version, is_new = register(client, name, run_id, candidate.digest, candidate.fetch, tags)
    store_texts(client, version, texts)
    store_retention_texts(client, version, extended.retention_texts)
    set_alias(client, name, "candidate", version.version)
    promotion = Promotion(Contender(client, version, config.trust_remote_code, texts), config.gates.min_gain_over_ready)
    checks, ruling = [*checks, promotion.judge_ids(config.gates.keep_ids)], promotion.ruling
    record_gates(client, version, verdict(checks))
    if verdict([*checks, ruling.check]).passed:
        ruling = promotion.complete()

    model_uri, gates = pinned_uri(version), verdict([*checks, ruling.check])
    shown = {**lineage, "mlflow_model_uri": model_uri}
    report = _report(client, run_id, config, extended, gates, shown, candidate.verification)
    notice = [remake_token_files([promotion.displaced])] if gates.passed and promotion.displaced else []
    registered = {
        "warnings": [*notice, *report.warnings],
        "version": str(version.version),
        "new_version": is_new,
        "aliases": sorted(client.get_model_version(name, version.version).aliases),
        "checkpoint_uri": shown_uri(str(version.source)),
        "metrics": report.metrics | ruling.metrics,
    }
    report = report.model_copy(update=registered)
    reports = results.reports | {"verification": candidate.verification.model_dump()}
    _close(client, report, reports, {MODEL_URI_TAG: model_uri, **candidate.run_tags}, version)
    return report


def _with_descent(client: MlflowClient, extended: Extended, lineage: Mapping[str, str]) -> dict[str, str]:
    """The lineage with the result's languages and, if its base is a registered version, that parent."""
    languages, tags = [text.language for text in extended.texts.values()], dict(lineage)
    if is_model_uri(base := lineage.get(BASE_TAG, "")):
        parent = resolve(client, base)
        languages, tags = [*languages_of(client, parent), *languages], tags | descent_tags(parent)
    return tags | {LANGUAGES_TAG: ",".join(dict.fromkeys(languages))}


def _report(
    client: MlflowClient,
    run_id: str,
    config: PipelineConfig,
    extended: Extended,
    gates: CheckReport,
    lineage: Mapping[str, str],
    verification: CheckReport | None = None,
) -> RunReport:
    """A run's report as it stands before a version is registered."""
    results, study = extended.results, extended.study
    summary, reduction = results.summary, results.metrics["token_reduction"]
    return RunReport(
        model_name=config.registered_name,
        version="",
        new_version=False,
        aliases=[],
        checkpoint_uri="",
        tracking_uri=redact(client.tracking_uri),
        mlflow_run_id=run_id,
        headline_metric=results.evaluations[TARGET].fertility[1].headline_metric,
        metrics=results.metrics,
        gates=gates,
        warnings=[*run_warnings(config, summary), *_ungated_parent(client, lineage)],
        report_uri=shown_uri(f"{client.get_run(run_id).info.artifact_uri}/{REPORT}"),
        texts=results.roles,
        parent=lineage.get(PARENT_TAG),
        details=RunDetails(
            model_id=redact(config.model_id),
            language=", ".join(each.language for each in results.evaluations.values() if each.role == "target"),
            method=summary["method"],
            engine=config.init_embeddings.method,
            study=study,
            price=estimate_price(study.model_size, summary["final_vocab_size"], reduction, config.init_embeddings),
            verification=verification,
            lineage={**lineage, "mlflow_run_id": run_id},
            facts=run_facts(config, results),
        ),
    )


def _ungated_parent(client: MlflowClient, lineage: Mapping[str, str]) -> list[str]:
    if not (parent := lineage.get(PARENT_TAG)) or TEXTS_TAG in resolve(client, parent).tags:
        return []
    return [f"{parent} has no stored evaluation text, so its language is gated only if `retention_corpora` has it."]


def _close(
    client: MlflowClient,
    report: RunReport,
    reports: Mapping[str, Mapping[str, Any]],
    tags: Mapping[str, str],
    version: ModelVersion | None = None,
) -> None:
    run_id = report.mlflow_run_id
    runs.log_results(client, run_id, report.metrics | {"gates_passed": report.gates.passed}, tags)
    for name, content in {**reports, "gates": report.gates.model_dump()}.items():
        runs.log_report(client, run_id, name, content)
    client.log_text(run_id, run_page(report), REPORT)
    show_verdict(client, run_id, run_verdict(report), version)
    if version:
        describe(client, version, run_description(report))
    client.set_terminated(run_id, "FAILED" if report.failed else "FINISHED")
