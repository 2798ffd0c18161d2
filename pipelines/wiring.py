"""Wiring that both pipelines share, so that each finds the other's word counts and checkpoints in the cache."""

from typing import Any

from zenml.client import Client

from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import PipelineConfig
from tokext.steps.build import init_embeddings, verify_checkpoint
from tokext.steps.definition import Keys
from tokext.steps.inputs import count_shard, count_words, merge_counts, read_probe_text

# Only these bear on the counts, so that another method or budget finds them in the cache.
_COUNTING_KEYS = {"script_normalizer", "remove_script", "max_distinct_words", "batch_size"}
_PASSAGE_BYTES = 1024


def count(config: PipelineConfig, corpus: Any, given_text: Any, suffix: str = "") -> Any:
    """Add the counting steps, and return the word counts and evaluation text. `suffix` goes on their ids."""
    keys = {key: value for key, value in config.extend.as_configured().items() if key in _COUNTING_KEYS}
    counting = (config.language, keys, config.holdout.as_configured(), given_text)
    if (shards := config.count_shards) == 1:
        return count_words(corpus, *counting, id=f"count_words{suffix}")
    parts = [
        count_shard(corpus, index, shards, *counting, id=f"count_shard{suffix}_{index}") for index in range(shards)
    ]
    return merge_counts(corpus, parts, *counting, id=f"count_words{suffix}")


def build_checkpoint(
    options: InitOptions, base: Any, tokenizer: Any, engine_inputs: Any, texts: tuple[Any, Any], suffix: str = ""
) -> tuple[Any, Any]:
    """Add the steps that build and verify a checkpoint. `texts` are the evaluation and retention texts."""
    # Other engines keep their checkpoints in the cache when these texts change.
    scored = texts if options.engine_options.corpora else ()
    keys = options.as_configured()
    checkpoint = init_embeddings(base, tokenizer, keys, engine_inputs, *scored, id=f"init_embeddings{suffix}")
    multiple = options.pad_to_multiple_of
    return checkpoint, verify_checkpoint(base, checkpoint, texts[1], multiple, id=f"verify_checkpoint{suffix}")


def scoring_inputs(config: PipelineConfig, probe_source: Any, texts: tuple[Any, Any]) -> tuple[Keys, Any]:
    """The keys of the scoring steps, and the text for their probe if they have one.

    The keys make the base's scores and the result's comparable: passages give both the same context, and a dtype
    that is settled here is part of both cache keys.
    """
    options = config.eval_init
    keys = {key: value for key, value in options.as_configured().items() if key != "probe_corpus"}
    keys["dtype"] = _scoring_dtype(config)
    if options.passage_bytes is None:  # a token holds at least a byte, so a passage fits in one window
        keys["passage_bytes"] = min(_PASSAGE_BYTES, options.max_length)
    return keys, read_probe_text(probe_source, *texts, options.probe_keys()) if options.probe_steps else None


def _scoring_dtype(config: PipelineConfig) -> str:
    options = config.eval_init
    if options.model_dtype != "auto":
        return options.model_dtype
    if not Client().active_stack.orchestrator.config.is_local:
        return "float32" if options.device == "cpu" or config.cluster.gpu.gpus == 0 else "bfloat16"
    from tokext.inference.placement import choose_placement  # imports torch, which a submitter needn't

    return choose_placement(options.device).dtype
