"""The end of a run: its figures are logged, its checkpoint is registered, and the gates decide on `ready`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import CheckReport, RunDetails, RunReport, TokenStudy
from tokext.decision.facts import warnings_of
from tokext.decision.gates import gate_report
from tokext.decision.measure import estimate_price
from tokext.decision.results import Results
from tokext.formats.comparison import RunFacts
from tokext.registry import runs
from tokext.registry.comparison import Contender
from tokext.registry.descriptions import describe
from tokext.registry.lineage import descent_tags, failure_tag, record_gates
from tokext.registry.listing import languages_of
from tokext.registry.promotion import Promotion, set_alias
from tokext.registry.run_record import show_verdict
from tokext.registry.texts import TEXTS_TAG, language_texts, store_texts
from tokext.registry.versions import (
    BASE_TAG,
    DIGEST_TAG,
    LANGUAGES_TAG,
    MODEL_URI_TAG,
    PARENT_TAG,
    pinned_uri,
    register,
    resolve,
    shown_uri,
)
from tokext.report import REPORT
from tokext.report.pages import run_page
from tokext.report.verdict import run_verdict
from tokext.report.versions import run_description
from tokext.storage.urls import is_model_uri, redact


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
    client: MlflowClient, run_id: str, results: Results, lineage: Mapping[str, str], tokenizer_uri: str | None = None
) -> RunReport:
    """The report of the gates that need no weights. It closes the MLflow run if one is unmet, or no model follows."""
    config, lineage = results.config, _with_descent(client, results, lineage)
    texts, blank = language_texts(results.texts, results.extended), ModelVersion(config.registered_name, "", 0)
    promotion = Promotion(Contender(client, blank, texts, results.tokenizer.path), config.gates.min_gain_over_ready)
    ids_check, guarded = promotion.judge_ids(config.gates.keep_ids)
    gates = gate_report([*results.checks, ids_check, *promotion.objections, promotion.ruling.check])
    facts = results.facts.model_copy(update={"guarded_version": guarded})
    report = _report(client, run_id, results, gates, facts, lineage)
    report = report.model_copy(
        update={"metrics": report.metrics | promotion.ruling.metrics, "tokenizer_uri": tokenizer_uri}
    )
    if config.tokenizer_only or not gates.passed:
        _close(client, report, results.reports, lineage)
    return report


def publish(
    client: MlflowClient, run_id: str, results: Results, candidate: Candidate, lineage: Mapping[str, str]
) -> RunReport:
    """Log a candidate to an open MLflow run, register it, move its aliases and close the run. Returns the report."""
    config, name = results.config, results.config.registered_name
    lineage = _with_descent(client, results, lineage)
    lineage["tokext.pretokenizer"] = results.summary["pretokenizer"]["decision"]
    runs.log_results(client, run_id, results.metrics, {**lineage, DIGEST_TAG: candidate.digest})
    tags = {**lineage, **candidate.tags, **failure_tag(gate_report(results.checks))}
    version, is_new = register(client, name, run_id, candidate.digest, candidate.fetch, tags)
    store_texts(client, version, results.texts, results.extended)
    set_alias(client, name, "candidate", version.version)

    contender = Contender(client, version, language_texts(results.texts, results.extended))
    promotion = Promotion(contender, config.gates.min_gain_over_ready)
    ids_check, guarded = promotion.judge_ids(config.gates.keep_ids)
    checks, ruling = [*results.checks, ids_check, *promotion.objections], promotion.ruling
    record_gates(client, version, gate_report(checks))
    if gate_report([*checks, ruling.check]).passed:
        ruling = promotion.complete()
    gates = gate_report([*checks, ruling.check])

    model_uri, displaced = pinned_uri(version), promotion.displaced if gates.passed else None
    facts = results.facts.model_copy(update={"guarded_version": guarded, "displaced_version": displaced})
    shown = {**lineage, "mlflow_model_uri": model_uri}
    report = _report(client, run_id, results, gates, facts, shown, candidate.verification)
    registered = {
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


def _with_descent(client: MlflowClient, results: Results, lineage: Mapping[str, str]) -> dict[str, str]:
    """The lineage with the result's languages and, if its base is a registered version, that parent."""
    languages = [text.language for text in language_texts(results.texts, results.extended).values()]
    tags, base = dict(lineage), lineage.get(BASE_TAG, "")
    if is_model_uri(base):
        parent = resolve(client, base)
        languages = [*languages_of(client, parent), *languages]
        tags |= descent_tags(parent)
    return tags | {LANGUAGES_TAG: ",".join(dict.fromkeys(languages))}


def _report(
    client: MlflowClient,
    run_id: str,
    results: Results,
    gates: CheckReport,
    facts: RunFacts,
    lineage: Mapping[str, str],
    verification: CheckReport | None = None,
) -> RunReport:
    """A run's report as it stands before a version is registered."""
    config, summary, comparison, parent = results.config, results.summary, results.comparison, lineage.get(PARENT_TAG)
    if parent and TEXTS_TAG not in resolve(client, parent).tags:
        note = f"{parent} has no stored evaluation text, so its language is gated only if `retention_corpora` has it."
        facts = facts.model_copy(update={"notes": [*facts.notes, note]})
    size, saved = results.base.model_size, comparison.first.token_reduction
    return RunReport(
        model_name=config.registered_name,
        version="",
        new_version=False,
        aliases=[],
        checkpoint_uri="",
        tracking_uri=redact(client.tracking_uri),
        mlflow_run_id=run_id,
        headline_metric=comparison.headline_metric,
        metrics=results.metrics,
        gates=gates,
        warnings=warnings_of(facts),
        report_uri=shown_uri(f"{client.get_run(run_id).info.artifact_uri}/{REPORT}"),
        texts=comparison.roles,
        parent=parent,
        comparison=comparison,
        details=RunDetails(
            model_id=redact(config.model_id),
            language=", ".join(text.language for text in results.texts.texts.values() if text.role == "target"),
            method=summary["method"],
            engine=config.init_embeddings.method,
            study=TokenStudy(before=results.base.use, after=results.extended.use, model_size=size),
            price=estimate_price(size, summary["final_vocab_size"], saved, config.init_embeddings),
            verification=verification,
            lineage={**lineage, "mlflow_run_id": run_id},
            facts=facts,
        ),
    )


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
        describe(client, version, run_description(report), run_id)
    client.set_terminated(run_id, "FAILED" if report.failed else "FINISHED")
