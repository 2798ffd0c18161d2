"""Keeping evaluation text out of training."""

import copy
import hashlib
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from tokext.artifacts import Documents
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError


def _position(text: str) -> float:
    """Where a text falls in [0, 1). Copies that differ only in whitespace fall together."""
    digest = hashlib.blake2b("".join(text.split()).encode(), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64


class Holdout:
    """A held-out set of the documents with the lowest hashes, which depends on neither their order nor their shards."""

    overlap = 0

    def __init__(self, fraction: float, max_docs: int) -> None:
        self._fraction = fraction
        self._max_docs = max_docs
        self.clear()

    def clear(self) -> None:
        """Forget the documents so far."""
        self._copies: dict[float, Counter[str]] = {}
        self._highest_first: list[float] = []

    def fresh(self) -> "Holdout":
        """The same split before any document, for a worker."""
        return Holdout(self._fraction, self._max_docs)

    def training_documents(self, documents: Iterable[str]) -> Iterator[str]:
        """The documents that are not held out."""
        for text in documents:
            position = _position(text)
            if position >= self._fraction:
                yield text
                continue
            if position not in self._copies:
                self._copies[position] = Counter()
                heapq.heappush(self._highest_first, -position)
            self._copies[position][text] += 1
            if len(self._copies) > self._max_docs:
                yield from self._copies.pop(-heapq.heappop(self._highest_first)).elements()

    @property
    def texts(self) -> list[str]:
        """The held-out documents, one copy of each."""
        return [min(copies) for _, copies in sorted(self._copies.items())]

    @property
    def set_aside(self) -> dict[str, int]:
        """The copies of each text that was kept from training."""
        return {text: count for copies in self._copies.values() for text, count in copies.items()}


class Overlap:
    """A user's evaluation set, whose documents are kept from training. `overlap` is how many of them the corpus has.

    Documents are compared by their first `length` characters, if that is set.
    """

    def __init__(self, texts: list[str], length: int | None = None) -> None:
        self.texts, self._length = texts, length
        self._copies = Counter(_position(text[:length]) for text in texts)
        self.clear()

    def clear(self) -> None:
        """Forget the documents so far."""
        self._seen: dict[float, str] = {}

    def fresh(self) -> "Overlap":
        """The same split before any document, for a worker."""
        fresh = copy.copy(self)
        fresh.clear()
        return fresh

    def training_documents(self, documents: Iterable[str]) -> Iterator[str]:
        """The documents that are not evaluation text."""
        for text in documents:
            position = _position(text[: self._length]) if self._copies else -1
            if position in self._copies:
                self._seen[position] = text
            else:
                yield text

    @property
    def overlap(self) -> int:
        """How many of the evaluation documents were met."""
        return sum(self._copies[position] for position in self._seen)

    @property
    def set_aside(self) -> dict[str, int]:
        """One copy of each text that was kept from training."""
        return dict.fromkeys(self._seen.values(), 1)


def shared_length(*max_doc_chars: int | None) -> int | None:
    """How many characters two copies of a document share when each is cut to its `max_doc_chars`. None is all."""
    return min(filter(None, max_doc_chars), default=None)


class ScoredText:
    """The scored documents as a set, which knows one even where `max_doc_chars` has cut only one of two copies."""

    def __init__(self, scored: Iterable[Documents], max_doc_chars: int) -> None:
        self._by_limit: dict[int | None, set[float]] = {}
        for documents in scored:
            limit = shared_length(max_doc_chars, documents.source.get("max_doc_chars"))
            self._by_limit.setdefault(limit, set()).update(_position(text[:limit]) for text in documents.texts)

    def __bool__(self) -> bool:
        return bool(self._by_limit)

    def __contains__(self, text: str) -> bool:
        return any(_position(text[:limit]) in positions for limit, positions in self._by_limit.items())


def unscored_documents(corpus: Corpus, scored: Iterable[Documents]) -> Iterator[str]:
    """The corpus without the `scored` documents."""
    excluded = ScoredText(scored, corpus.config.max_doc_chars)
    any_left = False
    for text in corpus:
        if text not in excluded:
            any_left = True
            yield text
    if not any_left:
        raise only_scored_text(corpus)


def only_scored_text(corpus: Corpus) -> TokextError:
    """The error for a corpus that holds nothing but scored documents."""
    return TokextError(
        "only_scored_text",
        f"every document of {corpus.label} is also text that the model is scored on",
        "Give other text to learn from, or score fewer documents of it with `samples`.",
    )


def sample_training_text(documents: Iterable[str], eval_texts: Iterable[str], max_chars: int) -> list[str]:
    """Distinct documents of about `max_chars` in all, none of them evaluation text, chosen whatever their order."""
    return _highest(Overlap(list(eval_texts)).training_documents(documents), max_chars)


def sample_corpus(
    corpus: ParallelCorpus, eval_texts: Iterable[str], max_chars: int, workers: int, length: int | None = None
) -> list[str]:
    """`sample_training_text` of a corpus, which several processes read. `length` is as for `Overlap`."""
    split = Overlap(list(eval_texts), length)

    def sample() -> list[str]:
        samples = corpus.scan(lambda texts: [_highest(split.fresh().training_documents(texts), max_chars)], workers)
        return _highest(chain.from_iterable(samples), max_chars)

    texts = sample()
    return sample() if corpus.spread_sample(workers) else texts


def _highest(documents: Iterable[str], max_chars: int) -> list[str]:
    kept: dict[float, str] = {}
    lowest_first: list[float] = []
    chars = 0
    for text in documents:
        position = _position(text)
        if position not in kept:
            heapq.heappush(lowest_first, position)
        # Of copies that differ in whitespace, the same one must win in any order.
        previous = kept.get(position)
        kept[position] = text if previous is None else min(previous, text)
        chars += len(kept[position]) - len(previous or "")
        while chars - len(kept[lowest_first[0]]) >= max_chars:
            chars -= len(kept.pop(heapq.heappop(lowest_first)))
    return [kept[position] for position in sorted(kept)]
