"""The first and last steps, which keep MLflow's record. Uncached, since a cached step logs nothing."""

from typing import Annotated, NamedTuple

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
    RunReport,
    TokenStudy,
)
from tokext.config.pipeline import PipelineConfig
from tokext.registry import runs
from tokext.registry.publish import Candidate, TargetText, publish
from tokext.registry.versions import BASE_TAG, check_same_base, local_path
from tokext.steps.caching import code_digest, expire_steps_without_files
from tokext.steps.definition import MLFLOW_RUN_KEY, Keys, uncached_step
from tokext.steps.support.mlflow_store import connect
from tokext.steps.support.pinning import fingerprint_corpus, fingerprint_engine, fingerprint_model
from tokext.steps.support.space import check_space
from tokext.storage.digests import json_digest
from tokext.storage.urls import redact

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
    """Open the MLflow run and fingerprint every input: all that must be looked at afresh, in one pod."""
    config = PipelineConfig.parse(keys)
    run_id, (base, corpus, retention, evaluation, probe) = start_run(config)
    engine = fingerprint_engine(config.init_embeddings, config.extend.target_language(config.language))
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
    return base, corpus, retention, evaluation, engine, probe  # ZenML counts outputs only in a literal tuple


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
    """Register the checkpoint, and move `ready` if the gates pass. Each list is the base's report and the result's."""
    config = PipelineConfig.parse(keys)
    candidate = Candidate(
        digest=str(checkpoint.content_hash),
        fetch=lambda: Client().get_artifact_version(checkpoint.id).load().path,
        tags={"zenml.artifact_id": str(checkpoint.id)},
        summary=tokenizer.summary,
        verification=verification,
        study=study,
        targets={"target": TargetText(config.extend.target_language(config.language).name, eval_text, fertility)},
        bpb={"target": target_bpb, "retention": retention_bpb},
    )
    run, run_id = current_run()
    artifact_ids = {
        f"zenml.artifact.{step_name}.{output}": str(artifact.id)
        for step_name, step_run in run.steps.items()
        for output, artifact in step_run.regular_outputs.items()
    }
    with connect() as client:
        runs.log_results(client, run_id, {}, artifact_ids)
        report = publish(client, run_id, config, candidate, lineage_of(run, base, corpus))
    model_uri = f"models:/{report.model_name}/{report.version}"
    log_metadata(metadata={"mlflow_model_uri": model_uri}, run_id_name_or_prefix=run.id)
    return report


class Sources(NamedTuple):
    """Fingerprints of the base and the corpora, which both pipelines read."""

    base: Fingerprint
    corpus: Fingerprint
    retention: Fingerprint
    evaluation: Fingerprint
    probe: Fingerprint


def start_run(config: PipelineConfig) -> tuple[str, Sources]:
    """Open the MLflow run of a pipeline or a sweep. Returns its id, and the fingerprints of the run's sources."""
    run = get_step_context().pipeline_run
    tags = {runs.ZENML_RUN_TAG: str(run.id), runs.MODEL_NAME_TAG: config.registered_name}
    if Client().active_stack.orchestrator.flavor == "local":
        tags[runs.PROCESS_TAG] = runs.this_process()
    with connect() as client:
        parameters = config.model_dump(exclude={"cluster", "output_dir"})
        run_id = runs.open_run(client, config.registry.experiment, run.name, parameters, tags)
        link = {MLFLOW_RUN_KEY: run_id, "mlflow_tracking_uri": redact(client.tracking_uri)}
    log_metadata(metadata={**link}, run_id_name_or_prefix=run.id)
    expire_steps_without_files()
    base, corpus = fingerprint_model(config), fingerprint_corpus(config.corpus)
    retention = fingerprint_corpus(config.retention_corpus)
    evaluation = fingerprint_corpus(config.eval_corpus) if config.eval_corpus else corpus
    probe = fingerprint_corpus(own) if (own := config.eval_init.probe_corpus_in_use) else corpus
    return run_id, Sources(base, corpus, retention, evaluation, probe)


def current_run() -> tuple[PipelineRunResponse, str]:
    """The ZenML run of the calling step, and the id of its MLflow run."""
    run = Client().get_pipeline_run(get_step_context().pipeline_run.id)  # the context's copy predates the metadata
    return run, str(run.run_metadata[MLFLOW_RUN_KEY])


def lineage_of(run: PipelineRunResponse, base: Fingerprint, corpus: Fingerprint) -> dict[str, str]:
    """The tags that say what a result was made from, and by which run."""
    return {
        BASE_TAG: redact(base.model.model_id),
        "base.revision": base.model.revision or f"sha256:{base.digest}",
        "corpus.digest": corpus.digest,
        "tokext.code_digest": code_digest(),
        runs.ZENML_RUN_TAG: str(run.id),
        "zenml.run_name": run.name,
    }
