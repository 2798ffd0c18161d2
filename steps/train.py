"""Steps that train a registered result, and register what comes of it. Their `keys` are those of the `train` block."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from zenml import get_step_context, log_metadata
from zenml.artifacts.unmaterialized_artifact import UnmaterializedArtifact
from zenml.client import Client
from zenml.enums import ExecutionStatus
from zenml.orchestrators.publish_utils import publish_pipeline_run_status_update

from tokext.artifacts import Checkpoint, Documents, ExtendedTokenizer, Fingerprint, ModelRef, RunReport
from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.pipeline import PipelineConfig
from tokext.config.train import TrainBlock
from tokext.corpus.reader import Corpus
from tokext.decision.gates import short_texts
from tokext.decision.results import TrainedResults
from tokext.errors import TokextError
from tokext.formats.training import CurvePoint
from tokext.materializers.folders import output_folder
from tokext.measurements import EvalSet, Measurement
from tokext.registry import runs
from tokext.registry.manifest import store_replay
from tokext.registry.trained import TrainedFiles, publish_trained
from tokext.report.verdict import trained_verdict
from tokext.steps.definition import Keys, Needs, cached_step, uncached_step
from tokext.steps.support.dashboards import show_result, show_version
from tokext.steps.support.mlflow_store import connect
from tokext.steps.support.pinning import check_corpus_unchanged
from tokext.steps.tracking import current_run, is_own_pipeline
from tokext.storage.digests import json_digest
from tokext.token_files.manifest import TokenFiles
from tokext.tokenizer.load import load_tokenizer

logger = logging.getLogger(__name__)

WORK_DIR_KEY = "training_work_dir"
"""In the metadata of a ZenML run that goes on to train."""
_MODEL, _CONTROL = "model", "control"
_SECONDS_BETWEEN_LOGS = 5


def training_folder(part: str) -> str:
    """A folder in the active artifact store, for what training needs outside ZenML's artifacts."""
    return f"{Client().active_stack.artifact_store.path.rstrip('/')}/tokext-training/{part}"


def _uses_gpu(keys: Keys) -> bool:
    return bool(keys.get("device") != "cpu")


_TRAINS = Needs(gpu=_uses_gpu, gpu_count=lambda keys: int(keys.get("gpus", 1)), checkpoint_copies=4)


@uncached_step
def plan_training(
    report: RunReport,
    tokenizer: ExtendedTokenizer,
    checkpoint: UnmaterializedArtifact,
    token_files: list[TokenFiles],
    replay_corpora: list[Fingerprint],
    texts: EvalSet,
    keys: Keys,
    trust_remote_code: bool,
) -> tuple[Annotated[int, "replay_tokens"], Annotated[str, "start_token"], Annotated[str, "work_dir"]]:
    """Size the replay text, and name the folder to resume from. A result that did not become `ready` ends the run."""
    from tokext.stages.train.arguments import deciding_arguments, trainer_arguments  # these import torch
    from tokext.stages.train.run import replay_request

    block, (run, run_id) = TrainBlock.parse(keys), current_run()
    loaded = load_tokenizer(ModelRef(str(tokenizer.path), trust_remote_code=trust_remote_code))
    request = replay_request(block, token_files, loaded)
    inputs = get_step_context().inputs
    digests = [
        [each.content_hash for each in inputs.get(name, [])] for name in ("token_files", "replay_corpora", "texts")
    ]
    recipe = block.model_dump(exclude={"gpus", "nodes", "device", "control", "trainer"})
    arguments = deciding_arguments(trainer_arguments(block.trainer))
    work_dir = training_folder(json_digest([checkpoint.content_hash, digests, recipe, arguments])[:16])
    # Only these orchestrators can stop a run, and only a pipeline that is all ours may be stopped.
    can_stop = Client().active_stack.orchestrator.flavor in ("local", "kubernetes")
    if not report.gates.passed and can_stop and is_own_pipeline(run):
        publish_pipeline_run_status_update(run.id, ExecutionStatus.STOPPING, "The result is no better than `ready`.")
    else:
        log_metadata(metadata={WORK_DIR_KEY: work_dir}, run_id_name_or_prefix=run.id)
        with connect() as client:
            client.update_run(run_id, status="RUNNING")
    return request.tokens, request.start_token, work_dir


@Needs(gpu=_uses_gpu, checkpoint_copies=1)
@cached_step
def write_replay(base: Fingerprint, tokens: int, start_token: str, keys: Keys) -> Annotated[Documents, "replay_text"]:
    """Have the base write the text that it is to stay good at."""
    from tokext.stages.train import replay

    texts = replay.write_replay(base.model, replay.ReplayRequest(tokens, start_token), keys["device"])
    return Documents(texts, {"path": f"samples of {base.model.model_id}"})


@_TRAINS
@cached_step
def train_model(
    base: Fingerprint,
    checkpoint: Checkpoint,
    token_files: list[TokenFiles],
    replay: Documents,
    replay_corpora: list[Fingerprint],
    texts: EvalSet,
    work_dir: str,
    keys: Keys,
) -> Annotated[Checkpoint, "trained"]:
    """Train the checkpoint, from its last save if a pod was lost."""
    output = output_folder("trained")
    _lead(_MODEL, base, checkpoint, token_files, replay, replay_corpora, texts, work_dir, keys, output)
    return Checkpoint(output)


@_TRAINS
@cached_step
def train_control(
    base: Fingerprint,
    checkpoint: Checkpoint,
    token_files: list[TokenFiles],
    replay: Documents,
    replay_corpora: list[Fingerprint],
    texts: EvalSet,
    work_dir: str,
    keys: Keys,
) -> Annotated[Measurement, "measurement"]:
    """Train the unextended base on the same text, and keep only its scores. `keys` has the run's `eval_init` too."""
    from tokext.decision.measure import count_tokens, with_scores

    own = {key: value for key, value in keys.items() if key != "eval_init"}
    with tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
        output = Path(scratch, _CONTROL)
        _lead(_CONTROL, base, checkpoint, token_files, replay, replay_corpora, texts, work_dir, own, output)
        model = base.model.at(output)
        return with_scores(count_tokens(model, _CONTROL, texts), model, texts, ScoringOptions.parse(keys["eval_init"]))


@_TRAINS
@cached_step
def join_training(
    base: Fingerprint, checkpoint: Checkpoint, replay: Documents, work_dir: str, keys: Keys, role: str, node: int
) -> None:
    """Train as a further node. It takes the `replay` so as to start, and to be cached, together with node 0."""
    from tokext.stages.train.models import Subject
    from tokext.stages.train.run import TrainingRun

    subject = Subject(base.model.at(checkpoint.path), base.model if role == _CONTROL else None)
    own = {key: value for key, value in keys.items() if key != "eval_init"}
    TrainingRun(subject, TrainBlock.parse(own), f"{work_dir}/{role}").follow(node)


@Needs(checkpoint_copies=1)
@uncached_step
def register_trained(
    keys: Keys,
    report: RunReport,
    texts: EvalSet,
    measurements: list[Measurement],
    trained: Checkpoint,
    replay: Documents,
) -> Annotated[RunReport, "run_report"]:
    """Register the trained model, and move `trained` if its gates pass.

    The measurements are of the original base, the parent, the trained model and any control. `keys` are the run's.
    """
    from tokext.stages.train.work import WorkFolder

    config, (run, run_id) = PipelineConfig.parse(keys), current_run()
    base, parent, result, *controls = measurements
    short = [] if config.learns_from_a_sample else short_texts(texts, config.eval_init.max_docs)
    assert report.details and report.details.facts
    facts = report.details.facts.model_copy(update={"notes": []})
    control = controls[0] if controls else None
    results = TrainedResults(config.gates, texts, short, facts, base, parent, result, control, trained.training)
    files = TrainedFiles(str(get_step_context().inputs["trained"][0].content_hash), lambda: trained.path)
    with connect() as client:
        version = client.get_model_version(report.model_name, report.version)
        store_replay(client, version, replay.texts)
        parameters = config.model_dump(exclude={"cluster", "pins", "extend", "init_embeddings"})
        name = f"trained {client.get_run(run_id).info.run_name}"
        outcome = publish_trained(client, version, files, results, "trained", name, parameters, by_hand=False)
        show_version(client, run, report.model_name, outcome.model_uri.rpartition("/")[2])
        show_result(client, run, outcome.mlflow_run_id, trained_verdict(outcome))
        link = f"[The trained model's run]({runs.page_of(client, outcome.mlflow_run_id)})"
        runs.set_description(client, run_id, runs.markdown(f"{trained_verdict(outcome).headline}."), link)
        client.set_terminated(run_id, "FAILED" if outcome.gates.faults else "FINISHED")
    for role in (_MODEL, _CONTROL):
        WorkFolder(f"{run.run_metadata[WORK_DIR_KEY]}/{role}").remove()
    return report.model_copy(update={"trained": outcome})


def _lead(
    role: str,
    base: Fingerprint,
    checkpoint: Checkpoint,
    token_files: list[TokenFiles],
    replay: Documents,
    replay_corpora: list[Fingerprint],
    texts: EvalSet,
    work_dir: str,
    keys: Keys,
    output: Path,
) -> None:
    """Train the model or the control as node 0, with its curves in the run's page in MLflow."""
    from tokext.stages.train.models import Subject
    from tokext.stages.train.run import TrainingRun

    block = TrainBlock.parse(keys)
    pinned = [CorpusConfig.parse(source.pinned) for source in replay_corpora]
    corpora = dict(zip(block.replay.corpora, pinned, strict=True))
    block = block.model_copy(update={"replay": block.replay.model_copy(update={"corpora": corpora})})
    subject = Subject(base.model.at(checkpoint.path), base.model if role == _CONTROL else None)
    run = TrainingRun(subject, block, f"{work_dir}/{role}")
    with run.work.led(), _curves_in_mlflow("train" if role == _MODEL else _CONTROL) as observe:
        run.lead([each.path for each in token_files], lambda _: replay.texts, texts.scored, output, observe)
    for source, corpus in zip(replay_corpora, pinned, strict=True):
        check_corpus_unchanged(source, Corpus(corpus))


@contextmanager
def _curves_in_mlflow(prefix: str) -> Iterator[Callable[[CurvePoint], None]]:
    """An observer that logs the points every few seconds. While MLflow is away they wait, and training goes on."""
    run_id, waiting, last_try = current_run()[1], list[CurvePoint](), 0.0

    def flush() -> None:
        try:
            with connect() as client:
                runs.log_curves(client, run_id, prefix, waiting)
        except TokextError as error:
            logger.warning("The training curves are not in MLflow yet: %s", error)
        else:
            waiting.clear()

    def observe(point: CurvePoint) -> None:
        nonlocal last_try
        waiting.append(point)
        if time.monotonic() - last_try >= _SECONDS_BETWEEN_LOGS:
            flush()
            last_try = time.monotonic()

    try:
        yield observe
    finally:
        flush()
