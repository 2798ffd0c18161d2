"""Reducing a corpus to word counts, which is all that BPE training needs of it."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

from tokext.artifacts import PartCounts, WordCounts
from tokext.compute.memory import require_memory
from tokext.corpus.chunks import ChunkTable, batches
from tokext.errors import TokextError
from tokext.languages.normalizers import CUT

logger = logging.getLogger(__name__)

MAX_WORD_CHARS = 1000
"""Longer stretches without a space are cut to this length for training."""
_BYTES_PER_WORD = 200


def count_raw(
    documents: Iterable[str],
    normalize: Callable[[str], str],
    max_distinct: int,
    check_every: int,
    parts: Iterable[PartCounts] = (),
) -> tuple[Counter[str], dict[str, Any]]:
    """The word counts of `parts` and `documents` together, with statistics, in a form that can be merged again."""
    counter: Counter[str] = Counter()
    stats: dict[str, Any] = {"training_docs": 0, "words_dropped_by_cap": 0}

    def cap() -> None:
        nonlocal counter
        if len(counter) > max_distinct:
            # Dropping half at a time keeps the sorting rare.
            kept = Counter(dict(counter.most_common(max_distinct // 2)))
            stats["words_dropped_by_cap"] += counter.total() - kept.total()
            counter = kept

    def flush() -> None:
        # No normalizer looks across a space, so each distinct chunk needs it only once.
        counts = table.drain()
        changed = [(chunk, word) for chunk in counts if (word := normalize(chunk)) != chunk]
        moved = [(word, counts.pop(chunk)) for chunk, word in changed]
        counter.update(counts)
        for word, count in moved:
            counter[word] += count
        cap()

    for part in parts:
        require_memory(_BYTES_PER_WORD * len(part.counts), "merging word counts")
        counter.update(part.counts)
        stats.update({key: stats[key] + part.stats[key] for key in stats})
        cap()
    table = ChunkTable()
    for batch in batches(tqdm(documents, desc="Counting words", unit=" docs", disable=None), check_every):
        table.add(batch)
        stats["training_docs"] += len(batch)
        require_memory(_BYTES_PER_WORD * len(table) + 8 * table.chars, "counting words")
        if len(table) > max_distinct // 2:
            flush()
    flush()
    return counter, stats


def count_words(
    documents: Iterable[str],
    normalize: Callable[[str], str],
    max_distinct: int,
    check_every: int,
    parts: Iterable[PartCounts] = (),
) -> WordCounts:
    """The count of each normalized word in `parts` and `documents`, sorted by word, with overlong words cut."""
    counter, stats = count_raw(documents, normalize, max_distinct, check_every, parts)
    if stats["words_dropped_by_cap"]:
        logger.warning(
            "The corpus has over %s distinct words (`max_distinct_words`); %s occurrences of the rarest were dropped.",
            f"{max_distinct:,}",
            f"{stats['words_dropped_by_cap']:,}",
        )
    stats["words"] = sum(len(word.split()) * count for word, count in counter.items())
    if not stats["words"]:
        raise TokextError("empty_corpus", "no text is left to train on", "Give a corpus with more documents.")
    stats["long_words_cut"] = _cut_long_words(counter)
    counter.pop("", None)
    stats["distinct_words"] = len(counter)
    # Ties between merges follow this order, so it mustn't depend on the order of the documents.
    return WordCounts({word: counter[word] for word in sorted(counter)}, stats)


def _cut_long_words(counter: Counter[str]) -> int:
    long_words = {word: count for word, count in counter.items() if len(word) > MAX_WORD_CHARS}
    require_memory(sum(map(sys.getsizeof, long_words)), "cutting long words")
    for word, count in long_words.items():
        del counter[word]
        for start in range(0, len(word), MAX_WORD_CHARS):
            # Unmarked, a later piece would pass for the start of a document, where some bases put a space.
            counter[(CUT if start else "") + word[start : start + MAX_WORD_CHARS]] += count
    return sum(long_words.values())
