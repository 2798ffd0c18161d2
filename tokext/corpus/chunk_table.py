"""Counting and numbering a text's chunks in compiled code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokext.compute.compiled import compiled
from tokext.corpus.chunks import IS_SPACE, Chunks, Ints, Points, bounds_of, code_points

WORKER_CHARS = 2**22
"""A worker hands its table over at this size, so that its memory is flat however large its file is."""

# An entry holds its chunk's first characters, three to a number, so that most words are compared without a loop.
_START, _HASH, _COUNT, _HEAD = range(4)
_HEAD_CHARS = 9
_BLOCK = 256
_MIX = 0x2545F4914F6CDD1D


class ChunkTable:
    """A counter of chunks: a hash table with open addressing, whose keys lie end to end in one array.

    A chunk's index is its place in the order of arrival.
    """

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._size = 0
        self._points = np.empty(0, np.uint32)
        self._entries = np.zeros((1, _HEAD + 3), np.int64)  # one row more than chunks, for where the last one ends
        self._slots = np.zeros(1, np.int32)

    def __len__(self) -> int:
        return self._size

    @property
    def chars(self) -> int:
        """The total length of the distinct chunks."""
        return int(self._entries[self._size, _START])

    @property
    def starts(self) -> Ints:
        """Where each chunk begins, with all of them end to end."""
        return self._entries[: self._size, _START]

    def add(self, texts: list[str]) -> tuple[Ints, Ints]:
        """Count the chunks of `texts`. Returns the index of each in turn, and the bounds of each text among those."""
        chunks, text_bounds = cut(texts)
        return self.merge(chunks), text_bounds

    def merge(self, chunks: Chunks) -> Ints:
        """Add counted chunks, and return the index of each."""
        most = self._size + len(chunks.counts)
        self._points = with_room(self._points, self.chars + len(chunks.points))
        self._entries = with_room(self._entries, most + 1)
        if len(self._slots) < 2 * most:
            self._slots = np.zeros(1 << (2 * most).bit_length(), np.int32)
            _rehash(self._slots, self._entries, self._size)
        return self._look_up(chunks, adds=True)

    def find(self, points: Points, bounds: Ints) -> Ints:
        """The index of each text between `bounds`, or -1 for one that the table lacks."""
        return self._look_up(Chunks(points, bounds, np.zeros(len(bounds) - 1, np.int64)), adds=False)

    def _look_up(self, chunks: Chunks, adds: bool) -> Ints:
        text = chunks.points.view()
        text.flags.writeable = False  # Numba would compile once more for a writable array
        indices, self._size = _insert(text, *chunks[1:], self._slots, self._entries, self._points, self._size, adds)
        return np.asarray(indices)

    def chunks(self, first: int = 0) -> Chunks:
        """The chunks from the index `first` on, with their counts so far."""
        bounds = self._entries[first : self._size + 1, _START]
        counts = self._entries[first : self._size, _COUNT].copy()
        return Chunks(self._points[bounds[0] : bounds[-1]], bounds - bounds[0], counts)

    def drain(self) -> Chunks:
        """The counts so far. The table is empty afterwards."""
        chunks = self.chunks()
        self._clear()
        return chunks


def cut(texts: list[str]) -> tuple[Chunks, Ints]:
    """The chunks of `texts` in turn, repeats included, and the bounds of each text among those."""
    points = code_points(texts)
    bounds, text_bounds = _cut(points, bounds_of(texts), IS_SPACE)
    return Chunks(points, bounds, np.ones(len(bounds) - 1, np.int64)), text_bounds


def load_compiled_code() -> None:
    """Load the table's machine code now, so that processes forked later needn't each do so."""
    ChunkTable().add(["a"])


def with_room(array: NDArray[Any], length: int) -> NDArray[Any]:
    """`array`, or a longer copy if it has fewer than `length` rows."""
    if len(array) >= length:
        return array
    grown = np.empty((2 * length, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


@compiled
def _rehash(slots: Ints, entries: Ints, size: int) -> None:
    for entry in range(size):
        slot = entries[entry, _HASH] & (len(slots) - 1)
        while slots[slot]:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = entry + 1


@compiled
def _cut(text: Points, text_bounds: Ints, is_space: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """The bounds of the chunks in `text`, and those of each document among the chunks."""
    bounds, firsts = np.empty(len(text) + 2, np.int64), np.zeros(len(text_bounds), np.int64)
    bounds[0], size, last = 0, 1, len(is_space) - 1
    for document in range(1, len(text_bounds)):
        start, end = text_bounds[document - 1], text_bounds[document]
        # First all the spaces, without a branch: the processor can't predict where words end.
        spaces = size
        for at in range(start + 1, end - 1):
            bounds[spaces] = at
            spaces += text[at] == 32
        for index in range(size, spaces):
            at = bounds[index]
            if not (is_space[min(text[at - 1], last)] or is_space[min(text[at + 1], last)]):
                bounds[size] = at
                size += 1
        if end > start:
            bounds[size] = end
            size += 1
        firsts[document] = size - 1
    return bounds[:size], firsts


@compiled
def _packed(text: Points, at: int, end: int) -> int:
    """The three characters from `at` as one number, with zeros in place of those from `end` on."""
    packed = 0
    for offset in range(3):
        packed = packed << 21 | (int(text[np.uint64(min(at + offset, end - 1))]) + 1) * (at + offset < end)
    return packed


@compiled
def _insert(
    text: Points, bounds: Ints, counts: Ints, slots: Ints, entries: Ints, points: Points, size: int, adds: bool
) -> tuple[Ints, int]:
    found, keys = np.empty(len(counts), np.int64), np.empty((_BLOCK, 5), np.int64)
    for first in range(0, len(counts), _BLOCK):
        block = min(_BLOCK, len(counts) - first)
        for index in range(block):
            start, end = bounds[first + index], bounds[first + index + 1]
            code = 0
            for part in range(3):
                keys[index, part] = head = _packed(text, start + 3 * part, end) if end > start else 0
                code = (code ^ code >> 32 ^ head) * _MIX  # it wraps around
            for at in range(start + _HEAD_CHARS, end, 3):
                code = (code ^ code >> 32 ^ _packed(text, at, end)) * _MIX
            keys[index, 3] = code ^ code >> 32
        # With no branch to wait for, these reads fetch the block's entries from memory side by side.
        for index in range(block):
            keys[index, 4] = slots[keys[index, 3] & (len(slots) - 1)]
        for index in range(block):
            keys[index, 4] = entries[max(keys[index, 4] - 1, 0), _HASH] + entries[keys[index, 4], _START]
        for index in range(block):
            chunk, code = first + index, keys[index, 3]
            start, length, slot = bounds[chunk], bounds[chunk + 1] - bounds[chunk], code & (len(slots) - 1)
            while slots[slot]:
                entry = slots[slot] - 1
                at = entries[entry, _START]
                differs = entries[entry, _HASH] ^ code | entries[entry + 1, _START] - at ^ length
                for part in range(3):
                    differs |= entries[entry, _HEAD + part] ^ keys[index, part]
                if not differs:
                    for offset in range(_HEAD_CHARS, length):
                        differs |= points[np.uint64(at + offset)] ^ text[np.uint64(start + offset)]
                    if not differs:
                        break
                slot = (slot + 1) & (len(slots) - 1)
            entry = slots[slot] - 1
            if entry < 0 and adds:
                entry, size, at = size, size + 1, entries[size, _START]
                for offset in range(length):
                    points[at + offset] = text[start + offset]
                for part in range(3):
                    entries[entry, _HEAD + part] = keys[index, part]
                slots[slot] = size
                entries[entry, _HASH], entries[entry, _COUNT], entries[size, _START] = code, 0, at + length
            if adds:
                entries[entry, _COUNT] += counts[chunk]
            found[chunk] = entry
    return found, size
