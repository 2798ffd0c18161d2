"""What a run's user should know about its tokenizer, although no gate judges it."""

from collections.abc import Mapping
from typing import Any

from tokext.config.pipeline import PipelineConfig

# Stored reports are known for demos by this sentence, so it must not be reworded.
DEMO_WARNING = "This run learned from the small bundled sample. Set `corpus` before you train on the result."
REMAKE_TOKEN_FILES = "Token files must be made again"


def run_warnings(config: PipelineConfig, summary: Mapping[str, Any]) -> list[str]:
    """The warnings of a run, as sentences, from its config and its tokenizer's summary."""
    warnings = [summary["pretokenizer"]["runtime_warning"], *summary.get("warnings", ())]
    overlap = summary["corpus_stats"].get("eval_docs_left_out")
    if overlap:
        total = summary["corpus_stats"]["eval_docs"]
        warnings.append(f"{overlap} of {total} evaluation documents are in `corpus`, and were left out of training.")
    if dropped := summary["corpus_stats"].get("words_dropped_by_cap"):
        warnings.append(
            f"`max_distinct_words` was hit and {dropped:,} occurrences were dropped, so the tokenizer depends on "
            "`count_shards` and on the order of the documents."
        )
    if config.learns_from_a_sample:
        warnings.append(DEMO_WARNING)
    return [warning for warning in warnings if warning]
