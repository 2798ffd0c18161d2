"""A text's chunks, as arrays and as batches to encode.

"to be or to be" has the chunks "to", " be", " or", " to", " be": the cuts fall before each single space that stands
between two non-whitespace characters. Running text repeats few chunks, so only those become Python strings.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tokext.compute.compiled import compiled

Points = NDArray[np.uint32]
Ints = NDArray[np.int64]
Batch = tuple[list[str], list[int]]

_BATCH_CHARS = 1_000_000
# A batch to encode is one worker's task, and even a small corpus should make several.
_TASK_CHARS = 100_000
_JOINED_CHARS = 2_000
IS_SPACE = np.array([chr(point).isspace() for point in range(0x3002)])
"""Whether each code point is whitespace. The last entry stands for all later ones, of which none is."""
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
    return Chunks.of(counts).joined()


class Chunks(NamedTuple):
    """Distinct chunks end to end, with their counts. As arrays they pass between processes at little cost."""

    points: Points
    bounds: Ints
    counts: Ints

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> Self:
        """The same counts as arrays."""
        return cls(code_points(counts), bounds_of(counts), np.fromiter(counts.values(), np.int64, len(counts)))

    @classmethod
    def once(cls, texts: Collection[str]) -> Self:
        """Each of the texts as a chunk that occurs once."""
        return cls(code_points(texts), bounds_of(texts), np.ones(len(texts), np.int64))

    def texts(self) -> list[str]:
        """Each chunk as a string."""
        text = text_of(self.points)
        return [text[start:end] for start, end in pairwise(self.bounds.tolist())]

    def as_dict(self) -> dict[str, int]:
        """Each chunk's count."""
        return dict(zip(self.texts(), self.counts.tolist(), strict=True))

    def taken(self, order: Ints) -> "Chunks":
        """The chunks at the positions in `order`."""
        points, bounds = _gather(self.points, self.bounds, order)
        return Chunks(points[: bounds[-1]], bounds, self.counts[order])

    def sorted(self) -> "Chunks":
        """The chunks in the order of their strings."""
        return self.taken(_sorted_order(self.points, self.bounds))

    def word_total(self) -> int:
        """The sum of `len(chunk.split())`, with each chunk as often as it counts."""
        return int(_word_total(*self, IS_SPACE))

    def joined(self) -> Iterator[Batch]:
        """`weighted_batches(self.as_dict(), join=True)`, without a string for each chunk."""
        return _batched(_joined(*self))


def _batched(weighted: Iterable[tuple[str, int]]) -> Iterator[Batch]:
    texts, weights, chars = [], [], 0
    for text, count in weighted:
        texts.append(text)
        weights.append(count)
        chars += len(text)
        if chars >= _TASK_CHARS:
            yield texts, weights
            texts, weights, chars = [], [], 0
    if texts:
        yield texts, weights


def _joined(points: Points, bounds: Ints, counts: Ints) -> Iterator[tuple[str, int]]:
    """Equally frequent chunks side by side, where the seam is a cut. One long call is far cheaper than many."""
    starts, ends = bounds[:-1], bounds[1:]
    inner = points[np.stack([np.minimum(starts + 1, ends - 1), ends - 1])]
    joinable = (points[starts] == ord(" ")) & ~np.isin(inner, np.flatnonzero(IS_SPACE)).any(axis=0)
    for chunk in np.flatnonzero(~joinable).tolist():
        yield text_of(points[starts[chunk] : ends[chunk]]), int(counts[chunk])
    order = np.flatnonzero(joinable)
    order = order[np.argsort(counts[order], kind="stable")]
    gathered, edges = _gather(points, bounds, order)
    values, firsts, sizes = np.unique(counts[order], return_index=True, return_counts=True)
    for group in np.argsort(order[firsts]).tolist():
        first, size = int(firsts[group]), int(sizes[group])
        step = max(1, _JOINED_CHARS * size // int(edges[first + size] - edges[first]))
        for start in range(first, first + size, step):
            yield text_of(gathered[edges[start] : edges[min(start + step, first + size)]]), int(values[group])


def code_points(texts: Iterable[str]) -> Points:
    return np.frombuffer("".join(texts).encode(*_UTF32), np.uint32)


def bounds_of(texts: Collection[Sized]) -> Ints:
    bounds = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)), out=bounds[1:])
    return bounds


def text_of(points: Points) -> str:
    return points.tobytes().decode(*_UTF32)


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
def _word_total(points: Points, bounds: Ints, counts: Ints, is_space: NDArray[np.bool_]) -> int:
    total = 0
    for chunk in range(len(counts)):
        after_space = True
        for point in points[bounds[chunk] : bounds[chunk + 1]]:
            space = is_space[min(point, len(is_space) - 1)]
            total += counts[chunk] * (after_space and not space)
            after_space = space
    return total


@compiled
def _sorted_order(points: Points, bounds: Ints) -> Ints:
    """A radix sort, three code points at a time, which reads each chunk only as far as it differs from the others."""
    order = np.arange(len(bounds) - 1)
    runs = [(0, len(order), 0)]
    while runs:
        first, last, depth = runs.pop()
        run = order[first:last]
        keys = np.zeros(len(run), np.int64)
        for index, chunk in enumerate(run):
            for at in range(bounds[chunk] + depth, bounds[chunk] + depth + 3):
                keys[index] = keys[index] << 21 | (points[at] + 1 if at < bounds[chunk + 1] else 0)
        by_key = np.argsort(keys)
        start = 0
        for index, chunk in enumerate(run[by_key]):
            run[index] = chunk
            if index + 1 == len(run) or keys[by_key[index + 1]] != keys[by_key[start]]:
                if index > start:
                    runs.append((first + start, first + index + 1, depth + 3))
                start = index + 1
    return order
