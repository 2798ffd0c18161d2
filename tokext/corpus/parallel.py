"""Reading a corpus in several processes, with the documents, statistics and errors of one reader.

A slice is a run of documents from one shard, or from one span of a large file. The slices and the order of their
results are the same for any number of workers. Under a cap, how many documents a span may give is known only once the
spans before it are read. It is read on the guess that all are wanted, and read again if the guess was wrong.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from tokext.compute.workers import Workers
from tokext.corpus.reader import Corpus
from tokext.corpus.records import Shard, Tally
from tokext.corpus.sampling import draw, next_shares, only
from tokext.corpus.spans import cut_file
from tokext.errors import TokextError

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Work = Callable[[Iterator[str]], Iterable[Result]]
"""Turns all the documents of one slice into any number of results."""

# This many files keep the workers busy without being cut.
_MANY_FILES = 256


class Slice(NamedTuple):
    """Up to `limit` documents of one span of a shard, from its document `start` on."""

    shard: int
    span: int
    start: int = 0
    limit: int | None = None
    skipped: bool = False


class _End(NamedTuple):
    """What follows a slice's results: the tallies of its records and of its documents, or why they stopped."""

    records: Tally
    documents: Tally
    error: TokextError | None


class ParallelCorpus(Corpus):
    """A corpus that worker processes read in slices."""

    _drawn_of: dict[Slice, NDArray[np.int64]] | None = None
    """The numbers of each slice's documents that are in the sample, once `spread_sample` has drawn one."""

    def scan(self, work: Work[Result], workers: int) -> Iterator[Result]:
        """The results of `work` on each slice of the selection. After them, `stats` is that of one reader.

        Under the default cap, call `spread_sample` afterwards.
        """
        yield from self._scan(work, workers)
        self._finish()

    def spread_sample(self, workers: int) -> bool:
        """If the last scan stopped at the default cap, draw the sample from the whole corpus, and say to scan again.

        Few corpora are that large, so the others are spared the pass that counts the documents.
        """
        if not self._stopped_short:
            return False
        logger.info("%s reaches the default cap, so all of it is read twice more to draw a sample.", self.label)
        self._cap = 0
        sizes = self._scan(lambda texts: [sum(1 for _ in texts)], workers)
        total = sum(tqdm(sizes, desc="Counting documents", unit=" slices", disable=None, leave=False))
        drawn, first = draw(total, self._default_cap), 0
        self._drawn_of = {}
        for piece, size in self._sizes.items():
            start, stop = np.searchsorted(drawn, [first, first + size])
            self._drawn_of[piece] = drawn[start:stop] - first
            first += size
        return True

    @property
    def _stopped_short(self) -> bool:
        return bool(self._cap and self.config.diversify and self.stats["default_cap_reached"])

    def _finish(self) -> None:
        if not self._stopped_short:  # or the next scan has the figures to report
            super()._finish()

    def _scan(self, work: Work[Result], workers: int) -> Iterator[Result]:
        self._start()
        with Workers(partial(self._apply, work), workers) as pool:
            yield from self._take(pool, work, self.config.skip_docs, skipped=True)
            yield from self._take(pool, work, self._cap or None)

    def slices(self) -> list[Slice]:
        """The slices of the whole corpus in order, whatever its cap and `skip_docs`."""
        self._start()
        return [Slice(shard, span) for shard in range(len(self._shards)) for span in range(len(self._spans_of(shard)))]

    def read_slice(self, piece: Slice, records: Tally, documents: Tally) -> Iterator[str]:
        """A slice's documents. The tallies count the records that are dropped, and the documents that are given."""
        read = self._spans_of(piece.shard)[piece.span]
        try:
            with closing(self._nonblank(read, records)) as texts:
                stop = None if piece.limit is None else piece.start + piece.limit
                selection: Iterator[str] = islice(texts, piece.start, stop)
                if self._drawn_of is not None and not piece.skipped:
                    selection = only(selection, self._drawn_of[piece])
                yield from self._accept((None if piece.skipped else text for text in selection), documents)
        except TokextError:
            if piece.span:  # its lines are numbered from the span's start, so let the whole file's reader name the line
                for _ in self._shards[piece.shard](Tally()):
                    pass
            raise
        finally:
            if piece.span:
                del records["empty_files"]

    def _start(self) -> None:
        super()._start()
        self._spans: dict[int, list[Shard]] = {}
        self._span_tallies: dict[int, dict[int, Tally]] = defaultdict(dict)
        self._taken: dict[int, int] = {}
        self._sizes: dict[Slice, int] = {}
        # Of each shard that hasn't run out: the span to go on with, and how many documents that has given.
        self._cursors = dict.fromkeys(range(len(self._shards)), (0, 0))

    def _spans_of(self, shard: int) -> list[Shard]:
        if shard not in self._spans:
            self._spans[shard] = [self._shards[shard]]
            if 0 < len(self._files) < _MANY_FILES:
                read, file = self._files[shard]
                self._spans[shard] = [partial(read, span, self.config) for span in cut_file(file, read, self.config)]
        return self._spans[shard]

    def _apply(self, work: Work[Any], piece: Slice) -> Iterator[Any]:
        records, documents, failure = Tally(), Tally(), None
        texts = self.read_slice(piece, records, documents)
        try:
            yield from texts if piece.skipped else work(texts)  # skipped documents are counted, and none is given
        except TokextError as error:
            failure = error
        yield _End(records, documents, failure)

    def _take(
        self, pool: Workers[Slice, Any], work: Work[Result], count: int | None, skipped: bool = False
    ) -> Iterator[Result]:
        """The results for the next `count` documents in rank order. None is all."""
        while self._cursors and count != 0:
            before = sum(self._taken.values())
            shares = next_shares({shard: self._taken.get(shard, 0) for shard in self._cursors}, count)
            in_turns = self.config.diversify or count is None
            yield from self._round(pool, work, dict(shares) if in_turns else {min(self._cursors): count}, skipped)
            count = count and count - (sum(self._taken.values()) - before)

    def _round(
        self, pool: Workers[Slice, Any], work: Work[Result], owed: dict[int, int | None], skipped: bool = False
    ) -> Iterator[Result]:
        """The results for as many documents of each shard as it owes, or has."""
        held: list[Result] = []
        starts = dict(self._cursors)
        for piece, item in pool.run(self._slices_owed(owed, starts, skipped)):
            left = owed[piece.shard]
            if not isinstance(item, _End):
                if piece.limit == left:
                    yield item
                else:
                    held.append(item)
                continue
            if left != 0:
                if left != piece.limit and (item.error or _count(item) >= (left or 0)):
                    *held, item = self._apply(work, piece._replace(limit=left))
                yield from held
                owed[piece.shard] = self._note(piece, item, left)
            held = []

    def _slices_owed(
        self, owed: dict[int, int | None], starts: dict[int, tuple[int, int]], skipped: bool
    ) -> Iterator[Slice]:
        spans = [(shard, span) for shard in owed for span in range(starts[shard][0], len(self._spans_of(shard)))]
        if None not in owed.values():  # a file's next span comes as late as it can, so that few are read in vain
            spans.sort(key=lambda each: each[1] - starts[each[0]][0])
        for shard, span in spans:
            if owed[shard] != 0:
                yield Slice(shard, span, starts[shard][1] if span == starts[shard][0] else 0, owed[shard], skipped)

    def _note(self, piece: Slice, end: _End, owed: int | None) -> int | None:
        """Record a slice that was read, and return what its shard still owes."""
        if end.error:
            raise end.error
        shard, count = piece.shard, _count(end)
        self._tally.update(end.documents)
        self._sizes[piece] = end.documents["docs"]
        self._span_tallies[shard][piece.span] = end.records
        self._shard_tallies[shard] = sum(self._span_tallies[shard].values(), Tally())
        self._taken[shard] = self._taken.get(shard, 0) + count
        self._cursors[shard] = (piece.span, piece.start + count) if count == owed else (piece.span + 1, 0)
        if self._cursors[shard][0] == len(self._spans_of(shard)):
            del self._cursors[shard]
        return owed and owed - count


def _count(end: _End) -> int:
    return end.documents["docs"] + end.documents["skipped"]
