"""Steps that read a corpus: to count its words, or to keep some of its text."""

from typing import Annotated

from tokext.artifacts import Documents, Fingerprint, NamedTexts, PartCounts, WordCounts
from tokext.compute.cores import worker_count
from tokext.config.corpus import SCORING_DOC_CAP, TRAINING_DOC_CAP, CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.extend import ExtendOptions
from tokext.config.pipeline import HoldoutConfig
from tokext.corpus.counting import Counting
from tokext.corpus.holdout import Holdout, Overlap, sample_corpus, shared_length
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.parts import SplitCorpus
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.steps.definition import Keys, cached_step
from tokext.steps.support.pinning import check_corpus_unchanged


@cached_step
def read_documents(source: Fingerprint) -> Annotated[Documents, "documents"]:
    """Read a corpus into memory, in an order that spreads a later cap over its files if `diversify` is on."""
    corpus = Corpus(CorpusConfig.parse(source.pinned), SCORING_DOC_CAP)
    texts = corpus.read_spread()
    check_corpus_unchanged(source, corpus)
    return Documents(texts, source.pinned)


@cached_step
def count_words(
    source: Fingerprint, language: str | None, extend: Keys, holdout: Keys, given_text: Documents | None = None
) -> tuple[Annotated[WordCounts, "word_counts"], Annotated[Documents, "eval_text"]]:
    """Count a corpus's words, but for the evaluation text: `given_text`, or else some that is held out."""
    corpus = ParallelCorpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP)
    counting = _counting(corpus, language, extend, holdout, given_text)
    counts = counting.whole(corpus)
    check_corpus_unchanged(source, corpus)
    return counts, given_text or _held_out(source, holdout, counting, counts)


@cached_step
def count_shard(
    source: Fingerprint,
    index: int,
    shards: int,
    language: str | None,
    extend: Keys,
    holdout: Keys,
    given_text: Documents | None = None,
) -> Annotated[PartCounts, "part_counts"]:
    """Count the words of part `index` of a corpus that is split over `shards` steps."""
    corpus = SplitCorpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP, shards)
    counts = _counting(corpus, language, extend, holdout, given_text).part(corpus, index)
    check_corpus_unchanged(source, corpus, corpus.files_of(index))
    return counts


@cached_step
def merge_counts(
    source: Fingerprint,
    parts: list[PartCounts],
    language: str | None,
    extend: Keys,
    holdout: Keys,
    given_text: Documents | None = None,
) -> tuple[Annotated[WordCounts, "word_counts"], Annotated[Documents, "eval_text"]]:
    """Add up the parts' counts, with the result that `count_words` would give."""
    corpus = SplitCorpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP, len(parts))
    counting = _counting(corpus, language, extend, holdout, given_text)
    counts = counting.merge(corpus, parts)
    check_corpus_unchanged(source, corpus)
    return counts, given_text or _held_out(source, holdout, counting, counts)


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
def read_probe_text(
    source: Fingerprint, eval_text: Documents, retention_text: Documents, keys: Keys, others: NamedTexts | None = None
) -> Annotated[Documents, "probe_text"]:
    """Sample the passages that the training probe learns from, leaving out the scored texts."""
    from tokext.stages.eval_init import sample_probe_text

    corpus = Corpus(CorpusConfig.parse(source.pinned), SCORING_DOC_CAP)
    text = sample_probe_text(
        corpus, ScoringOptions.parse(keys), [eval_text, retention_text, *(others.documents.values() if others else ())]
    )
    check_corpus_unchanged(source, corpus)
    return text


def _counting(
    corpus: Corpus, language: str | None, extend: Keys, holdout: Keys, given_text: Documents | None
) -> Counting:
    options, held = ExtendOptions.parse(extend), HoldoutConfig.parse(holdout)
    split: Holdout | Overlap = Holdout(held.fraction, held.max_docs)
    if given_text:
        split = Overlap(given_text.texts, _compared_length(corpus, given_text))
    normalize = options.target_language(language).normalize
    return Counting(split, normalize, options.max_distinct_words, options.batch_size, worker_count(options.workers))


def _compared_length(corpus: Corpus, eval_text: Documents) -> int | None:
    return shared_length(corpus.config.max_doc_chars, eval_text.source.get("max_doc_chars"))


def _held_out(source: Fingerprint, holdout: Keys, counting: Counting, counts: WordCounts) -> Documents:
    if not (counting.split and counting.split.texts):
        raise TokextError(
            "empty_holdout",
            f"none of the corpus's {counts.stats['training_docs']} documents fell in the held-out share",
            "Give an `eval_corpus`, or raise `holdout.fraction`.",
        )
    return Documents(counting.split.texts, {**source.pinned, "held_out": HoldoutConfig.parse(holdout).model_dump()})
