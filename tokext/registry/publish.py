"""The end of a run: its figures are logged, its checkpoint is registered, and the gates decide on `ready`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient

from tokext.artifacts import BpbReport, CheckReport, Documents, FertilityReport, RunDetails, RunReport, TokenStudy
from tokext.config.pipeline import PipelineConfig
from tokext.decision import gates
from tokext.decision.cost import estimate_price
from tokext.decision.warnings import run_warnings
from tokext.formats.summaries import ExtendSummary
from tokext.registry import runs
from tokext.registry.comparison import Contender, EvaluationText, store_texts
from tokext.registry.promotion import Promotion, set_alias
from tokext.registry.versions import DIGEST_TAG, local_path, pinned_uri, register
from tokext.report import REPORT
from tokext.report.pages import run_page
from tokext.storage.urls import redact


@dataclass(frozen=True)
class TargetText:
    """Evaluation text in a language that the tokenizer was extended for: the base's fertility, then the result's."""

    language: str
    documents: Documents
    fertility: Sequence[FertilityReport]


@dataclass(frozen=True)
class Candidate:
    """A checkpoint to register, and all that was measured on it."""

    digest: str
    fetch: Callable[[], Path]
    """Gives its folder. It is called only if no version holds the checkpoint yet."""
    tags: Mapping[str, str]
    """For a new version, besides the lineage."""
    summary: ExtendSummary
    verification: CheckReport
    study: TokenStudy
    targets: Mapping[str, TargetText]
    """By name. The first gives the headline figures, whose metrics have no prefix."""
    bpb: Mapping[str, Sequence[BpbReport]]
    """By the name of the evaluation text: the base's report, then the result's."""


def publish(
    client: MlflowClient, run_id: str, config: PipelineConfig, candidate: Candidate, lineage: Mapping[str, str]
) -> RunReport:
    """Log a candidate to an open MLflow run, register it, move its aliases and close the run. Returns the report."""
    name, summary, headline = config.registered_name, candidate.summary, next(iter(candidate.targets.values()))
    lineage = {**lineage, "tokext.pretokenizer": summary["pretokenizer"]["decision"]}
    metrics, reports = _metrics_and_reports(candidate)
    runs.log_results(client, run_id, metrics, {**lineage, DIGEST_TAG: candidate.digest})
    version, is_new = register(client, name, run_id, candidate.digest, candidate.fetch, {**lineage, **candidate.tags})
    texts = {
        key: EvaluationText(target.language, target.documents.texts, target.fertility[1].totals.tokens)
        for key, target in candidate.targets.items()
    }
    store_texts(client, version, texts)
    set_alias(client, name, "candidate", version.version)
    promotion = Promotion(Contender(client, version, config.trust_remote_code, texts), config.gates.min_gain_over_ready)
    ruling = promotion.ruling
    if gates.check_gates(config.gates, metrics, ruling.check).passed:
        ruling = promotion.complete()
    verdict, gain = gates.check_gates(config.gates, metrics, ruling.check), ruling.metrics
    model_uri = pinned_uri(version)
    runs.log_results(client, run_id, gain | {"gates_passed": verdict.passed}, {"tokext.model_uri": model_uri})
    for report_name, report in (reports | {"gates": verdict.model_dump()}).items():
        runs.log_report(client, run_id, report_name, report)

    model_size, reduction = candidate.study.model_size, metrics["token_reduction"]
    outcome = RunReport(
        model_name=name,
        version=str(version.version),
        new_version=is_new,
        aliases=sorted(client.get_model_version(name, version.version).aliases),
        checkpoint_uri=_shown(str(version.source)),
        tracking_uri=redact(client.tracking_uri),
        mlflow_run_id=run_id,
        headline_metric=headline.fertility[1].headline_metric,
        metrics=metrics | gain,
        gates=verdict,
        warnings=run_warnings(config, summary),
        report_uri=_shown(f"{client.get_run(run_id).info.artifact_uri}/{REPORT}"),
        details=RunDetails(
            model_id=redact(config.model_id),
            language=headline.language,
            method=summary["method"],
            engine=config.init_embeddings.method,
            study=candidate.study,
            price=estimate_price(model_size, summary["final_vocab_size"], reduction, config.init_embeddings),
            verification=candidate.verification,
            lineage=lineage | {"mlflow_run_id": run_id, "mlflow_model_uri": model_uri},
        ),
    )
    client.log_text(run_id, run_page(outcome), REPORT)
    client.set_terminated(run_id)
    return outcome


def _metrics_and_reports(candidate: Candidate) -> tuple[dict[str, float], dict[str, Mapping[str, Any]]]:
    summary = candidate.summary
    metrics: dict[str, float] = {
        "tokens_requested": summary["tokens_requested"],
        "tokens_spliced": summary["tokens_spliced"],
        "base_vocab_size": summary["base_vocab_size"],
        "final_vocab_size": summary["final_vocab_size"],
        "retention_lines": summary["retention"]["lines"],
        "retention_lines_changed": summary["retention"]["lines_changed"],
        "eval_docs_in_training": summary["corpus_stats"]["eval_docs_in_training"],
    }
    pairs: dict[str, Sequence[FertilityReport | BpbReport]] = {}
    for index, (name, target) in enumerate(candidate.targets.items()):
        prefix = f"{name}_" if index else ""
        metrics |= {prefix + key: value for key, value in gates.compare_fertility(*target.fertility).items()}
        pairs[f"{prefix}fertility"] = target.fertility
    for name, pair in candidate.bpb.items():
        metrics |= gates.compare_bpb(name, *pair)
        pairs[f"{name}_bpb"] = pair
    reports: dict[str, Mapping[str, Any]] = {"summary": summary, "verification": candidate.verification.model_dump()}
    for measure, (before, after) in pairs.items():
        reports |= {f"base_{measure}": before.model_dump(), measure: after.model_dump()}
    return metrics, reports


def _shown(uri: str) -> str:
    return redact(str(local_path(uri) or uri))
