"""The first and last steps, which keep MLflow's record. Uncached, since a cached step logs nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from zenml import get_step_context, log_metadata
from zenml.artifacts.unmaterialized_artifact import UnmaterializedArtifact
from zenml.client import Client

from tokext import gates
from tokext.artifacts import BpbReport, CheckReport, ExtendedTokenizer, FertilityReport, Fingerprint, Report, RunReport
from tokext.config.pipeline import PipelineConfig
from tokext.redact import redact
from tokext.registry import runs
from tokext.registry.store import connect
from tokext.registry.versions import local_path, register
from tokext.steps.caching import code_digest, expire_steps_without_files
from tokext.steps.definition import MLFLOW_RUN_KEY, Keys, uncached_step

_COUNTS = ("tokens_requested", "tokens_spliced", "base_vocab_size", "final_vocab_size")


@uncached_step
def open_run(keys: Keys) -> None:
    config, run = PipelineConfig.parse(keys), get_step_context().pipeline_run
    with connect() as client:
        run_id = runs.open_run(client, config.registry.experiment, run.name, config.model_dump(), str(run.id))
        link = {MLFLOW_RUN_KEY: run_id, "mlflow_tracking_uri": redact(client.tracking_uri)}
    log_metadata(metadata={**link}, run_id_name_or_prefix=run.id)
    expire_steps_without_files()


@uncached_step
def gate_and_register(
    keys: Keys,
    base: Fingerprint,
    corpus: Fingerprint,
    tokenizer: ExtendedTokenizer,
    checkpoint: UnmaterializedArtifact,
    verification: CheckReport,
    fertility: list[FertilityReport],
    target_bpb: list[BpbReport],
    retention_bpb: list[BpbReport],
) -> Annotated[RunReport, "run_report"]:
    """Each list holds the base's report, then the result's. The checkpoint is fetched only if it is new."""
    config, summary = PipelineConfig.parse(keys), tokenizer.summary
    metrics = {
        **{key: summary[key] for key in _COUNTS},
        **gates.compare_fertility(*fertility),
        **gates.compare_bpb("target", *target_bpb),
        **gates.compare_bpb("retention", *retention_bpb),
        "retention_lines": summary["retention"]["lines"],
        "retention_lines_changed": summary["retention"]["lines_changed"],
        "eval_docs_in_training": summary["corpus_stats"]["eval_docs_in_training"],
    }
    verdict = gates.check_gates(config.gates, metrics)
    reports = {"summary": summary, "gates": verdict.model_dump(), "verification": verification.model_dump()}
    pairs: dict[str, Sequence[Report]] = {
        "fertility": fertility,
        "target_bpb": target_bpb,
        "retention_bpb": retention_bpb,
    }
    for name, (before, after) in pairs.items():
        reports |= {f"base_{name}": before.model_dump(), name: after.model_dump()}
    run = Client().get_pipeline_run(get_step_context().pipeline_run.id)
    run_id, name = str(run.run_metadata[MLFLOW_RUN_KEY]), config.registered_name
    lineage = {
        "base.model_id": base.pinned["model_id"],
        "base.revision": base.pinned["revision"] or f"sha256:{base.digest}",
        "corpus.digest": corpus.digest,
        "tokext.code_digest": code_digest(),
        "tokext.pretokenizer": summary["pretokenizer"]["decision"],
        "zenml.run_id": str(run.id),
        "zenml.run_name": run.name,
    }
    artifact_ids = {
        f"zenml.artifact.{step_name}.{output}": str(artifact.id)
        for step_name, step_run in run.steps.items()
        for output, artifact in step_run.regular_outputs.items()
    }

    def fetch() -> Path:
        return Path(Client().get_artifact_version(checkpoint.id).load().path)

    with connect() as client:
        runs.log_results(client, run_id, metrics | {"gates_passed": verdict.passed}, lineage | artifact_ids)
        for report_name, report in reports.items():
            runs.log_report(client, run_id, report_name, report)
        version_tags = lineage | {"zenml.artifact_id": str(checkpoint.id)}
        version, is_new = register(client, name, run_id, str(checkpoint.content_hash), fetch, version_tags)
        for alias in ("candidate", "ready") if verdict.passed else ("candidate",):
            client.set_registered_model_alias(name, alias, version.version)
        model_uri = f"models:/{name}/{version.version}"
        client.set_tag(run_id, "tokext.model_uri", model_uri)
        log_metadata(metadata={"mlflow_model_uri": model_uri}, run_id_name_or_prefix=run.id)
        client.set_terminated(run_id)
        return RunReport(
            model_name=name,
            version=str(version.version),
            new_version=is_new,
            aliases=sorted(client.get_model_version(name, version.version).aliases),
            checkpoint_uri=redact(str(local_path(str(version.source)) or version.source)),
            tracking_uri=redact(client.tracking_uri),
            mlflow_run_id=run_id,
            headline_metric=fertility[1].headline_metric,
            metrics=metrics,
            gates=verdict,
            warnings=_warnings(config, summary),
        )


def _warnings(config: PipelineConfig, summary: Keys) -> list[str]:
    warnings = [summary["pretokenizer"]["runtime_warning"]]
    if overlap := summary["corpus_stats"]["eval_docs_in_training"]:
        total = summary["corpus_stats"]["eval_docs"]
        warnings.append(f"{overlap} of {total} evaluation documents are also training text, which flatters fertility.")
    if str(config.corpus.path).startswith("sample:"):
        warnings.append("This run learned from the small bundled sample. Set `corpus` before you train on the result.")
    return [warning for warning in warnings if warning]
