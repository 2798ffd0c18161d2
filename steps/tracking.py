"""The first and last steps, which keep MLflow's record. Uncached, since a cached step logs nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from zenml import get_step_context, log_metadata
from zenml.artifacts.unmaterialized_artifact import UnmaterializedArtifact
from zenml.client import Client
from zenml.models import PipelineRunResponse

from tokext.artifacts import (
    BpbReport,
    CheckReport,
    Documents,
    ExtendedTokenizer,
    FertilityReport,
    Fingerprint,
    Report,
    RunDetails,
    RunReport,
    TokenStudy,
)
from tokext.config.pipeline import PipelineConfig
from tokext.decision import gates
from tokext.decision.cost import price_of
from tokext.decision.warnings import notes_on
from tokext.registry import runs
from tokext.registry.promotion import challenge_ready
from tokext.registry.versions import BASE_TAG, check_same_base, local_path, pinned_uri, register
from tokext.report import REPORT
from tokext.report.pages import run_page
from tokext.steps.caching import code_digest, expire_steps_without_files
from tokext.steps.definition import MLFLOW_RUN_KEY, Keys, uncached_step
from tokext.steps.inputs import fingerprint_corpus, fingerprint_model
from tokext.steps.support.engine_inputs import fingerprint_engine
from tokext.steps.support.mlflow_store import connect
from tokext.steps.support.space import check_space
from tokext.storage.digests import json_digest
from tokext.storage.urls import redact

_COUNTS = ("tokens_requested", "tokens_spliced", "base_vocab_size", "final_vocab_size")
_INPUTS_TAG = "tokext.inputs_digest"


@uncached_step
def open_run(
    keys: Keys,
) -> tuple[
    Annotated[Fingerprint, "base_model"],
    Annotated[Fingerprint, "corpus_source"],
    Annotated[Fingerprint, "retention_source"],
    Annotated[Fingerprint, "eval_source"],
    Annotated[Fingerprint, "engine_inputs"],
    Annotated[Fingerprint, "probe_source"],
]:
    """All that must be looked at afresh on each run, in one step, since on a cluster each step is a pod."""
    config = PipelineConfig.parse(keys)
    run_id = start_tracking(config)

    base, corpus = fingerprint_model(config), fingerprint_corpus(config.corpus)
    retention = fingerprint_corpus(config.retention_corpus)
    evaluation = fingerprint_corpus(config.eval_corpus) if config.eval_corpus else corpus
    engine = fingerprint_engine(config.init_embeddings, config.extend.target_language(config.language))
    probe = fingerprint_corpus(own) if (own := config.eval_init.probe_corpus_in_use) else corpus
    sources = base, corpus, retention, evaluation, engine, probe
    inputs = json_digest([keys, code_digest(), [source.digest for source in sources]])
    with connect() as client:
        if not config.registry.name:
            check_same_base(client, config.registered_name, redact(base.model.model_id))
        client.set_tag(run_id, _INPUTS_TAG, inputs)
        # A repeat comes from the cache, so a disk that the first run filled mustn't stop it.
        if not runs.has_finished(client, run_id, _INPUTS_TAG, inputs):
            check_space(
                base,
                config.init_embeddings.dtype,
                builds_here=Client().active_stack.orchestrator.config.is_local,
                registry_folder=local_path(client.get_run(run_id).info.artifact_uri),
            )
    return base, corpus, retention, evaluation, engine, probe


@uncached_step
def gate_and_register(
    keys: Keys,
    base: Fingerprint,
    corpus: Fingerprint,
    tokenizer: ExtendedTokenizer,
    checkpoint: UnmaterializedArtifact,
    verification: CheckReport,
    study: TokenStudy,
    eval_text: Documents,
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
    name, digest = config.registered_name, str(checkpoint.content_hash)
    with connect() as client:
        against_ready, gain = challenge_ready(
            client,
            name,
            digest=digest,
            tokens=fertility[1].totals.tokens,
            text=eval_text,
            margin=config.gates.min_gain_over_ready,
            trust_remote_code=config.trust_remote_code,
        )
    metrics |= gain
    price = price_of(study.model_size, summary["final_vocab_size"], metrics["token_reduction"], config.init_embeddings)
    verdict = gates.check_gates(config.gates, metrics, against_ready)
    reports = {"summary": summary, "gates": verdict.model_dump(), "verification": verification.model_dump()}
    pairs: dict[str, Sequence[Report]] = {
        "fertility": fertility,
        "target_bpb": target_bpb,
        "retention_bpb": retention_bpb,
    }
    for measure, (before, after) in pairs.items():
        reports |= {f"base_{measure}": before.model_dump(), measure: after.model_dump()}
    run = Client().get_pipeline_run(get_step_context().pipeline_run.id)
    run_id = str(run.run_metadata[MLFLOW_RUN_KEY])
    lineage = lineage_of(run, base, corpus) | {"tokext.pretokenizer": summary["pretokenizer"]["decision"]}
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
        version, is_new = register(client, name, run_id, digest, fetch, version_tags)
        for alias in ("candidate", "ready") if verdict.passed else ("candidate",):
            client.set_registered_model_alias(name, alias, version.version)
        model_uri = pinned_uri(version)
        client.set_tag(run_id, "tokext.model_uri", model_uri)
        log_metadata(metadata={"mlflow_model_uri": model_uri}, run_id_name_or_prefix=run.id)
        page_uri = f"{client.get_run(run_id).info.artifact_uri}/{REPORT}"
        outcome = RunReport(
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
            warnings=notes_on(config, summary),
            report_uri=redact(str(local_path(page_uri) or page_uri)),
            details=RunDetails(
                model_id=redact(config.model_id),
                language=config.extend.target_language(config.language).name,
                method=summary["method"],
                engine=config.init_embeddings.method,
                study=study,
                price=price,
                verification=verification,
                lineage=lineage | {MLFLOW_RUN_KEY: run_id, "mlflow_model_uri": model_uri},
            ),
        )
        client.log_text(run_id, run_page(outcome), REPORT)
        client.set_terminated(run_id)
        return outcome


def start_tracking(config: PipelineConfig) -> str:
    """Open this run's MLflow run, and return its id."""
    run = get_step_context().pipeline_run
    with connect() as client:
        parameters = config.model_dump(exclude={"cluster", "output_dir"})
        run_id = runs.open_run(client, config.registry.experiment, run.name, parameters, str(run.id))
        link = {MLFLOW_RUN_KEY: run_id, "mlflow_tracking_uri": redact(client.tracking_uri)}
    log_metadata(metadata={**link}, run_id_name_or_prefix=run.id)
    expire_steps_without_files()
    return run_id


def lineage_of(run: PipelineRunResponse, base: Fingerprint, corpus: Fingerprint) -> dict[str, str]:
    return {
        BASE_TAG: redact(base.model.model_id),
        "base.revision": base.model.revision or f"sha256:{base.digest}",
        "corpus.digest": corpus.digest,
        "tokext.code_digest": code_digest(),
        "zenml.run_id": str(run.id),
        "zenml.run_name": run.name,
    }
