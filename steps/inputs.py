"""Pinning down what comes from outside the pipeline, and the steps that read it."""

from dataclasses import asdict, replace
from typing import Annotated

from tokext.artifacts import Documents, Fingerprint, ModelRef, PartCounts, WordCounts
from tokext.config.corpus import SCORING_DOC_CAP, TRAINING_DOC_CAP, CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.extend import ExtendOptions
from tokext.config.pipeline import HoldoutConfig, PipelineConfig
from tokext.corpus.counting import Counting
from tokext.corpus.fingerprint import fingerprint
from tokext.corpus.holdout import Holdout, Overlap, sample_training_text
from tokext.corpus.parts import SplitCorpus
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.steps.definition import Keys, cached_step
from tokext.storage.digests import folder_digest, json_digest
from tokext.storage.hub import local_folder, resolve_commit
from tokext.storage.remote_model import RemoteModel
from tokext.storage.staging import list_files
from tokext.storage.urls import is_url


def fingerprint_model(config: PipelineConfig) -> Fingerprint:
    contents, pinned = pin_model(config.base)
    return Fingerprint(digest=json_digest([contents, config.trust_remote_code]), pinned=asdict(pinned))


def pin_model(model: ModelRef) -> tuple[str, ModelRef]:
    """A digest of the model's contents, and the reference that finds exactly those."""
    if is_url(model.model_id):
        revision = RemoteModel(model.model_id, model.revision).revision
    elif folder := local_folder(model):
        names = [name for name in list_files(folder) if not name.startswith(".")]
        return folder_digest(folder, names), model.at(folder.resolve())
    else:
        revision = resolve_commit(model)
    return revision, replace(model, revision=revision)


def fingerprint_corpus(config: CorpusConfig) -> Fingerprint:
    found = fingerprint(config)
    return Fingerprint(digest=found.digest, pinned=found.pinned.as_configured(), checksums=found.checksums)


@cached_step
def read_documents(source: Fingerprint) -> Annotated[Documents, "documents"]:
    corpus = Corpus(CorpusConfig.parse(source.pinned), SCORING_DOC_CAP)
    texts = list(corpus)
    _check_unchanged(source, corpus)
    return Documents(texts, source.pinned)


@cached_step
def count_words(
    source: Fingerprint, language: str | None, extend: Keys, holdout: Keys, given_text: Documents | None = None
) -> tuple[Annotated[WordCounts, "word_counts"], Annotated[Documents, "eval_text"]]:
    corpus = Corpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP)
    counting = _counting(language, extend, holdout, given_text)
    counts = counting.whole(corpus)
    _check_unchanged(source, corpus)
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
    corpus = SplitCorpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP, shards)
    counts = _counting(language, extend, holdout, given_text).part(corpus, index)
    _check_unchanged(source, corpus, corpus.files_of(index))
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
    corpus = SplitCorpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP, len(parts))
    counting = _counting(language, extend, holdout, given_text)
    counts = counting.merge(corpus, parts)
    _check_unchanged(source, corpus)
    return counts, given_text or _held_out(source, holdout, counting, counts)


@cached_step
def sample_running_text(
    source: Fingerprint, eval_text: Documents, max_chars: int
) -> Annotated[Documents, "running_text"]:
    """Word counts have lost the order of words, which multiword tokens are learned from."""
    corpus = Corpus(CorpusConfig.parse(source.pinned), TRAINING_DOC_CAP)
    texts = sample_training_text(corpus, eval_text.texts, max_chars)
    _check_unchanged(source, corpus)
    return Documents(texts, source.pinned)


@cached_step
def read_probe_text(
    source: Fingerprint, eval_text: Documents, retention_text: Documents, keys: Keys
) -> Annotated[Documents, "probe_text"]:
    from tokext.stages.eval_init import sample_probe_text

    corpus = Corpus(CorpusConfig.parse(source.pinned), SCORING_DOC_CAP)
    text = sample_probe_text(corpus, ScoringOptions.parse(keys), [eval_text, retention_text])
    _check_unchanged(source, corpus)
    return text


def _counting(language: str | None, extend: Keys, holdout: Keys, given_text: Documents | None) -> Counting:
    options, held = ExtendOptions.parse(extend), HoldoutConfig.parse(holdout)
    split = Overlap(given_text.texts) if given_text else Holdout(held.fraction, held.max_docs)
    return Counting(split, options.target_language(language).normalize, options.max_distinct_words, options.batch_size)


def _held_out(source: Fingerprint, holdout: Keys, counting: Counting, counts: WordCounts) -> Documents:
    if not counting.split.texts:
        raise TokextError(
            "empty_holdout",
            f"none of the corpus's {counts.stats['training_docs']} documents fell in the held-out share",
            "Give an `eval_corpus`, or raise `holdout.fraction`.",
        )
    return Documents(counting.split.texts, {**source.pinned, "held_out": HoldoutConfig.parse(holdout).model_dump()})


def _check_unchanged(source: Fingerprint, corpus: Corpus, files_read: range | None = None) -> None:
    """What is read gets cached under the digest, so it has to be what was fingerprinted."""
    unread = {i: value for i, value in enumerate(source.checksums) if files_read is not None and i not in files_read}
    if fingerprint(corpus.config, unread).digest != source.digest:
        raise TokextError("corpus_changed", f"{corpus.label} changed during the run", "Run again once it is complete.")
