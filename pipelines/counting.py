"""Wiring that both pipelines share, so that each finds the other's word counts in the cache."""

from typing import Any

from tokext.config.pipeline import PipelineConfig
from tokext.steps.inputs import count_shard, count_words, merge_counts

# Only these bear on the counts, so that another method or budget finds them in the cache.
_COUNTING_KEYS = {"script_normalizer", "remove_script", "max_distinct_words", "batch_size"}


def count(config: PipelineConfig, corpus: Any, given_text: Any, suffix: str = "") -> Any:
    """The word counts and the evaluation text. `suffix` tells the steps from those that count another corpus."""
    keys = {key: value for key, value in config.extend.as_configured().items() if key in _COUNTING_KEYS}
    counting = (config.language, keys, config.holdout.as_configured(), given_text)
    if (shards := config.count_shards) == 1:
        return count_words(corpus, *counting, id=f"count_words{suffix}")
    parts = [
        count_shard(corpus, index, shards, *counting, id=f"count_shard{suffix}_{index}") for index in range(shards)
    ]
    return merge_counts(corpus, parts, *counting, id=f"count_words{suffix}")
