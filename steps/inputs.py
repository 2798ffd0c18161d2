"""Steps that pin what comes from outside the pipeline, and that read a corpus to learn from."""

from typing import Annotated, Literal

from tokext.artifacts import Documents, Fingerprint, ModelRef, PartCounts, WordCounts
from tokext.compute.cores import worker_count
from tokext.config.corpus import SCORING_DOC_CAP, TRAINING_DOC_CAP, CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.extend import ExtendOptions
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import HoldoutConfig
from tokext.corpus.counting import Counting
from tokext.corpus.holdout import Holdout, Overlap, sample_corpus, shared_length
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.parts import SplitCorpus
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.measurements import EvalSet
from tokext.steps.definition import Keys, cached_step, uncached_step
from tokext.steps.support.pinning import (
    check_corpus_unchanged,
    fingerprint_corpus,
    fingerprint_engine,
    fingerprint_model,
    fingerprint_origin,
)


@uncached_step
def pin_input(kind: Literal["corpus", "model", "origin", "engine"], keys: Keys) -> Annotated[Fingerprint, "source"]:
    """Fingerprint an input, so that later steps are cached by its contents."""
    if kind == "corpus":
        return fingerprint_corpus(CorpusConfig.parse(keys))
    if kind == "model":
        return fingerprint_model(ModelRef(**keys))
    if kind == "origin":
        return fingerprint_origin(ModelRef(**keys))
    language = ExtendOptions.parse(keys["extend"]).target_language(keys["language"])
    return fingerprint_engine(InitOptions.parse(keys["init_embeddings"]), language)


@cached_step
def count_shard(
    source: Fingerprint, keys: Keys, index: int, shards: int, given_text: Documents | None = None
) -> Annotated[PartCounts, "part_counts"]:
    """Count the words of part `index` of a corpus that is split over `shards` steps."""
    corpus = SplitCorpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP, shards)
    counts = _counting(corpus, keys, given_text).part(corpus, index)
    check_corpus_unchanged(source, corpus, corpus.files_of(index))
    return counts


@cached_step
def count_words(
    source: Fingerprint, keys: Keys, parts: list[PartCounts], given_text: Documents | None = None
) -> tuple[Annotated[WordCounts, "word_counts"], Annotated[Documents, "eval_text"]]:
    """Count a corpus's words, or add up its `parts`. The evaluation text is `given_text`, or else is held out."""
    config = CorpusConfig.parse(source.pinned)
    if parts:
        split = SplitCorpus(config, TRAINING_DOC_CAP, len(parts))
        counting = _counting(split, keys, given_text)
        counts = counting.merge(split, parts)
        check_corpus_unchanged(source, split)
    else:
        corpus = ParallelCorpus(config, TRAINING_DOC_CAP)
        counting = _counting(corpus, keys, given_text)
        counts = counting.whole(corpus)
        check_corpus_unchanged(source, corpus)
    return counts, given_text or _held_out(source, keys, counting, counts)


@cached_step
def sample_running_text(
    source: Fingerprint, eval_text: Documents, max_chars: int
) -> Annotated[Documents, "running_text"]:
    """Sample training documents for multiword tokens, since word counts have lost the order of words."""
    corpus = ParallelCorpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP)
    texts = sample_corpus(corpus, eval_text.texts, max_chars, worker_count(), _compared_length(corpus, eval_text))
    check_corpus_unchanged(source, corpus)
    return Documents(texts, source.pinned)


@cached_step
def read_keep_corpus(source: Fingerprint, texts: EvalSet) -> Annotated[Documents, "keep_text"]:
    """Sample the documents whose tokens `vocab_size` spares. The scored texts are left out, to be a fair test."""
    from tokext.stages.extend import read_keep_text

    corpus = Corpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP)
    documents = read_keep_text(corpus, list(texts.scored.values()))
    check_corpus_unchanged(source, corpus)
    return Documents(documents, source.pinned)


@cached_step
def read_probe_text(source: Fingerprint, texts: EvalSet, keys: Keys) -> Annotated[Documents, "probe_text"]:
    """Sample the passages that the training probe learns from, leaving out the scored texts."""
    from tokext.stages.eval_init import sample_probe_text

    corpus = Corpus(CorpusConfig.parse(source.pinned), SCORING_DOC_CAP)
    text = sample_probe_text(corpus, ScoringOptions.parse(keys), list(texts.scored.values()))
    check_corpus_unchanged(source, corpus)
    return text


def _counting(corpus: Corpus, keys: Keys, given_text: Documents | None) -> Counting:
    """How to count under `keys`, which are a run's `language`, `extend` and `holdout`."""
    options, held = ExtendOptions.parse(keys["extend"]), HoldoutConfig.parse(keys["holdout"])
    split: Holdout | Overlap = Holdout(held.fraction, held.max_docs)
    if given_text:
        split = Overlap(given_text.texts, _compared_length(corpus, given_text))
    normalize = options.target_language(keys["language"]).normalize
    return Counting(split, normalize, options.max_distinct_words, options.batch_size, worker_count(options.workers))


def _compared_length(corpus: Corpus, eval_text: Documents) -> int | None:
    return shared_length(corpus.config.max_doc_chars, eval_text.source.get("max_doc_chars"))


def _held_out(source: Fingerprint, keys: Keys, counting: Counting, counts: WordCounts) -> Documents:
    if not (counting.split and counting.split.texts):
        raise TokextError(
            "empty_holdout",
            f"none of the corpus's {counts.stats['training_docs']} documents fell in the held-out share",
            "Give an `eval_corpus`, or raise `holdout.fraction`.",
        )
    holdout = HoldoutConfig.parse(keys["holdout"]).model_dump()
    return Documents(counting.split.texts, {**source.pinned, "held_out": holdout})
