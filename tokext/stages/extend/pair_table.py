"""Weighted counts of adjacent pairs, kept up to date as pairs are merged. The hot loop of BPE training.

Words are doubly linked lists in one array. Each pair lists the positions where it arose, so a merge costs as much as
its own occurrences. A pair arises only when the newer of its two symbols does, so those lists never grow afterwards,
and a pair is found without hashing.
"""

import numpy as np
from numpy.typing import NDArray

from tokext.compute.compiled import compiled
from tokext.compute.memory import require_memory
from tokext.stages.extend.segment import Segmentation

Ints = NDArray[np.signedinteger]

_NONE = -1
# Columns of the table of positions, of pairs, and of occurrences; and entries of `sizes`.
_BEFORE, _AFTER, _PAIR, _SYMBOL, _WEIGHT = range(5)
_LEFT, _RIGHT, _COUNT, _FIRST, _LAST = range(5)
_POSITION, _NEXT = range(2)
_PAIRS, _OCCURRENCES, _HEAP = range(3)
_BYTES_PER_POSITION = 200


class PairTable:
    """A priority queue of the adjacent pairs in `words`, by weighted count."""

    def __init__(self, words: Segmentation, symbol_count: int) -> None:
        in_a_pair = words.joinable | np.roll(words.joinable, 1)
        joinable = words.joinable[in_a_pair]
        size = len(joinable)
        require_memory(size * _BYTES_PER_POSITION, "training")
        symbols, weights = words.ids[in_a_pair], words.weights[in_a_pair]
        # Merging waits on memory, so the narrower type is much the faster.
        fits = max(3 * size + symbol_count, weights.max(initial=0)) <= np.iinfo(np.int32).max
        self._positions = np.empty((size, 5), np.int32 if fits else np.int64)
        keys = np.sort((symbols[:-1].astype(np.int64) * symbol_count + symbols[1:])[joinable[:-1]])
        keys = keys[np.diff(keys, prepend=_NONE) != 0]
        _link(self._positions, symbols, weights, joinable, keys, symbol_count)
        # Each merged occurrence removes a position and makes at most two occurrences. Untouched pages cost nothing.
        self._pairs = np.empty((3 * size, 5), np.int64)
        self._pairs[: len(keys), _LEFT], self._pairs[: len(keys), _RIGHT] = np.divmod(keys, symbol_count)
        self._pairs[: len(keys), _COUNT:] = (0, _NONE, _NONE)
        self._occurrences = np.empty((3 * size, 2), self._positions.dtype)
        self._heap = np.empty((3 * size, 2), np.int64)
        self._sizes = np.array([len(keys), 0, 0], np.int64)
        # For the merge in hand: the pair that each symbol forms on the left, and on the right, of the new one.
        self._neighbours = np.zeros((symbol_count + size, 2), np.int64)
        _fill(self._positions, self._pairs, self._occurrences, self._heap, self._sizes)

    def pop(self) -> tuple[int, int, int, int] | None:
        """Take the most frequent pair off the queue: its handle, left symbol, right symbol and count."""
        pair = _pop(self._pairs, self._heap, self._sizes)
        if pair == _NONE:
            return None
        left, right, count = self._pairs[pair, :_FIRST].tolist()
        return pair, left, right, count

    def merge(self, pair: int, symbol: int) -> None:
        """Replace each occurrence of `pair` with the new `symbol`, and update the counts around it."""
        _merge(self._positions, self._pairs, self._occurrences, self._heap, self._sizes, self._neighbours, pair, symbol)


@compiled
def _link(
    positions: Ints, symbols: Ints, weights: Ints, joinable: NDArray[np.bool_], keys: Ints, symbol_count: int
) -> None:
    """`keys` are the distinct pairs in order, so that a pair's handle is its place among them."""
    for at in range(len(positions)):
        positions[at, _SYMBOL], positions[at, _WEIGHT] = symbols[at], weights[at]
        positions[at, _BEFORE] = at - 1 if at and joinable[at - 1] else _NONE
        positions[at, _AFTER] = positions[at, _PAIR] = _NONE
        if joinable[at]:
            positions[at, _AFTER] = at + 1
            positions[at, _PAIR] = np.searchsorted(keys, symbols[at] * symbol_count + symbols[at + 1])


@compiled
def _fill(positions: Ints, pairs: Ints, occurrences: Ints, heap: Ints, sizes: Ints) -> None:
    for at in range(len(positions)):
        if positions[at, _PAIR] != _NONE:
            _record(positions, pairs, occurrences, sizes, at, positions[at, _PAIR])
    for pair in range(sizes[_PAIRS]):
        _push(heap, sizes, pairs[pair, _COUNT], pair)


@compiled
def _record(positions: Ints, pairs: Ints, occurrences: Ints, sizes: Ints, at: int, pair: int) -> None:
    """Appends, so that occurrences stay in text order: `a a a` must merge from the left, as the encoder does."""
    entry = sizes[_OCCURRENCES]
    sizes[_OCCURRENCES] += 1
    occurrences[entry, _POSITION], occurrences[entry, _NEXT] = at, _NONE
    if pairs[pair, _FIRST] == _NONE:
        pairs[pair, _FIRST] = entry
    else:
        occurrences[pairs[pair, _LAST], _NEXT] = entry
    pairs[pair, _LAST] = entry
    pairs[pair, _COUNT] += positions[at, _WEIGHT]
    positions[at, _PAIR] = pair


@compiled
def _merge(
    positions: Ints, pairs: Ints, occurrences: Ints, heap: Ints, sizes: Ints, neighbours: Ints, pair: int, symbol: int
) -> None:
    first_new_pair = sizes[_PAIRS]
    entry = pairs[pair, _FIRST]
    while entry != _NONE:
        at, entry = occurrences[entry, _POSITION], occurrences[entry, _NEXT]
        if positions[at, _PAIR] != pair:  # another merge has taken one of its halves
            continue
        before, absorbed = positions[at, _BEFORE], positions[at, _AFTER]
        after = positions[absorbed, _AFTER]
        for broken in (before, at, absorbed):
            if broken != _NONE and positions[broken, _PAIR] != _NONE:
                pairs[positions[broken, _PAIR], _COUNT] -= positions[broken, _WEIGHT]
                positions[broken, _PAIR] = _NONE
        positions[at, _SYMBOL], positions[at, _AFTER] = symbol, after
        if after != _NONE:
            positions[after, _BEFORE] = at
        for side, (left, right) in enumerate(((before, at), (at, after))):
            if left == _NONE or right == _NONE:
                continue
            neighbour = positions[right if side else left, _SYMBOL]
            if neighbours[neighbour, side] < first_new_pair:
                new = neighbours[neighbour, side] = sizes[_PAIRS]
                sizes[_PAIRS] += 1
                pairs[new, _LEFT], pairs[new, _RIGHT] = positions[left, _SYMBOL], positions[right, _SYMBOL]
                pairs[new, _COUNT], pairs[new, _FIRST] = 0, _NONE
            _record(positions, pairs, occurrences, sizes, left, neighbours[neighbour, side])
    for new in range(first_new_pair, sizes[_PAIRS]):
        _push(heap, sizes, pairs[new, _COUNT], new)


@compiled
def _pop(pairs: Ints, heap: Ints, sizes: Ints) -> int:
    """Counts only fall, so an entry that is out of date is put back when it comes to the top."""
    while sizes[_HEAP]:
        count, pair = heap[0, 0], heap[0, 1]
        _remove_top(heap, sizes)
        if count == pairs[pair, _COUNT]:
            return int(pair)
        _push(heap, sizes, pairs[pair, _COUNT], pair)
    return _NONE


# Numba's `heapq` needs a typed list, which is slow to pass in from Python; hence a heap of (count, pair) rows.


@compiled
def _outranks(count: int, pair: int, other_count: int, other_pair: int) -> bool:
    """On a tie the older pair wins: its symbols are the more frequent ones."""
    return count > other_count or (count == other_count and pair < other_pair)


@compiled
def _push(heap: Ints, sizes: Ints, count: int, pair: int) -> None:
    if count == 0:
        return
    at = sizes[_HEAP]
    sizes[_HEAP] += 1
    while at > 0:
        parent = (at - 1) // 2
        if not _outranks(count, pair, heap[parent, 0], heap[parent, 1]):
            break
        heap[at, 0], heap[at, 1] = heap[parent, 0], heap[parent, 1]
        at = parent
    heap[at, 0], heap[at, 1] = count, pair


@compiled
def _remove_top(heap: Ints, sizes: Ints) -> None:
    sizes[_HEAP] -= 1
    size = sizes[_HEAP]
    count, pair = heap[size, 0], heap[size, 1]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _outranks(heap[child + 1, 0], heap[child + 1, 1], heap[child, 0], heap[child, 1]):
            child += 1
        if not _outranks(heap[child, 0], heap[child, 1], count, pair):
            break
        heap[at, 0], heap[at, 1] = heap[child, 0], heap[child, 1]
        at = child
    heap[at, 0], heap[at, 1] = count, pair
