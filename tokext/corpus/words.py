"""Reducing a corpus to word counts, which is all that BPE training needs of it."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tokext.artifacts import PartCounts, WordCounts
from tokext.compute.memory import require_memory
from tokext.compute.workers import parallel_map
from tokext.corpus.chunk_table import WORKER_CHARS, ChunkTable
from tokext.corpus.chunks import Chunks, batches
from tokext.corpus.private import without_private_strings
from tokext.errors import TokextError
from tokext.languages.normalizers import CUT

logger = logging.getLogger(__name__)

MAX_WORD_CHARS = 1000
"""Longer stretches without a space are cut to this length for training."""
_BYTES_PER_WORD = 200
_TASK_WORDS = 100_000


class Counted(NamedTuple):
    """The chunks of some documents."""

    chunks: Chunks
    docs: int


class PackedWords(NamedTuple):
    """`WordCounts` as arrays, which a worker can hand over at little cost."""

    chunks: Chunks
    stats: dict[str, Any]

    def unpacked(self) -> WordCounts:
        """The same counts, by word."""
        return WordCounts(self.chunks.as_dict(), self.stats)


def training_form(text: str, normalize: Callable[[str], str]) -> str:
    """`text` as tokens are learned from it: normalized, and without addresses and keys."""
    public = without_private_strings(text)
    normalized = normalize(public)
    # NFKC can turn full-width letters into an address.
    return public if normalized == public else without_private_strings(normalized)


def count_chunks(documents: Iterable[str], batch_size: int) -> Iterator[Counted]:
    """The documents' chunks, in tables of bounded size."""
    table, docs = ChunkTable(), 0
    for batch in batches(documents, batch_size):
        table.add(batch)
        docs += len(batch)
        if table.chars >= WORKER_CHARS:
            yield Counted(table.drain(), docs)
            docs = 0
    if docs:
        yield Counted(table.drain(), docs)


class WordCounter:
    """The sum of counted chunks, of which the rarest are dropped beyond `max_distinct`."""

    def __init__(self, normalize: Callable[[str], str], max_distinct: int) -> None:
        self._normalize, self._max_distinct = normalize, max_distinct
        self._table = ChunkTable()
        self.stats: dict[str, Any] = {"training_docs": 0, "words_dropped_by_cap": 0}

    def add(self, counted: Counted) -> None:
        """Add the chunks of some documents."""
        table = self._table
        table.merge(counted.chunks)
        self.stats["training_docs"] += counted.docs
        require_memory(_BYTES_PER_WORD * len(table) + 8 * table.chars, "counting words")
        if len(table) > self._max_distinct:
            chunks = table.drain()
            # Dropping half at a time keeps the sorting rare.
            kept = chunks.taken(np.argsort(-chunks.counts, kind="stable")[: self._max_distinct // 2])
            self.stats["words_dropped_by_cap"] += int(chunks.counts.sum() - kept.counts.sum())
            table.merge(kept)

    def add_part(self, part: PartCounts) -> None:
        """Add what another step has counted."""
        self.add(Counted(Chunks.of(part.counts), part.stats["training_docs"]))
        self.stats["words_dropped_by_cap"] += part.stats["words_dropped_by_cap"]

    def normalized(self) -> dict[str, int]:
        """The count of each normalized word, in a form that can be added again. The counter is empty afterwards."""
        self._apply_normalizer()
        chunks = self._table.drain()
        return chunks.taken(np.flatnonzero(chunks.counts)).sorted().as_dict()

    def words(self) -> PackedWords:
        """The count of each normalized word, sorted by word, with overlong words cut. The counter is emptied."""
        self._apply_normalizer()
        stats = dict(self.stats)
        if stats["words_dropped_by_cap"]:
            logger.warning(
                "The corpus has over %s distinct words (`max_distinct_words`); %s occurrences of the rarest were "
                "dropped.",
                f"{self._max_distinct:,}",
                f"{stats['words_dropped_by_cap']:,}",
            )
        stats["words"] = self._table.chunks().word_total()
        if not stats["words"]:
            raise TokextError("empty_corpus", "no text is left to train on", "Give a corpus with more documents.")
        stats["long_words_cut"] = self._cut_long_words()
        chunks = self._table.drain()
        chunks = chunks.taken(np.flatnonzero((chunks.counts > 0) & (np.diff(chunks.bounds) > 0)))
        stats["distinct_words"] = len(chunks.counts)
        # Ties between merges follow this order, so it mustn't depend on the order of the documents.
        return PackedWords(chunks.sorted(), stats)

    def _apply_normalizer(self) -> None:
        # `training_form` never looks across a space, so each distinct chunk needs it only once.
        chunks, normalize = self._table.chunks(), self._normalize

        def changes(first: int) -> Chunks:
            some = chunks.taken(np.arange(first, min(first + _TASK_WORDS, len(chunks.counts))))
            counted = zip(some.texts(), some.counts.tolist(), strict=True)
            forms = ((chunk, count, training_form(chunk, normalize)) for chunk, count in counted)
            return _moves((chunk, count, [form]) for chunk, count, form in forms if form != chunk)

        for moves in parallel_map(changes, range(0, len(chunks.counts), _TASK_WORDS)):
            self._table.merge(moves)

    def _cut_long_words(self) -> int:
        chunks = self._table.chunks()
        long_words = chunks.taken(np.flatnonzero(np.diff(chunks.bounds) > MAX_WORD_CHARS))
        require_memory(6 * long_words.points.nbytes, "cutting long words")
        self._table.merge(_moves((word, count, _pieces(word)) for word, count in long_words.as_dict().items()))
        return int(long_words.counts.sum())


def _moves(respelled: Iterable[tuple[str, int, list[str]]]) -> Chunks:
    """What to add to a table so that each word's count leaves it, and goes to each of its new spellings."""
    moves = Counter[str]()
    for word, count, spellings in respelled:
        moves[word] -= count
        for spelling in spellings:
            moves[spelling] += count
    return Chunks.of(moves)


def _pieces(word: str) -> list[str]:
    # Unmarked, a later piece would pass for the start of a document, where some bases put a space.
    return [(CUT if at else "") + word[at : at + MAX_WORD_CHARS] for at in range(0, len(word), MAX_WORD_CHARS)]
