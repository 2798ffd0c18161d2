"""The first and last steps, which keep MLflow's record. Uncached, since a cached step logs nothing."""

from typing import Annotated, NamedTuple

from zenml import get_step_context, log_metadata
from zenml.artifacts.unmaterialized_artifact import UnmaterializedArtifact
from zenml.client import Client
from zenml.enums import ExecutionStatus
from zenml.models import PipelineRunResponse
from zenml.orchestrators.publish_utils import publish_pipeline_run_status_update
from zenml.pipelines.run_utils import get_default_run_name

from tokext.artifacts import (
    RETENTION,
    TARGET,
    BpbReport,
    CheckReport,
    Documents,
    ExtendedTokenizer,
    FertilityReport,
    Fingerprint,
    ModelRef,
    NamedBpb,
    NamedFertility,
    NamedTexts,
    RunReport,
    TokenStudy,
)
from tokext.config.pipeline import PipelineConfig
from tokext.decision.results import Evaluation, Results
from tokext.decision.verdict import run_verdict
from tokext.errors import TokextError
from tokext.materializers.folders import FILES
from tokext.registry import runs
from tokext.registry.publish import Candidate, Extended, judge_tokens, publish
from tokext.registry.run_record import artifact_tags, log_config, log_corpora, run_name
from tokext.registry.versions import BASE_TAG, check_same_base, local_path
from tokext.steps.caching import code_digest, expire_steps_without_files
from tokext.steps.definition import GATE_FAILED, MLFLOW_RUN_KEY, Keys, uncached_step
from tokext.steps.support.dashboards import (
    MLFLOW_URL_KEY,
    TRACKING_URI_KEY,
    mlflow_url,
    show_result,
    show_version,
    zenml_run_url,
)
from tokext.steps.support.mlflow_store import connect
from tokext.steps.support.needs import Needs
from tokext.steps.support.pinning import fingerprint_corpus, fingerprint_engine, fingerprint_model
from tokext.steps.support.space import check_space, require_weights
from tokext.storage.digests import json_digest
from tokext.storage.urls import is_model_uri, redact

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
    engine = fingerprint_engine(config.init_embeddings, config.first_language)
    sources = base, corpus, retention, evaluation, engine, probe
    inputs = json_digest([keys, code_digest(), [source.digest for source in sources]])
    with connect() as client:
        if not config.registry.name and not is_model_uri(config.model_id):
            check_same_base(client, config.registered_name, redact(base.model.model_id))
        client.set_tag(run_id, _INPUTS_TAG, inputs)
        # A repeat comes from the cache, so a disk that the first run filled mustn't stop it.
        if config.reads_weights and not runs.has_finished(client, run_id, _INPUTS_TAG, inputs):
            check_space(
                base,
                config.init_embeddings.dtype,
                builds_here=Client().active_stack.orchestrator.config.is_local,
                registry_folder=local_path(client.get_run(run_id).info.artifact_uri),
            )
    return base, corpus, retention, evaluation, engine, probe  # ZenML counts outputs only in a literal tuple


@uncached_step
def gate_tokens(
    keys: Keys,
    base: Fingerprint,
    corpus: Fingerprint,
    tokenizer: ExtendedTokenizer,
    study: TokenStudy,
    eval_text: Documents,
    retention_text: Documents,
    fertility: list[FertilityReport],
    other_texts: NamedTexts | None = None,
    other_fertility: NamedFertility | None = None,
) -> Annotated[RunReport, "run_report"]:
    """Apply the gates that need no weights. If one fails, stop the run before the steps that read any."""
    config, (run, run_id) = PipelineConfig.parse(keys), current_run()
    results = _results(config, tokenizer, eval_text, retention_text, fertility, other_texts, other_fertility)
    with connect() as client:
        log_corpora(client, run_id, config, tokenizer.summary, corpus_digests(run, config, corpus))
        stored = run.steps["extend_tokenizer"].regular_outputs["tokenizer"].uri
        extended, folder = Extended(tokenizer, study, results), f"{stored}/{FILES}" if config.tokenizer_only else None
        report = judge_tokens(client, run_id, config, extended, lineage_of(run, base, corpus), folder)
        if config.tokenizer_only or not report.gates.passed:
            show_result(client, run, run_id, run_verdict(report))
    if not (report.gates.passed or config.tokenizer_only):
        publish_pipeline_run_status_update(run.id, ExecutionStatus.STOPPING, "A token gate failed.")
    return report


@Needs(checkpoint_copies=1)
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
    retention_text: Documents,
    fertility: list[FertilityReport],
    target_bpb: list[BpbReport],
    retention_bpb: list[BpbReport],
    other_texts: NamedTexts | None = None,
    other_fertility: NamedFertility | None = None,
    other_bpb: list[NamedBpb] = [],  # noqa: B006
) -> Annotated[RunReport, "run_report"]:
    """Register the checkpoint, and move `ready` if the gates pass. Each list is the base's report and the result's."""
    config, (run, run_id) = PipelineConfig.parse(keys), current_run()
    bpb = {name: [side.reports[name] for side in other_bpb] for name in (other_texts.roles if other_texts else ())}
    bpb |= {TARGET: target_bpb, RETENTION: retention_bpb}
    results = _results(config, tokenizer, eval_text, retention_text, fertility, other_texts, other_fertility)
    results = results.with_bpb(bpb)
    artifact_ids = {
        f"{step_name}.{output}": str(artifact.id)
        for step_name, step_run in run.steps.items()
        for output, artifact in step_run.regular_outputs.items()
    }
    candidate = Candidate(
        digest=str(checkpoint.content_hash),
        fetch=lambda: Client().get_artifact_version(checkpoint.id).load().path,
        tags={"zenml.artifact_id": str(checkpoint.id)},
        verification=verification,
        run_tags=artifact_tags(config, artifact_ids),
    )
    with connect() as client:
        log_corpora(client, run_id, config, tokenizer.summary, corpus_digests(run, config, corpus))
        extended = Extended(tokenizer, study, results)
        report = publish(client, run_id, config, extended, candidate, lineage_of(run, base, corpus))
        show_version(client, run, report.model_name, report.version)
        show_result(client, run, run_id, run_verdict(report))
    return report


@uncached_step
def fail_on_gates(report: RunReport) -> None:
    """Fail the run if its result failed a gate. It is a step of its own, since a step that fails stores no report."""
    if report.failed:
        cause = "; ".join(f"`{check.name}`: {check.detail}" for check in report.gates.faults)
        raise TokextError(GATE_FAILED, cause, f"The report says what to change: {report.report_uri}")


def _results(
    config: PipelineConfig,
    tokenizer: ExtendedTokenizer,
    eval_text: Documents,
    retention_text: Documents,
    fertility: list[FertilityReport],
    others: NamedTexts | None,
    other_fertility: NamedFertility | None,
) -> Results:
    language = eval_text.source.get("language", config.first_language.name)
    evaluations = {TARGET: Evaluation(language, "target", eval_text.texts, fertility)}
    if others and other_fertility:
        for name, role in others.roles.items():
            evaluations[name] = Evaluation(name, role, others.texts[name], other_fertility.pairs[name])
    return Results(
        tokenizer.summary, evaluations | {RETENTION: Evaluation(RETENTION, "retention", retention_text.texts)}
    )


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
    tags = {
        runs.MODEL_NAME_TAG: config.registered_name,
        runs.ZENML_RUN_TAG: str(run.id),
        runs.ZENML_NAME_TAG: run.name,
        runs.ZENML_URL_TAG: zenml_run_url(run),
    }
    if Client().active_stack.orchestrator.flavor == "local":
        tags[runs.PROCESS_TAG] = runs.this_process()
    name = run_name(config, run.created) if _has_default_name(run) else run.name
    with connect() as client:
        run_id = runs.open_run(client, config.registry.experiment, name, tags)
        # The id goes first, since the failure hook needs it to close the run.
        link = {MLFLOW_RUN_KEY: run_id, TRACKING_URI_KEY: redact(client.tracking_uri)}
        log_metadata(metadata={**link}, run_id_name_or_prefix=run.id)
        page = mlflow_url(client, runs.page_of(client, run_id))
        log_metadata(metadata={MLFLOW_URL_KEY: page}, run_id_name_or_prefix=run.id)
        log_config(client, run_id, config)
    expire_steps_without_files()
    require_weights(config)
    base = fingerprint_model(config.base)
    corpus = (
        fingerprint_model(ModelRef(str(config.tokenizer)))
        if config.scores_stored_text
        else fingerprint_corpus(config.corpus)
    )
    retention = fingerprint_corpus(config.retention_corpus)
    evaluation = fingerprint_corpus(config.eval_corpus) if config.eval_corpus else corpus
    probe = fingerprint_corpus(own) if (own := config.eval_init.probe_corpus_in_use) else corpus
    return run_id, Sources(base, corpus, retention, evaluation, probe)


def _has_default_name(run: PipelineRunResponse) -> bool:
    """Whether ZenML named the run. A name from the user or from a schedule is MLflow's too."""
    return bool(
        run.snapshot and run.pipeline and run.snapshot.run_name_template == get_default_run_name(run.pipeline.name)
    )


def current_run() -> tuple[PipelineRunResponse, str]:
    """The ZenML run of the calling step, and the id of its MLflow run."""
    run = Client().get_pipeline_run(get_step_context().pipeline_run.id)  # the context's copy predates the metadata
    return run, str(run.run_metadata[MLFLOW_RUN_KEY])


def corpus_digests(run: PipelineRunResponse, config: PipelineConfig, first: Fingerprint) -> list[str]:
    """The digest of each target language's corpus. Steps of their own have pinned all but the first."""
    further = range(1, len(config.targets))
    return [first.digest, *(str(run.steps[f"pin_corpus_{number}"].output.content_hash) for number in further)]


def lineage_of(run: PipelineRunResponse, base: Fingerprint, corpus: Fingerprint) -> dict[str, str]:
    """The tags that say what a result was made from, and by which run."""
    return {
        BASE_TAG: redact(base.model.model_id),
        "base.revision": base.model.revision or f"sha256:{base.digest}",
        "corpus.digest": corpus.digest,
        "tokext.code_digest": code_digest(),
        runs.ZENML_RUN_TAG: str(run.id),
        runs.ZENML_NAME_TAG: run.name,
    }
