"""From a base model and a corpus to a measured, registered checkpoint."""

from functools import partial
from typing import Any

from zenml.enums import ExecutionMode

from tokext.config.pipeline import PipelineConfig
from tokext.materializers.sources import pin_source
from tokext.pipelines.runtime.inputs import check_inputs
from tokext.pipelines.runtime.launch import TOKEN_GATES_STEP, TokextPipeline
from tokext.pipelines.wiring import (
    Counted,
    build_checkpoint,
    count_targets,
    extend_keys,
    other_texts,
    scoring_inputs,
    training_inputs,
    write_token_files,
)
from tokext.steps.build import adopt_tokenizer, extend_tokenizer, pin_vocabulary
from tokext.steps.inputs import read_documents
from tokext.steps.measure import evaluate_base, evaluate_tokenizer, score_base, score_checkpoint
from tokext.steps.other_texts import evaluate_other_texts, read_version_text, score_other_texts
from tokext.steps.study import study_tokens
from tokext.steps.tracking import fail_on_gates, gate_and_register, gate_tokens, open_run


@pin_source
def wire(**parameters: Any) -> None:
    """Connect the steps of `extend_and_eval` for the config in `parameters`."""
    config = PipelineConfig.parse(parameters)
    check_inputs(config)
    # Where steps run is kept from the steps, and so from their cache keys and from MLflow.
    keys = {key: value for key, value in config.as_configured().items() if key != "cluster"}
    label = config.evaluate.label

    base, corpus, retention_source, eval_source, engine_inputs, probe_source = open_run(keys)
    retention_text = read_documents(retention_source, id="read_retention_corpus")
    vocabulary = pin_vocabulary(config.tokenizer, after="open_run") if config.tokenizer else None
    if config.scores_stored_text:
        targets = [Counted(corpus, None, read_version_text(vocabulary))]
    else:
        targets = count_targets(config, corpus, eval_source, "open_run")
    eval_text = targets[0].eval_text
    if vocabulary:
        tokenizer, _ = adopt_tokenizer(base, vocabulary, retention_text, id="extend_tokenizer")
    else:
        counts, inputs = training_inputs(config, targets, multiword=config.extend.multiword_budget > 0)
        tokenizer, _ = extend_tokenizer(base, counts, retention_text, extend_keys(keys), **inputs)

    fertility = [
        evaluate_base(base, eval_text),
        evaluate_tokenizer(tokenizer, eval_text, label, config.trust_remote_code),
    ]
    study = study_tokens(base, tokenizer, eval_text)
    measured = {"tokenizer": tokenizer, "study": study, "fertility": fertility}
    measured |= {"eval_text": eval_text, "retention_text": retention_text}
    if others := other_texts(config, base, targets, vocabulary, "open_run"):
        measured |= {"other_texts": others, "other_fertility": evaluate_other_texts(base, tokenizer, others, label)}
    if stops := config.tokenizer_only or config.gates.on_failure == "stop":
        token_report = gate_tokens(keys, base, corpus, **measured, id=TOKEN_GATES_STEP)
    if config.tokenizer_only:
        fail_on_gates(token_report)
        return

    texts = eval_text, retention_text
    checkpoint, verification = build_checkpoint(
        config.init_embeddings, base, tokenizer, engine_inputs, texts, others, after=TOKEN_GATES_STEP if stops else None
    )
    scoring, probe_text = scoring_inputs(config, probe_source, texts, others)
    # Scoring is the costly part, so it waits for the steps that may still refuse the run.
    before = score_base(base, *texts, scoring, probe_text, after="verify_checkpoint")
    after = score_checkpoint(base, checkpoint, *texts, label, scoring, probe_text, after="verify_checkpoint")
    measured["target_bpb"], measured["retention_bpb"] = ([*pair] for pair in zip(before, after, strict=True))
    if others:
        # The ids are of the same kind as those above, so `cluster.steps` gives them the same pods.
        score = partial(score_other_texts, base, others, keys=scoring | {"probe_steps": 0}, after="verify_checkpoint")
        measured["other_bpb"] = [
            score(label="base", id="score_base_1"),
            score(label=label, checkpoint=checkpoint, id="score_checkpoint_1"),
        ]
    report = gate_and_register(keys, base, corpus, checkpoint=checkpoint, verification=verification, **measured)
    fail_on_gates(report)
    write_token_files(config, report, tokenizer, targets, retention_text, others)


extend_and_eval = TokextPipeline(name="extend_and_eval", entrypoint=wire, execution_mode=ExecutionMode.FAIL_FAST)
