"""Steps that pin down and read what comes from outside the pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from tokext.artifacts import Documents, Fingerprint, WordCounts
from tokext.config.corpus import SCORING_DOC_CAP, TRAINING_DOC_CAP, CorpusConfig
from tokext.config.extend import ExtendOptions
from tokext.config.pipeline import HoldoutConfig
from tokext.corpus import words
from tokext.corpus.fingerprint import fingerprint
from tokext.corpus.holdout import Holdout, Overlap
from tokext.corpus.reader import Corpus
from tokext.digests import folder_digest, json_digest
from tokext.errors import TokextError
from tokext.hub import local_folder, resolve_commit
from tokext.outputs import list_files
from tokext.steps.definition import Keys, cached_step, uncached_step


@uncached_step
def fingerprint_model(
    model_id: str, revision: str | None, trust_remote_code: bool
) -> Annotated[Fingerprint, "base_model"]:
    if folder := local_folder(model_id):
        model_id, revision = str(folder.resolve()), None
        contents = folder_digest(folder, [name for name in list_files(folder) if not name.startswith(".")])
    else:
        contents = revision = resolve_commit(model_id, revision)
    pinned = {"model_id": model_id, "revision": revision, "trust_remote_code": trust_remote_code}
    return Fingerprint(digest=json_digest([contents, trust_remote_code]), pinned=pinned)


@uncached_step
def fingerprint_corpus(corpus: Keys) -> Annotated[Fingerprint, "corpus_source"]:
    found = fingerprint(CorpusConfig.parse(corpus))
    return Fingerprint(digest=found.digest, pinned=found.pinned.as_configured())


@cached_step
def read_documents(source: Fingerprint) -> Annotated[Documents, "documents"]:
    with _unchanged(source, SCORING_DOC_CAP) as corpus:
        return Documents(list(corpus), source.pinned)


@cached_step
def count_words(
    source: Fingerprint, language: str | None, extend: Keys, holdout: Keys, given_text: Documents | None = None
) -> tuple[Annotated[WordCounts, "word_counts"], Annotated[Documents, "eval_text"]]:
    options, held = ExtendOptions.parse(extend), HoldoutConfig.parse(holdout)
    split = Overlap(given_text.texts) if given_text else Holdout(held.fraction, held.max_docs)
    normalize = options.target_language(language).normalize
    with _unchanged(source, TRAINING_DOC_CAP) as corpus:
        counts = words.count_words(
            split.training_documents(corpus), normalize, options.max_distinct_words, options.batch_size
        )
    eval_text = given_text or Documents(split.texts, {**source.pinned, "held_out": held.model_dump()})
    if not eval_text.texts:
        raise TokextError(
            "empty_holdout",
            f"none of the corpus's {counts.stats['training_docs']} documents fell in the held-out share",
            "Give an `eval_corpus`, or raise `holdout.fraction`.",
        )
    stats = {**corpus.stats, **counts.stats, "eval_docs": len(eval_text.texts), "eval_docs_in_training": split.overlap}
    return WordCounts(counts.counts, stats), eval_text


@contextmanager
def _unchanged(source: Fingerprint, default_cap: int) -> Iterator[Corpus]:
    """What is read gets cached under the digest, so it has to be what was fingerprinted."""
    config = CorpusConfig.parse(source.pinned)
    corpus = Corpus(config, default_cap)
    yield corpus
    if fingerprint(config).digest != source.digest:
        raise TokextError("corpus_changed", f"{corpus.label} changed during the run", "Run again once it is complete.")
