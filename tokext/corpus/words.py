"""Reducing a corpus to word counts, which is all that BPE training needs of it."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tokext.artifacts import PartCounts, WordCounts
from tokext.compute.memory import paused_gc, require_memory
from tokext.corpus.chunk_table import WORKER_CHARS, ChunkTable
from tokext.corpus.chunks import Chunks, batches
from tokext.errors import TokextError
from tokext.languages.normalizers import CUT

logger = logging.getLogger(__name__)

MAX_WORD_CHARS = 1000
"""Longer stretches without a space are cut to this length for training."""
_BYTES_PER_WORD = 200


class Counted(NamedTuple):
    """The chunks of some documents."""

    chunks: Chunks
    docs: int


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

    @paused_gc()
    def normalized(self) -> dict[str, int]:
        """The count of each normalized word, in a form that can be added again. The counter is empty afterwards."""
        # No normalizer looks across a space, so each distinct chunk needs it only once.
        counts, normalize = self._table.drain().sorted().as_dict(), self._normalize
        changed = [(chunk, word) for chunk in counts if (word := normalize(chunk)) != chunk]
        for word, count in [(word, counts.pop(chunk)) for chunk, word in changed]:
            counts[word] = counts.get(word, 0) + count
        return counts

    @paused_gc()
    def words(self) -> WordCounts:
        """The count of each normalized word, sorted by word, with overlong words cut."""
        counts, stats = self.normalized(), dict(self.stats)
        if stats["words_dropped_by_cap"]:
            logger.warning(
                "The corpus has over %s distinct words (`max_distinct_words`); %s occurrences of the rarest were "
                "dropped.",
                f"{self._max_distinct:,}",
                f"{stats['words_dropped_by_cap']:,}",
            )
        stats["words"] = sum(len(word.split()) * count for word, count in counts.items())
        if not stats["words"]:
            raise TokextError("empty_corpus", "no text is left to train on", "Give a corpus with more documents.")
        stats["long_words_cut"] = _cut_long_words(counts)
        counts.pop("", None)
        stats["distinct_words"] = len(counts)
        # Ties between merges follow this order, so it mustn't depend on the order of the documents.
        return WordCounts(dict(sorted(counts.items())), stats)


def _cut_long_words(counter: dict[str, int]) -> int:
    long_words = {word: count for word, count in counter.items() if len(word) > MAX_WORD_CHARS}
    require_memory(sum(map(sys.getsizeof, long_words)), "cutting long words")
    for word, count in long_words.items():
        del counter[word]
        for start in range(0, len(word), MAX_WORD_CHARS):
            # Unmarked, a later piece would pass for the start of a document, where some bases put a space.
            piece = (CUT if start else "") + word[start : start + MAX_WORD_CHARS]
            counter[piece] = counter.get(piece, 0) + count
    return sum(long_words.values())
