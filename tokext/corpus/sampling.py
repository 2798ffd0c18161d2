"""Which documents `skip_docs` and a cap select.

Documents have one rank order, whatever the cap: shard after shard, or with `diversify` in turns (the first of each
shard, then the second of each, and so on). A selection is a range of ranks, so ranges that don't meet share nothing.

Such a range holds only the start of each shard, and files are often sorted by date or topic. So the default cap of
training takes a seeded draw from all the documents instead.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Open = Callable[[int], Generator[T, None, None]]


def select(open_shard: Open[T], shard_count: int, skip: int, cap: int, diversify: bool) -> Iterator[T | None]:
    """None for each document that is skipped, and then up to `cap` documents (0 is all)."""
    if diversify and shard_count > 1:
        turns = _Turns(open_shard, dict.fromkeys(range(shard_count), 0))
        yield from (None for _ in turns.take(skip))
        yield from turns.take(cap or None)
    else:
        documents = (document for index in range(shard_count) for document in open_shard(index))
        yield from (None for _ in islice(documents, skip))
        yield from islice(documents, cap or None)


def draw(total: int, count: int) -> NDArray[np.int64]:
    """`count` of the numbers below `total`, in order. Each is as likely as any other, and they are always the same."""
    return np.sort(np.random.default_rng(0).choice(total, count, replace=False))


def only(documents: Iterable[T], drawn: NDArray[np.int64]) -> Iterator[T]:
    """The documents whose numbers are in `drawn`."""
    wanted = set(drawn.tolist())
    return (document for number, document in enumerate(documents) if number in wanted)


class _Turns(Generic[T]):
    """Gives what reading in turns would give, but a shard's whole share at once, so only one shard is ever open.

    Where shards run out, the others are opened again for what is still owed.
    """

    def __init__(self, open_shard: Open[T], taken: dict[int, int]) -> None:
        self._open_shard = open_shard
        self._taken = taken  # of the shards that haven't run out

    def take(self, count: int | None) -> Iterator[T]:
        while self._taken and count != 0:
            for index, share in next_shares(self._taken, count):
                start = self._taken[index]
                stop = None if share is None else start + share
                with closing(self._open_shard(index)) as documents:
                    for document in islice(documents, start, stop):
                        self._taken[index] += 1
                        yield document
                if count is not None:
                    count -= self._taken[index] - start
                if self._taken[index] != stop:
                    del self._taken[index]


def next_shares(taken: dict[int, int], count: int | None) -> list[tuple[int, int | None]]:
    """What each shard owes of the next `count` documents in turns, given how many it has had `taken`. None is all."""
    if count is None:
        return [(index, None) for index in taken]
    each, extra = divmod(count, len(taken))
    # Shards that are a document behind have the next turns.
    next_turns = sorted(taken, key=taken.__getitem__)[:extra]
    shares = dict.fromkeys(taken, each)
    for index in next_turns:
        shares[index] += 1
    return [(index, share) for index, share in shares.items() if share]
