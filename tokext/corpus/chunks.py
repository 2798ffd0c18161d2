"""Counting a text's chunks in compiled code.

"to be or to be" has the chunks "to", " be", " or", " to", " be": the cuts fall before each single space that stands
between two non-whitespace characters. Running text repeats few chunks, so only those become Python strings.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokext.compute.compiled import compiled

Points = NDArray[np.uint32]
Ints = NDArray[np.int64]
Batch = tuple[list[str], list[int]]

_BATCH_CHARS = 1_000_000
_JOINED_CHARS = 2_000
_IS_SPACE = np.array([chr(point).isspace() for point in range(0x3001)])  # none lies above U+3000
_START, _HASH, _COUNT = range(3)
_UTF32 = ("utf-32-le", "surrogatepass")


def batches(texts: Iterable[str], max_docs: int) -> Iterator[list[str]]:
    """`texts` in lists that end at `max_docs` texts or about a million characters."""
    batch, chars = [], 0
    for text in texts:
        batch.append(text)
        chars += len(text)
        if len(batch) == max_docs or chars >= _BATCH_CHARS:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


def weighted_batches(counts: Mapping[str, int], join: bool) -> Iterator[Batch]:
    """Texts to encode, and how often each counts. `join` is for tokenizers that can't see across a cut."""
    if not join:
        return _batched(counts.items())
    bounds = np.cumsum([0, *map(len, counts)], dtype=np.int64)
    return _batched(_joined(_code_points(counts), bounds, np.fromiter(counts.values(), np.int64)))


def _batched(weighted: Iterable[tuple[str, int]]) -> Iterator[Batch]:
    texts, weights, chars = [], [], 0
    for text, count in weighted:
        texts.append(text)
        weights.append(count)
        chars += len(text)
        if chars >= _BATCH_CHARS:
            yield texts, weights
            texts, weights, chars = [], [], 0
    if texts:
        yield texts, weights


def _joined(points: Points, bounds: Ints, counts: Ints) -> Iterator[tuple[str, int]]:
    """Equally frequent chunks side by side, where the seam is a cut. One long call is far cheaper than many."""
    starts, ends = bounds[:-1], bounds[1:]
    inner = points[np.stack([np.minimum(starts + 1, ends - 1), ends - 1])]
    joinable = (points[starts] == ord(" ")) & ~np.isin(inner, np.flatnonzero(_IS_SPACE)).any(axis=0)
    for chunk in np.flatnonzero(~joinable).tolist():
        yield _text(points[starts[chunk] : ends[chunk]]), int(counts[chunk])
    order = np.flatnonzero(joinable)
    order = order[np.argsort(counts[order], kind="stable")]
    gathered, edges = _gather(points, bounds, order)
    values, firsts, sizes = np.unique(counts[order], return_index=True, return_counts=True)
    for group in np.argsort(order[firsts]).tolist():
        first, size = int(firsts[group]), int(sizes[group])
        step = max(1, _JOINED_CHARS * size // int(edges[first + size] - edges[first]))
        for start in range(first, first + size, step):
            yield _text(gathered[edges[start] : edges[min(start + step, first + size)]]), int(values[group])


def _code_points(texts: Iterable[str]) -> Points:
    return np.frombuffer("".join(texts).encode(*_UTF32), np.uint32)


def _text(points: Points) -> str:
    return points.tobytes().decode(*_UTF32)


class ChunkTable:
    """A counter of chunks: a hash table with open addressing, whose keys lie end to end in one array."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self._size = 0
        self._points = np.empty(0, np.uint32)
        self._entries = np.zeros((1, 3), np.int64)  # one row more than chunks, for where the last one ends
        self._slots = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return self._size

    @property
    def chars(self) -> int:
        """The total length of the distinct chunks."""
        return int(self._entries[self._size, _START])

    def add(self, texts: list[str]) -> None:
        """Count the chunks of `texts`."""
        points = _code_points(texts)
        most = self._size + int(np.count_nonzero(points == ord(" "))) + len(texts)
        self._points = _with_room(self._points, self.chars + len(points))
        self._entries = _with_room(self._entries, most + 1)
        if len(self._slots) < 2 * most:
            self._slots = np.zeros(1 << (2 * most).bit_length(), np.int64)
            _rehash(self._slots, self._entries, self._size)
        ends = np.cumsum([len(text) for text in texts], dtype=np.int64)
        self._size = _count(points, ends, _IS_SPACE, self._slots, self._entries, self._points, self._size)

    def drain(self) -> dict[str, int]:
        """The counts so far. The table is empty afterwards."""
        text = _text(self._points[: self.chars])
        chunks = [text[start:end] for start, end in pairwise(self._entries[: self._size + 1, _START].tolist())]
        counts = dict(zip(chunks, self._entries[: self._size, _COUNT].tolist(), strict=True))
        self._clear()
        return counts

    def drain_joined(self) -> Iterator[Batch]:
        """`weighted_batches(self.drain(), join=True)`, without a string for each chunk."""
        entries, points = self._entries[: self._size + 1], self._points
        self._clear()
        return _batched(_joined(points, entries[:, _START].copy(), entries[:-1, _COUNT]))


def _with_room(array: NDArray[Any], length: int) -> NDArray[Any]:
    if len(array) >= length:
        return array
    grown = np.empty((2 * length, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


@compiled
def _gather(points: Points, bounds: Ints, order: Ints) -> tuple[Points, Ints]:
    """The chunks in `order`, end to end, and their bounds."""
    gathered, edges = np.empty(bounds[-1], np.uint32), np.zeros(len(order) + 1, np.int64)
    for index, chunk in enumerate(order):
        length = bounds[chunk + 1] - bounds[chunk]
        for offset in range(length):
            gathered[edges[index] + offset] = points[bounds[chunk] + offset]
        edges[index + 1] = edges[index] + length
    return gathered, edges


@compiled
def _rehash(slots: Ints, entries: Ints, size: int) -> None:
    for entry in range(size):
        slot = entries[entry, _HASH] & (len(slots) - 1)
        while slots[slot]:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = entry + 1


@compiled
def _count(
    text: Points, ends: Ints, is_space: NDArray[np.bool_], slots: Ints, entries: Ints, points: Points, size: int
) -> int:
    start = 0
    for document_end in ends:
        while start < document_end:
            end, code = start, 0
            while True:
                code = (code ^ int(text[end])) * 0x100000001B3  # FNV-1a; it wraps around
                end += 1
                if end == document_end:
                    break
                if text[end] == 32 and end + 1 < document_end:
                    before, after = text[end - 1], text[end + 1]
                    if not (before < len(is_space) and is_space[before]) and not (
                        after < len(is_space) and is_space[after]
                    ):
                        break
            code ^= code >> 29
            slot = code & (len(slots) - 1)
            while slots[slot]:
                entry = slots[slot] - 1
                at = entries[entry, _START]
                if entries[entry, _HASH] == code and entries[entry + 1, _START] - at == end - start:
                    same = 0
                    while same < end - start and points[at + same] == text[start + same]:
                        same += 1
                    if same == end - start:
                        break
                slot = (slot + 1) & (len(slots) - 1)
            entry = slots[slot] - 1
            if entry < 0:
                entry, size, at = size, size + 1, entries[size, _START]
                for offset in range(end - start):
                    points[at + offset] = text[start + offset]
                slots[slot] = size
                entries[entry, _HASH], entries[entry, _COUNT], entries[size, _START] = code, 0, at + end - start
            entries[entry, _COUNT] += 1
            start = end
    return size
