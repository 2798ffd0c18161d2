"""Reducing a corpus to word counts, which is all that BPE training needs of it."""

import logging
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

from tokext.artifacts import PartCounts, WordCounts
from tokext.errors import TokextError
from tokext.memory import require_memory

logger = logging.getLogger(__name__)

MAX_WORD_CHARS = 1000
"""Longer stretches without a space are cut to this length for training."""

_BEFORE_LONE_SPACE = re.compile(r"(?= \S)(?<=\S)")


def count_chunks(counter: Counter[str], text: str) -> None:
    """Count the stretches of `text`, cut before each single space that stands between two other characters."""
    counter.update(_BEFORE_LONE_SPACE.split(text))


def count_raw(
    documents: Iterable[str],
    normalize: Callable[[str], str],
    max_distinct: int,
    check_every: int,
    parts: Iterable[PartCounts] = (),
) -> tuple[Counter[str], dict[str, Any]]:
    """Counts that can still be added to: those of `parts`, and of `documents`."""
    counter: Counter[str] = Counter()
    stats: dict[str, Any] = {"training_docs": 0, "words_dropped_by_cap": 0}

    def capped() -> Counter[str]:
        # Dropping half at a time keeps the sorting rare.
        kept = Counter(dict(counter.most_common(max_distinct // 2)))
        stats["words_dropped_by_cap"] += counter.total() - kept.total()
        return kept

    for part in parts:
        require_memory(2 * sys.getsizeof(part.counts), "merging word counts")
        counter.update(part.counts)
        stats.update({key: stats[key] + part.stats[key] for key in stats})
        if len(counter) > max_distinct:
            counter = capped()
    for document in tqdm(documents, desc="Counting words", unit=" docs", disable=None):
        count_chunks(counter, normalize(document))
        stats["training_docs"] += 1
        if len(counter) > max_distinct:
            counter = capped()
        if stats["training_docs"] % check_every == 0:
            require_memory(2 * sys.getsizeof(counter), "counting words")  # a dict doubles when it grows
    return counter, stats


def count_words(
    documents: Iterable[str],
    normalize: Callable[[str], str],
    max_distinct: int,
    check_every: int,
    parts: Iterable[PartCounts] = (),
) -> WordCounts:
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
    for word, count in long_words.items():
        del counter[word]
        for start in range(0, len(word), MAX_WORD_CHARS):
            counter[word[start : start + MAX_WORD_CHARS]] += count
    return sum(long_words.values())
