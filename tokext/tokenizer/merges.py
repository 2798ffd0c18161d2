"""Byte-level BPE in compiled code: of a word's adjacent pairs, that of lowest rank merges first, leftmost first."""

from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokext.compute.compiled import compiled
from tokext.corpus.chunk_table import ChunkTable
from tokext.corpus.chunks import Chunks, Ints, Points, code_points, text_of
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import ByteLevel

Ids = NDArray[np.int32]

_LEFT, _RIGHT, _RANK, _MERGED = range(4)
_NO_RANK = np.iinfo(np.int32).max
# Each merge scans the word, which beyond this length is slower than the heap in `tokenizers`.
_MAX_WORD_BYTES = 512
_LETTERS = ByteLevel().spell(bytes(range(256)))


class MergeModel(NamedTuple):
    """A byte-level BPE model as arrays, which pass between processes at little cost."""

    rules: Ids
    """A row for each merge: the ids of its pair, its rank, and the id of its result."""
    byte_ids: Ids
    """Each byte's id, or -1 if the vocabulary lacks it."""
    whole_words: Chunks | None
    """Under `ignore_merges`, the tokens by id: a word that is one of them is never merged."""
    added_ids: list[int]


def merge_model(bpe: Bpe) -> MergeModel | None:
    """The tokenizer's model, or None unless it is byte-level."""
    if not isinstance(bpe.family, ByteLevel):
        return None
    id_of = bpe.ids.__getitem__
    rules = np.empty((len(bpe.merges), 4), np.int32)
    rules[:, [_LEFT, _RIGHT]] = np.fromiter(map(id_of, chain.from_iterable(bpe.merges)), np.int32).reshape(-1, 2)
    rules[:, _RANK] = np.arange(len(rules))
    rules[:, _MERGED] = np.fromiter(map(id_of, map("".join, bpe.merges)), np.int32)
    byte_ids = np.array([bpe.ids.get(letter, -1) for letter in _LETTERS], np.int32)
    byte_ids[np.isin(byte_ids, list(bpe.added))] = -1
    whole_words = Chunks.once(bpe.tokens) if bpe.settings["model"]["ignore_merges"] else None
    return MergeModel(rules, byte_ids, whole_words, list(bpe.added))


class MergeTable:
    """The merge rules of `model`, in a hash table with open addressing."""

    def __init__(self, model: MergeModel) -> None:
        self._model, self._letters, self._whole_words = model, code_points(_LETTERS), ChunkTable()
        self._slots = np.full((1 << (3 * len(model.rules) // 2).bit_length(), 4), _NO_RANK, np.int32)
        _insert(self._slots, model.rules)
        if model.whole_words:
            # The id of each entry, and then -1 for a word that has none.
            entries = self._whole_words.merge(model.whole_words)
            self._word_ids = np.append(np.unique(entries, return_index=True)[1], -1).astype(np.int32)

    def encode(self, points: Points, bounds: Ints) -> tuple[Ids, Ints]:
        """The ids of the words between `bounds`, and how many each word has.

        A word gets none if it is too long, has a byte that the vocabulary lacks, or is spelled like an added token.
        """
        data = np.frombuffer(text_of(points).encode(), np.uint8)
        byte_bounds = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))[bounds]
        known, byte_ids = np.full(len(bounds) - 1, -1, np.int32), self._model.byte_ids.take(data)
        if self._model.whole_words:
            known = self._word_ids[self._whole_words.find(self._letters.take(data), byte_bounds)]
            is_added = np.isin(known, self._model.added_ids)
            known[is_added] = byte_ids[byte_bounds[:-1][is_added]] = -1
        ids, lengths = np.empty(len(data), np.int32), np.zeros(len(known), np.int64)
        count = _encode(self._slots, byte_ids, byte_bounds, known, ids, lengths)
        return ids[:count], lengths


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
            best = int(lowest & 0xFFFFFFFF)
            word[best], size = merged[best], size - 1
            for at in range(np.uint64(best + 1), np.uint64(size)):
                after = at + np.uint64(1)
                word[at], ranks[at], merged[at] = word[after], ranks[after], merged[after]
            first, last = best - 1, best + 1
        lengths[index] = size
        count += size
    return count
