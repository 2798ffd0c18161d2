"""From a base model and a corpus to a measured, registered checkpoint."""

from typing import Any

from zenml.enums import ExecutionMode

from tokext.config.pipeline import PipelineConfig
from tokext.materializers.sources import pin_source
from tokext.pipelines.runtime.launch import TokextPipeline, check_inputs
from tokext.pipelines.wiring import build_checkpoint, count, scoring_inputs
from tokext.steps.build import extend_tokenizer
from tokext.steps.inputs import read_documents, sample_running_text
from tokext.steps.measure import evaluate_base, evaluate_tokenizer, score_base, score_checkpoint
from tokext.steps.study import study_tokens
from tokext.steps.tracking import gate_and_register, open_run


@pin_source
def wire(**parameters: Any) -> None:
    """Connect the steps of `extend_and_eval` for the config in `parameters`."""
    config = PipelineConfig.parse(parameters)
    check_inputs(config)
    # Where steps run is kept from the steps, and so from their cache keys and from MLflow.
    keys = {key: value for key, value in config.as_configured().items() if key != "cluster"}
    extend = config.extend.as_configured()

    base, corpus, retention_source, eval_source, engine_inputs, probe_source = open_run(keys)
    retention_text = read_documents(retention_source, id="read_retention_corpus")
    given_text = read_documents(eval_source, id="read_eval_corpus") if config.eval_corpus else None
    word_counts, eval_text = count(config, corpus, given_text)
    shared = {"language": config.language, "corpus": keys["corpus"]}
    running_text = None
    if config.extend.multiword_budget:
        running_text = sample_running_text(corpus, eval_text, config.extend.multiword_sample_chars)
    tokenizer, _ = extend_tokenizer(base, word_counts, retention_text, extend | shared, running_text)
    label = config.evaluate.label
    fertility = [evaluate_base(base, eval_text), evaluate_tokenizer(tokenizer, eval_text, label)]

    texts = eval_text, retention_text
    checkpoint, verification = build_checkpoint(config.init_embeddings, base, tokenizer, engine_inputs, texts)
    scoring, probe_text = scoring_inputs(config, probe_source, texts)
    # Scoring is the costly part, so it waits for the steps that may still refuse the run.
    before = score_base(base, eval_text, retention_text, scoring, probe_text, after="verify_checkpoint")
    after = score_checkpoint(
        base, checkpoint, eval_text, retention_text, label, scoring, probe_text, after="verify_checkpoint"
    )
    target_bpb, retention_bpb = ([*pair] for pair in zip(before, after, strict=True))
    study = study_tokens(base, tokenizer, eval_text)
    gate_and_register(
        keys, base, corpus, tokenizer, checkpoint, verification, study, eval_text, fertility, target_bpb, retention_bpb
    )


extend_and_eval = TokextPipeline(name="extend_and_eval", entrypoint=wire, execution_mode=ExecutionMode.FAIL_FAST)
