"""The first and last steps, which keep MLflow's record. Uncached, since a cached step logs nothing."""

import logging
import re
from typing import Annotated

from mlflow.entities.model_registry import ModelVersion
from zenml import get_step_context, log_metadata
from zenml.artifacts.unmaterialized_artifact import UnmaterializedArtifact
from zenml.client import Client
from zenml.enums import ExecutionStatus
from zenml.models import PipelineRunResponse
from zenml.orchestrators.publish_utils import publish_pipeline_run_status_update
from zenml.pipelines.run_utils import get_default_run_name

from tokext.artifacts import CheckReport, ExtendedTokenizer, Fingerprint, RunReport
from tokext.config.pipeline import PipelineConfig
from tokext.config.sweep import SweepConfig
from tokext.decision.results import Results
from tokext.errors import TokextError
from tokext.materializers.folders import FILES
from tokext.measurements import EvalSet, Measurement
from tokext.registry import runs
from tokext.registry.lineage import require_sound
from tokext.registry.publish import Candidate, judge_tokens, publish
from tokext.registry.run_record import artifact_tags, log_config, log_corpora, run_name, zenml_run_name
from tokext.registry.versions import BASE_TAG, TRAINED_TAG, check_same_base, local_path, pinned_uri, resolve
from tokext.report.verdict import run_verdict
from tokext.steps.caching import code_digest, expire_steps_without_files
from tokext.steps.definition import (
    ARGUMENTS_KEY,
    GATE_FAILED,
    MLFLOW_RUN_KEY,
    OWN_PIPELINE_KEY,
    Keys,
    Needs,
    uncached_step,
)
from tokext.steps.support.dashboards import (
    MLFLOW_URL_KEY,
    TRACKING_URI_KEY,
    mlflow_url,
    show_result,
    show_version,
    zenml_run_url,
)
from tokext.steps.support.mlflow_store import connect
from tokext.steps.support.pinning import fingerprint_model
from tokext.steps.support.run_inputs import RUN_FILE, check_base_suits, check_inputs, pinned_keys, run_file
from tokext.steps.support.space import check_space, require_weights
from tokext.steps.texts import read_given_texts
from tokext.storage.digests import json_digest
from tokext.storage.hub import read_model_config
from tokext.storage.urls import is_model_uri, redact
from tokext.tokenizer.harmony import harmony_warning
from tokext.tokenizer.load import load_tokenizer

logger = logging.getLogger(__name__)

_INPUTS_TAG = "tokext.inputs_digest"


@uncached_step
def open_run(
    keys: Keys, is_sweep: bool = False
) -> tuple[Annotated[Fingerprint, "base_model"], Annotated[EvalSet, "given_texts"]]:
    """Open the MLflow run, fingerprint the base and read the texts that the config gives to measure on."""
    config = SweepConfig.parse(keys) if is_sweep else PipelineConfig.parse(keys)
    run_id = _open_mlflow_run(config)
    expire_steps_without_files()
    check_inputs(config)
    require_weights(config)
    if config.train and config.train.trainer:
        from tokext.stages.train.arguments import trainer_arguments  # imports torch

        trainer_arguments(config.train.trainer)  # which refuses a mistake now, and not after the checkpoint is built
    base = fingerprint_model(config.base)
    _log_run_file(run_id, pinned_keys(config, base))
    check_base_suits(config)
    if (read_model_config(config.base) or {}).get("model_type") == "gpt_oss":
        warning = harmony_warning(load_tokenizer(config.base))
        if warning:  # `extend` gives it too, but only once the corpus has been counted
            logger.warning("%s", warning)
    if is_model_uri(config.model_id) and not config.allow_failed:
        with connect() as client:  # the result would be gated only against this base
            require_sound(client, resolve(client, base.model.model_id))
    if not is_sweep:
        _check_can_register(config, base, run_id)
    return base, read_given_texts(config)


@uncached_step
def gate_tokens(
    keys: Keys,
    base: Fingerprint,
    tokenizer: ExtendedTokenizer,
    texts: EvalSet,
    before: Measurement,
    result: Measurement,
) -> Annotated[RunReport, "run_report"]:
    """Apply the gates that need no weights. If one is not met, stop the run before the steps that read any."""
    config, (run, run_id) = PipelineConfig.parse(keys), current_run()
    folder = None
    if config.tokenizer_only:
        folder = f"{get_step_context().inputs['tokenizer'][0].uri}/{FILES}"
    with connect() as client:
        log_corpora(client, run_id, config, tokenizer.summary, corpus_digests(run))
        results = Results(config, tokenizer, texts, before, result, command_of(run))
        report = judge_tokens(client, run_id, results, lineage_of(run, base), folder)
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
    tokenizer: ExtendedTokenizer,
    texts: EvalSet,
    before: Measurement,
    result: Measurement,
    checkpoint: UnmaterializedArtifact,
    verification: CheckReport,
) -> Annotated[RunReport, "run_report"]:
    """Register the checkpoint, and move `ready` if the gates pass."""
    config, (run, run_id) = PipelineConfig.parse(keys), current_run()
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
        log_corpora(client, run_id, config, tokenizer.summary, corpus_digests(run))
        results = Results(config, tokenizer, texts, before, result, command_of(run))
        report = publish(client, run_id, results, candidate, lineage_of(run, base))
        show_version(client, run, report.model_name, report.version)
        show_result(client, run, run_id, run_verdict(report))
    return report


@Needs(retries=False)
@uncached_step
def fail_on_gates(report: RunReport) -> Annotated[RunReport, "run_report"]:
    """Fail the run if its result failed a gate, and else pass the report on to the steps that build on the result.

    It is a step of its own, since a step that fails stores no report.
    """
    if report.failed:
        cause = "; ".join(f"`{check.name}`: {check.detail}" for check in report.faults)
        raise TokextError(
            GATE_FAILED, cause, f"The report says what to change: {(report.trained or report).report_uri}"
        )
    return report


def current_run() -> tuple[PipelineRunResponse, str]:
    """The ZenML run of the calling step, and the id of its MLflow run."""
    run = Client().get_pipeline_run(get_step_context().pipeline_run.id)  # the context's copy predates the metadata
    return run, str(run.run_metadata[MLFLOW_RUN_KEY])


def corpus_digests(run: PipelineRunResponse) -> list[str]:
    """The digest of each target language's corpus or, in a run that has none, of the version that gives its text."""
    steps = sorted((name for name in run.steps if re.fullmatch(r"pin_corpus(_\d+)?", name)), key=lambda n: (len(n), n))
    return [str(run.steps[name].output.content_hash) for name in steps or ["pin_vocabulary"]]


def lineage_of(run: PipelineRunResponse, base: Fingerprint) -> dict[str, str]:
    """The tags that say what a result was made from, and by which run."""
    return {
        BASE_TAG: redact(base.model.model_id),
        "base.revision": base.model.revision or f"sha256:{base.digest}",
        "corpus.digest": corpus_digests(run)[0],
        "tokext.code_digest": code_digest(),
        runs.ZENML_RUN_TAG: str(run.id),
        runs.ZENML_NAME_TAG: run.name,
    }


def _open_mlflow_run(config: PipelineConfig) -> str:
    """Open the MLflow run of a pipeline or a sweep, link it with ZenML's, and return its id."""
    run = get_step_context().pipeline_run
    tags = {
        runs.MODEL_NAME_TAG: config.registered_name,
        runs.ZENML_RUN_TAG: str(run.id),
        runs.ZENML_NAME_TAG: run.name,
        runs.ZENML_URL_TAG: zenml_run_url(run),
    }
    if Client().active_stack.orchestrator.flavor == "local":
        tags[runs.PROCESS_TAG] = runs.this_process()
    name = run_name(config, run.created) if _has_default_name(run, config) else run.name
    with connect() as client:
        run_id = runs.open_run(client, config.registry.experiment, name, tags)
        # The id goes first, since the failure hook needs it to close the run.
        link = {MLFLOW_RUN_KEY: run_id, TRACKING_URI_KEY: redact(client.tracking_uri)}
        log_metadata(metadata={**link}, run_id_name_or_prefix=run.id)
        page = mlflow_url(client, runs.page_of(client, run_id))
        log_metadata(metadata={MLFLOW_URL_KEY: page}, run_id_name_or_prefix=run.id)
        log_config(client, run_id, config)
    _log_run_file(run_id, config.as_configured())  # until the inputs are pinned
    return run_id


def _log_run_file(run_id: str, keys: Keys) -> None:
    """Store the config file that repeats the run. Its `cluster` block is only among the run's own parameters."""
    run = get_step_context().pipeline_run
    cluster = (run.config.parameters or {}).get("cluster") if is_own_pipeline(run) else None
    with connect() as client:
        client.log_text(run_id, run_file(keys | ({"cluster": cluster} if cluster else {})), RUN_FILE)


def is_own_pipeline(run: PipelineRunResponse) -> bool:
    """Whether the run is of one of tokext's pipelines, and not of a user's that holds our steps."""
    return bool((run.config.extra or {}).get(OWN_PIPELINE_KEY))


def command_of(run: PipelineRunResponse) -> list[str]:
    """The arguments of `tokext run` that give the run's keys, if it was started with a config file."""
    return list((run.config.extra or {}).get(ARGUMENTS_KEY, []))


def _check_can_register(config: PipelineConfig, base: Fingerprint, run_id: str) -> None:
    """Refuse, before any work, a name that another base has and a disk that can't hold the checkpoint."""
    inputs = json_digest([config.step_keys(), code_digest(), base.digest])
    with connect() as client:
        if not config.registry.name and not is_model_uri(config.model_id):
            check_same_base(client, config.registered_name, redact(base.model.model_id))
        if config.train and is_model_uri(config.model_id):
            _require_trained(resolve(client, base.model.model_id))
        client.set_tag(run_id, _INPUTS_TAG, inputs)
        # A repeat may come from the cache, so a disk that the first run filled mustn't stop it here.
        if config.reads_weights and not runs.has_finished(client, run_id, _INPUTS_TAG, inputs):
            check_space(
                base,
                config.init_embeddings.dtype,
                builds_here=Client().active_stack.orchestrator.config.is_local,
                registry_folder=local_path(client.get_run(run_id).info.artifact_uri),
            )


def _require_trained(parent: ModelVersion) -> None:
    if TRAINED_TAG not in parent.tags:
        cause = f"the new rows of {pinned_uri(parent)} have not been trained, and `train` would keep them as they are"
        remedy = "Extend its trained version, or extend the original base for both with `languages`."
        raise TokextError("untrained_parent", cause, remedy)


def _has_default_name(run: PipelineRunResponse, config: PipelineConfig) -> bool:
    """Whether tokext or ZenML named the run. A name from the user or from a schedule is MLflow's too."""
    defaults = zenml_run_name(config), run.pipeline and get_default_run_name(run.pipeline.name)
    return bool(run.snapshot and run.snapshot.run_name_template in defaults)
