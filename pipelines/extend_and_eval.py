"""From a base model and a corpus to a measured, registered checkpoint."""

from typing import Any

from zenml.enums import ExecutionMode

from tokext.config.pipeline import PipelineConfig
from tokext.materializers.sources import pin_source
from tokext.pipelines.launch import TokextPipeline, check_inputs
from tokext.steps.build import extend_tokenizer, init_embeddings, verify_checkpoint
from tokext.steps.inputs import (
    count_shard,
    count_words,
    merge_counts,
    read_documents,
    read_probe_text,
    sample_running_text,
)
from tokext.steps.measure import evaluate_base, evaluate_tokenizer, score_base, score_checkpoint
from tokext.steps.tracking import gate_and_register, open_run

# Only these bear on the counts, so that another method or budget finds them in the cache.
_COUNTING_KEYS = {"script_normalizer", "remove_script", "max_distinct_words", "batch_size"}


@pin_source
def wire(**parameters: Any) -> None:
    config = PipelineConfig.parse(parameters)
    check_inputs(config)
    # Where steps run is kept from the steps, and so from their cache keys and from MLflow.
    keys = {key: value for key, value in config.as_configured().items() if key != "cluster"}
    extend = config.extend.as_configured()
    scoring = {key: value for key, value in config.eval_init.as_configured().items() if key != "probe_corpus"}

    base, corpus, retention_source, eval_source, engine_inputs, probe_source = open_run(keys)
    retention_text = read_documents(retention_source, id="read_retention_corpus")
    given_text = read_documents(eval_source, id="read_eval_corpus") if config.eval_corpus else None
    counting_keys = {key: value for key, value in extend.items() if key in _COUNTING_KEYS}
    counting = (config.language, counting_keys, config.holdout.as_configured(), given_text)
    if (shards := config.count_shards) == 1:
        word_counts, eval_text = count_words(corpus, *counting)
    else:
        parts = [count_shard(corpus, index, shards, *counting, id=f"count_shard_{index}") for index in range(shards)]
        word_counts, eval_text = merge_counts(corpus, parts, *counting, id="count_words")
    shared = {"language": config.language, "corpus": keys["corpus"]}
    running_text = None
    if config.extend.multiword_budget:
        running_text = sample_running_text(corpus, eval_text, config.extend.multiword_sample_chars)
    tokenizer, _ = extend_tokenizer(base, word_counts, retention_text, extend | shared, running_text)
    label = config.evaluate.label
    fertility = [evaluate_base(base, eval_text), evaluate_tokenizer(tokenizer, eval_text, label)]

    # Other engines keep their checkpoints in the cache when these texts change.
    scored = (eval_text, retention_text) if config.init_embeddings.engine_options.corpora else ()
    checkpoint = init_embeddings(base, tokenizer, config.init_embeddings.as_configured(), engine_inputs, *scored)
    verification = verify_checkpoint(base, checkpoint, retention_text, config.init_embeddings.pad_to_multiple_of)
    probe_text = None
    if config.eval_init.probe_steps:
        probe_text = read_probe_text(probe_source, eval_text, retention_text, config.eval_init.probe_keys())
    # Scoring is the costly part, so it waits for the steps that may still refuse the run.
    before = score_base(base, eval_text, retention_text, scoring, probe_text, after="verify_checkpoint")
    after = score_checkpoint(
        base, checkpoint, eval_text, retention_text, label, scoring, probe_text, after="verify_checkpoint"
    )
    target_bpb, retention_bpb = ([*pair] for pair in zip(before, after, strict=True))
    gate_and_register(
        keys, base, corpus, tokenizer, checkpoint, verification, eval_text, fertility, target_bpb, retention_bpb
    )


extend_and_eval = TokextPipeline(name="extend_and_eval", entrypoint=wire, execution_mode=ExecutionMode.FAIL_FAST)
