"""Byte-level BPE in compiled code: of a word's adjacent pairs, that of lowest rank merges first, leftmost first."""

import codecs
from collections.abc import Iterable
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray
from tokenizers.models import BPE

from tokext.compute.compiled import compiled
from tokext.corpus.chunks import Ints
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import ByteLevel

Ids = NDArray[np.int32]
MergeRules = NDArray[np.int32]
"""A row for each merge: the ids of its pair, its rank, and the id of its result."""

_LEFT, _RIGHT, _RANK, _MERGED = range(4)
_NO_RANK = np.iinfo(np.int32).max
# Each merge scans the word, which beyond this length is slower than the heap in `tokenizers`.
_MAX_WORD_BYTES = 512
_LETTERS = ByteLevel().spell(bytes(range(256)))


def merge_rules(bpe: Bpe) -> MergeRules | None:
    """The tokenizer's rules, or None unless it is byte-level."""
    if not isinstance(bpe.family, ByteLevel):
        return None
    id_of = bpe.ids.__getitem__
    merges = np.empty((len(bpe.merges), 4), np.int32)
    merges[:, [_LEFT, _RIGHT]] = np.fromiter(map(id_of, chain.from_iterable(bpe.merges)), np.int32).reshape(-1, 2)
    merges[:, _RANK] = np.arange(len(merges))
    merges[:, _MERGED] = np.fromiter(map(id_of, map("".join, bpe.merges)), np.int32)
    return merges


class MergeTable:
    """The merge rules of `model`, in a hash table with open addressing."""

    def __init__(self, rules: MergeRules, model: BPE) -> None:
        self._model, self._byte_ids = model, _ids_in(model, _LETTERS)
        self._slots = np.full((1 << (3 * len(rules) // 2).bit_length(), 4), _NO_RANK, np.int32)
        _insert(self._slots, rules)

    def encode(self, text: str, bounds: Ints) -> tuple[Ids, Ints]:
        """The ids of the words between `bounds` in `text`, and how many each word has.

        A word that is too long, or has a byte that the vocabulary lacks, gets no ids.
        """
        data = text.encode()
        values = np.frombuffer(data, np.uint8)
        byte_bounds = np.append(np.flatnonzero(values & 0xC0 != 0x80), len(data))[bounds]
        known = np.full(len(bounds) - 1, -1, np.int32)
        if self._model.ignore_merges:  # a word in the vocabulary is that token, whatever the merges would make of it
            spelled, _ = codecs.charmap_decode(data, "strict", _LETTERS)  # type: ignore[arg-type]
            known = _ids_in(self._model, [spelled[start:end] for start, end in pairwise(byte_bounds.tolist())])
        ids, lengths = np.empty(len(data), np.int32), np.zeros(len(known), np.int64)
        count = _encode(self._slots, self._byte_ids[values], byte_bounds, known, ids, lengths)
        return ids[:count], lengths


def _ids_in(model: BPE, tokens: Iterable[str]) -> Ids:
    """Each token's id, or -1 if the model lacks it."""
    return np.array([-1 if id_ is None else id_ for id_ in map(model.token_to_id, tokens)], np.int32)


@compiled
def _find(slots: Ids, left: int, right: int) -> int:
    """The slot of the pair's rule, or the empty one where it would be."""
    slot = ((left * 0x9E3779B1 + right) * 0x2545F4914F6CDD1D >> 32) & (len(slots) - 1)  # it wraps around
    while slots[slot, _RANK] != _NO_RANK and (slots[slot, _LEFT] != left or slots[slot, _RIGHT] != right):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@compiled
def _insert(slots: Ids, rules: Ids) -> None:
    for rule in rules:
        slot = _find(slots, rule[_LEFT], rule[_RIGHT])
        for column in range(4):
            slots[slot, column] = rule[column]


@compiled
def _encode(slots: Ids, byte_ids: Ids, bounds: Ints, known: Ids, ids: Ids, lengths: Ints) -> int:
    """Each word is merged in place at the end of `ids`, with the rank and result of each of its pairs beside it."""
    ranks, merged = np.empty(_MAX_WORD_BYTES, np.int32), np.empty(_MAX_WORD_BYTES, np.int32)
    count = 0
    for index in range(len(known)):
        start, size, word = bounds[index], bounds[index + 1] - bounds[index], ids[count:]
        if known[index] >= 0:
            word[0], size = known[index], 1
        elif size > _MAX_WORD_BYTES or byte_ids[start : start + size].min() < 0:
            size = 0
        else:
            for at in range(size):
                word[at] = byte_ids[start + at]
        first, last = 0, size - 1  # the pairs to look up
        while size > 1:
            for at in range(max(first, 0), min(last, size - 1)):
                slot = _find(slots, word[at], word[at + 1])
                ranks[at], merged[at] = slots[slot, _RANK], slots[slot, _MERGED]
            lowest = np.int64(_NO_RANK) << 32
            for at in range(size - 1):  # rank and place in one number, so that the search has no branch
                lowest = min(lowest, np.int64(ranks[at]) << 32 | at)
            if lowest >> 32 == _NO_RANK:
                break
            best = lowest & 0xFFFFFFFF
            word[best], size = merged[best], size - 1
            for at in range(np.uint64(best + 1), np.uint64(size)):
                after = at + np.uint64(1)
                word[at], ranks[at], merged[at] = word[after], ranks[after], merged[after]
            first, last = best - 1, best + 1
        lengths[index] = size
        count += size
    return count
