"""A seeded sample of short passages, cut by bytes so that no tokenizer has a say in it."""

import heapq
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest


def sample_passages(documents: Iterable[str], count: int, max_bytes: int, seed: int) -> list[str]:
    """`count` passages in a random order, or all if there are fewer. A larger sample starts with the smaller."""
    generator = random.Random(seed)
    passages = (passage for text in documents for passage in cut_passages(text, max_bytes))
    return [passage for _, passage in heapq.nsmallest(count, ((generator.random(), each) for each in passages))]


def spread_passages(documents: Sequence[str], count: int, max_bytes: int) -> list[str]:
    """Up to `count` passages: the first of each document, then the second of each, and so on."""
    turns = zip_longest(*(cut_passages(document, max_bytes) for document in documents[:count]))
    return list(islice(filter(None, chain.from_iterable(turns)), count))


def cut_passages(text: str, max_bytes: int) -> Iterator[str]:
    """`text` in passages of at most `max_bytes` (4 or more), cut at whitespace where a second half has any."""
    start = 0
    while start < len(text):
        passage = text[start : start + max_bytes].encode()[:max_bytes].decode(errors="ignore")
        gap = max(passage.rfind(" "), passage.rfind("\n"))
        if start + len(passage) < len(text) and gap > len(passage) // 2:
            passage = passage[:gap]
        start += len(passage)
        if passage.strip():
            yield passage.strip()
