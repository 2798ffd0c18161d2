"""Keeping evaluation text out of training."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator

from tokext.artifacts import Documents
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
        self._copies: dict[float, Counter[str]] = {}
        self._highest_first: list[float] = []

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

    def undecided(self, set_aside: Iterable[str]) -> Iterable[str]:
        """The documents to judge again: all that the parts held out, since one may lose its place to another's."""
        return set_aside


class Overlap:
    """A count of the documents of a user's evaluation set that also occur in the training text."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self._unseen = Counter(map(_position, texts))
        self.overlap = 0

    def training_documents(self, documents: Iterable[str]) -> Iterator[str]:
        """All the documents. Those that are also evaluation text are counted in `overlap`."""
        for text in documents:
            self.overlap += self._unseen.pop(_position(text), 0)
            yield text

    @property
    def set_aside(self) -> dict[str, int]:
        """The evaluation documents that were seen."""
        return {text: 1 for text in self.texts if _position(text) not in self._unseen}

    def undecided(self, set_aside: Iterable[str]) -> Iterable[str]:
        """No documents: a part has counted the words of what it saw, so only the overlap is left to note."""
        self.overlap += sum(self._unseen.pop(_position(text), 0) for text in set_aside)
        return ()


def unscored_documents(corpus: Corpus, scored: Iterable[Documents]) -> Iterator[str]:
    """The corpus without the `scored` documents, even where `max_doc_chars` has cut only one of two copies."""
    excluded: dict[int | None, set[float]] = {}
    for documents in scored:
        limit = min(filter(None, (corpus.config.max_doc_chars, documents.source.get("max_doc_chars"))), default=None)
        excluded.setdefault(limit, set()).update(_position(text[:limit]) for text in documents.texts)
    any_left = False
    for text in corpus:
        if not any(_position(text[:limit]) in positions for limit, positions in excluded.items()):
            any_left = True
            yield text
    if not any_left:
        raise TokextError(
            "only_scored_text",
            f"every document of {corpus.label} is also text that the model is scored on",
            "Give other text to learn from, or score fewer documents of it with `samples`.",
        )


def sample_training_text(documents: Iterable[str], eval_texts: Iterable[str], max_chars: int) -> list[str]:
    """Distinct documents of about `max_chars` in all, none of them evaluation text, chosen whatever their order."""
    excluded = set(map(_position, eval_texts))
    kept: dict[float, str] = {}
    lowest_first: list[float] = []
    chars = 0
    for text in documents:
        if (position := _position(text)) in excluded:
            continue
        if position not in kept:
            heapq.heappush(lowest_first, position)
        # Of copies that differ in whitespace, the same one must win in any order.
        previous = kept.get(position)
        kept[position] = text if previous is None else min(previous, text)
        chars += len(kept[position]) - len(previous or "")
        while chars - len(kept[lowest_first[0]]) >= max_chars:
            chars -= len(kept.pop(heapq.heappop(lowest_first)))
    return [text for _, text in sorted(kept.items())]
