"""The wiring of a `train` block, which goes on from a registered result. Artifacts are typed `Any`, as in `wiring`."""

from typing import Any, NamedTuple

from tokext.config.pipeline import PipelineConfig
from tokext.errors import TokextError
from tokext.pipelines.runtime.pods import runs_here
from tokext.pipelines.wiring import Wiring
from tokext.steps.definition import Keys
from tokext.steps.measure import measure_tokens, sample_answers
from tokext.steps.tracking import fail_on_gates
from tokext.steps.train import join_training, plan_training, register_trained, train_control, train_model, write_replay
from tokext.storage.urls import is_model_uri


class Extended(NamedTuple):
    """The artifacts of a run up to its token files."""

    tokenizer: Any
    checkpoint: Any
    token_files: list[Any]
    base_scores: Any
    counts: Any
    """The tokenizer's measurement, without scores."""
    scores: Any
    report: Any


def wire_training(config: PipelineConfig, run: Wiring, extended: Extended) -> tuple[Any, Any]:
    """Add the steps that train, measure, gate and register, and return the trained checkpoint and the report."""
    block = config.train
    assert block
    if block.nodes > 1 and runs_here():
        cause = "`train.nodes` is above 1, and this stack runs one step at a time"
        raise TokextError("unsupported_orchestrator", cause, "Use a cluster's stack, or `tokext train` on each node.")
    keys = {key: value for key, value in block.as_configured().items() if key != "control"}
    base, texts, checkpoint, files = run.base, run.texts, extended.checkpoint, extended.token_files
    corpora = [
        run.pin("corpus", corpus.as_configured(), f"pin_replay_corpus_{number}")
        for number, corpus in enumerate(block.replay.corpora.values())
    ]
    origin, original = base, extended.base_scores
    if is_model_uri(config.model_id):
        origin = run.pin(
            "origin", {"model_id": config.model_id, "trust_remote_code": config.trust_remote_code}, "pin_origin"
        )
        counted = measure_tokens(origin, texts, "base", id="evaluate_origin")
        original = run.score(counted, None, "score_origin", after="plan_training", base=origin)
    inputs = (extended.report, extended.tokenizer, checkpoint, files, corpora, texts)
    tokens, start_token, work_dir = plan_training(*inputs, keys, config.trust_remote_code, after="record_token_files")
    replay = write_replay(base, tokens, start_token, {"device": block.device})

    def on_all_nodes(step: Any, role: str, own_keys: Keys, after: list[str]) -> tuple[Any, list[str]]:
        """The output of node 0, and the ids of all nodes' steps."""
        ids = [f"train_{role}", *(f"train_{role}_{node}" for node in range(1, block.nodes))]
        for node in range(1, block.nodes):
            join_training(base, checkpoint, replay, work_dir, own_keys, role, node, id=ids[node], after=after)
        return step(base, checkpoint, files, replay, corpora, texts, work_dir, own_keys, id=ids[0], after=after), ids

    trained, last_steps = on_all_nodes(train_model, "model", keys, [])
    result = run.score(extended.counts, trained, "score_trained", "train_model")
    if config.gates.max_trained_broken_rise != "off":
        options = run.scoring_keys(), config.generation.as_configured()
        original = sample_answers(origin, texts, original, *options, id="sample_base", after="train_model")
        result = sample_answers(base, texts, result, *options, trained, id="sample_trained")
    measurements = [original, extended.scores, result]
    if block.control:  # afterwards, or each might hold some of the GPUs and wait for the rest
        scoring = run.scoring_keys() | {"probe_steps": 0}
        control, last_steps = on_all_nodes(train_control, "control", keys | {"eval_init": scoring}, last_steps)
        measurements.append(control)
    report = register_trained(
        config.step_keys(), extended.report, texts, measurements, trained, replay, after=last_steps
    )
    return trained, fail_on_gates(report, id="fail_on_trained_gates")
