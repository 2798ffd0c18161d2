"""The passages that the probe trains on, and how many of them a model reads at once."""

from collections.abc import Sequence

from tokext.artifacts import Documents
from tokext.config.eval_init import ScoringOptions
from tokext.corpus.holdout import unscored_documents
from tokext.corpus.passages import sample_passages
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError

_TOKENS_PER_PASS = 2048


def sample_probe_text(corpus: Corpus, options: ScoringOptions, scored: Sequence[Documents]) -> Documents:
    """The passages that the probe trains on, in order, drawn from the documents that are not in `scored`."""
    needed = options.probe_steps * options.probe_batch_size
    documents = unscored_documents(corpus, scored)
    passages = sample_passages(documents, needed, options.probe_passage_bytes, options.probe_seed)
    if len(passages) < needed:
        raise TokextError(
            "probe_corpus_too_small",
            f"the probe needs {needed:,} passages, but {corpus.label} has {len(passages):,} besides the scored text",
            "Give a larger `probe_corpus`, or lower `probe_steps` or `probe_batch_size`.",
        )
    return Documents(passages, corpus.config.as_configured())


def passages_per_pass(options: ScoringOptions) -> int:
    """How many of a step's passages the model reads at once. A token is at least a byte."""
    return min(max(_TOKENS_PER_PASS // options.probe_passage_bytes, 1), options.probe_batch_size)
