"""Registering a trained model as a child of the version that it was trained from."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import TrainedReport
from tokext.decision.compare import by_logged_key, flat_metrics
from tokext.decision.gates import gate_report
from tokext.decision.results import TrainedResults
from tokext.registry import runs
from tokext.registry.descriptions import describe, describe_model
from tokext.registry.history import deletion_objection
from tokext.registry.lineage import descent_tags, failure_tag, record_gates
from tokext.registry.listing import languages_of
from tokext.registry.promotion import set_alias
from tokext.registry.texts import store_texts
from tokext.registry.versions import (
    BASE_TAG,
    DIGEST_TAG,
    LANGUAGES_TAG,
    MODEL_URI_TAG,
    TRAINED_TAG,
    pinned_uri,
    register,
    shown_uri,
)
from tokext.report import REPORT
from tokext.report.pages import trained_page
from tokext.report.versions import trained_description


class TrainedFiles(NamedTuple):
    """A trained checkpoint to register."""

    digest: str
    fetch: Callable[[], Path]
    """Gives its folder. It is called only if no version holds the checkpoint yet."""


def publish_trained(
    client: MlflowClient,
    parent: ModelVersion,
    files: TrainedFiles,
    results: TrainedResults,
    alias: str,
    run_name: str,
    parameters: Mapping[str, Any],
    *,
    by_hand: bool,
) -> TrainedReport:
    """Register the checkpoint in an MLflow run of its own, and give it the alias if it passes its gates.

    One whose version was deleted gets the alias again only `by_hand`.
    """
    gates, languages = results.gates, ",".join(languages_of(client, parent))
    lineage = descent_tags(parent) | {BASE_TAG: pinned_uri(parent), TRAINED_TAG: "true", LANGUAGES_TAG: languages}
    with runs.run_beside(client, parent, run_name, parameters) as run_id:
        version, is_new = register(client, parent.name, run_id, *files, lineage | failure_tag(gates))
        objection = (
            None if by_hand or alias in version.aliases else deletion_objection(client, parent.name, files.digest)
        )
        gates = gate_report([*gates.checks, objection]) if objection else gates
        store_texts(client, version, results.texts, results.trained)
        against_base = results.against_base
        compared = against_base.texts if against_base else {}
        report = TrainedReport(
            model_uri=pinned_uri(version),
            parent=pinned_uri(parent),
            alias=alias if gates.passed else None,
            new_version=is_new,
            bpb=results.bpb,
            token_reduction={key: text.token_reduction for key, text in compared.items()},
            warnings=results.facts.notes,
            mlflow_run_id=run_id,
            report_uri=shown_uri(f"{client.get_run(run_id).info.artifact_uri}/{REPORT}"),
            lineage=lineage,
            texts=results.against_parent.roles,
            gates=gates,
            facts=results.facts,
            against_parent=results.against_parent,
            against_base=against_base,
            against_control=results.against_control,
            training=results.training,
        )
        client.set_tag(run_id, DIGEST_TAG, files.digest)
        _record(client, version, report, results.trained.vocab_size)
        if gates.passed:
            set_alias(client, version.name, alias, version.version)
        elif alias in client.get_model_version(version.name, version.version).aliases:
            client.delete_registered_model_alias(version.name, alias)
        describe_model(client, version.name)
    if gates.faults:
        client.set_terminated(run_id, "FAILED")
    return report


def _record(client: MlflowClient, version: ModelVersion, report: TrainedReport, vocab_size: int) -> None:
    """Log the figures under the names that a pipeline run gives them, with the report and the gates."""
    run_id = report.mlflow_run_id
    metrics: dict[str, float] = {"final_vocab_size": vocab_size, "gates_passed": report.gates.passed}
    for other, comparison in (("parent", report.against_parent), ("control", report.against_control)):
        for key, text in by_logged_key(comparison).items() if comparison else ():
            bpb = text.figures["bpb"]
            metrics[f"{other}_{key}_bpb"], metrics[f"{key}_bpb"] = bpb.before, bpb.after
    if report.against_base:
        metrics |= flat_metrics(report.against_base)
    runs.log_results(client, run_id, metrics, {**report.lineage, MODEL_URI_TAG: report.model_uri})
    runs.log_report(client, run_id, "trained", report.model_dump())
    client.log_text(run_id, trained_page(report), REPORT)
    runs.set_description(client, run_id, trained_description(report))
    describe(client, version, trained_description(report), run_id)
    record_gates(client, version, report.gates)
