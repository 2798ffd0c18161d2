"""Continuing BPE training from where the base left off."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tokext.artifacts import WordCounts
from tokext.languages import Language
from tokext.stages.extend.pair_table import PairTable
from tokext.stages.extend.segment import Segmentation, segment
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace

TokenFilter = Callable[[bytes], bool]
ScoredToken = tuple[int, str]
"""How many tokens of the corpus a candidate saves, and its spelling."""


@dataclass(frozen=True)
class Training:
    """A lazy BPE training run, and how many pre-tokens its corpus has."""

    candidates: Iterator[str]
    """Novel tokens in the vocabulary's spelling, best first. Training goes only as far as the caller reads."""
    pre_tokens: int
    counts: dict[str, int]
    """How many tokens of the corpus each candidate saves, for those that have been read."""


def train(base: Bpe, words: WordCounts, allowed: TokenFilter | None, min_frequency: int) -> Training:
    """Continue BPE training on `words` from `base`'s merges, learning only tokens whose bytes are `allowed`."""
    characters = [c for c in _unknown_characters(base, words) if allowed is None or allowed(c.encode())]
    alphabet = base.with_tokens(characters) if characters else base
    segmentation = segment(alphabet, words.counts)
    # A character saves at least as much as any pair that holds it, so it always comes before those pairs.
    scored = heapq.merge(
        _score_characters(characters, len(base), segmentation, min_frequency),
        learn_merges(alphabet, segmentation, allowed, min_frequency),
        key=lambda candidate: -candidate[0],
    )
    counts: dict[str, int] = {}

    def candidates() -> Iterator[str]:
        for count, token in scored:
            counts[token] = count
            yield token

    return Training(candidates(), segmentation.pre_tokens, counts)


def learn_phrases(
    bpe: Bpe, texts: Mapping[str, int], language: Language, max_words: int, allowed: TokenFilter, min_frequency: int
) -> Iterator[str]:
    """Multiword tokens, best first, from continuing BPE on counted running text with only merges across spaces."""

    def is_phrase(token: bytes) -> bool:
        # Without the test of language, pairs of plain Latin words would be learned, and English would change ids.
        is_whole = 2 <= len(token.split()) <= max_words and not token.endswith(b" ")
        return is_whole and language.owns(token) and allowed(token)

    if not texts:
        return iter(())
    segmentation = segment(bpe, texts, phrases=True)
    return (token for _, token in learn_merges(bpe, segmentation, is_phrase, min_frequency))


def _unknown_characters(base: Bpe, words: WordCounts) -> list[str]:
    if not isinstance(base.family, Metaspace):
        return []
    return sorted(c for c in set(chain.from_iterable(words.counts)) if c not in base.ids and not c.isascii())


def _score_characters(
    characters: list[str], first_id: int, words: Segmentation, min_frequency: int
) -> list[ScoredToken]:
    counts = np.zeros(len(characters), np.int64)
    unknown = words.ids >= first_id
    np.add.at(counts, words.ids[unknown] - first_id, words.weights[unknown])
    scored = [
        (count * (len(character.encode()) - 1), character)
        for character, count in zip(characters, counts.tolist(), strict=True)
        if count >= max(min_frequency, 1)
    ]
    return sorted(scored, key=lambda candidate: -candidate[0])


def learn_merges(
    bpe: Bpe, words: Segmentation, allowed: TokenFilter | None, min_frequency: int
) -> Iterator[ScoredToken]:
    """Merge the most frequent adjacent pair over and over, and yield each new token with its count."""
    table = PairTable(words, len(bpe))
    symbols = list(bpe.tokens)
    for pair, left, right, count in iter(table.pop, None):
        if count < min_frequency:
            return
        token = symbols[left] + symbols[right]
        # A known spelling belongs to a special token, or to one that the base never learned to predict here.
        if token in bpe.ids or (allowed and not allowed(bpe.family.token_bytes(token))):
            continue
        table.merge(pair, len(symbols))
        symbols.append(token)
        yield count, token
