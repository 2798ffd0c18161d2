"""Mapping a function over the slices of a corpus, with the documents, statistics and errors of one reader.

A shard is one of a corpus's files, and a slice is a run of documents from one shard, or from one span of a large file.
The slices and the order of their results are the same for any number of workers.

Without a cap, the slices are known before anything is read. Under a cap, how many documents a span may give is known
only once the spans before it are read. `scan` reads it on the guess that all are wanted, and again if the guess was
wrong. That spares counting and evaluating the extra pass that `plan` takes.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from tokext.compute.workers import parallel_stream
from tokext.corpus.files import DataFile
from tokext.corpus.formats import STORED_NAMES
from tokext.corpus.reader import Corpus
from tokext.corpus.records import Tally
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

    @property
    def size(self) -> int:
        """How many documents the slice had, given or skipped."""
        return self.documents["docs"] + self.documents["skipped"]


class ParallelCorpus(Corpus):
    """A corpus that worker processes read in slices."""

    _drawn_of: dict[Slice, NDArray[np.int64]] | None = None
    """The numbers of each slice's documents that are in the sample, once `spread_sample` has drawn one."""

    def rewind(self) -> None:
        super().rewind()
        self._spans: dict[int, list[DataFile]] = {}
        self._span_tallies: dict[int, dict[int, Tally]] = defaultdict(dict)
        self._taken = Counter[int]()
        self._sizes: dict[Slice, int] = {}
        # Of each shard that hasn't run out: the span to go on with, and how many documents that has given.
        self._cursors = dict.fromkeys(range(len(self._shards)), (0, 0))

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
        sizes = self._scan(_count_documents, workers)
        total = sum(tqdm(sizes, desc="Counting documents", unit=" slices", disable=None, leave=False))
        drawn = draw(total, self._default_cap)
        self._drawn_of = {}
        first = 0
        for piece, size in self._sizes.items():
            start, stop = np.searchsorted(drawn, [first, first + size])
            self._drawn_of[piece] = drawn[start:stop] - first
            first += size
        return True

    def plan(self, workers: int) -> list[Slice]:
        """The slices of the selection in the order of the files, for `read_slice`. A cap costs a scan to find them."""
        if not self._is_partial:
            self.rewind()
            return [Slice(shard, span) for shard in self._cursors for span in range(self._span_count(shard))]
        list(self.scan(_count_documents, workers))
        planned: dict[tuple[int, int], Slice] = {}
        for piece, size in self._sizes.items():
            if size:
                # A span that was opened again went on where it had stopped.
                earlier = planned.get((piece.shard, piece.span), piece._replace(limit=0))
                planned[piece.shard, piece.span] = earlier._replace(limit=(earlier.limit or 0) + size)
        return sorted(planned.values())

    def read_slice(self, piece: Slice, records: Tally, documents: Tally) -> Iterator[str]:
        """A slice's documents. The tallies count the records that are dropped, and the documents that are given."""
        read = self._shards[piece.shard]
        if self._files:
            read = partial(self._files[piece.shard][0], self._spans_of(piece.shard)[piece.span], self.config)
        try:
            with closing(self._nonblank(read, records)) as texts:
                stop = None if piece.limit is None else piece.start + piece.limit
                selection: Iterator[str | None] = islice(texts, piece.start, stop)
                if piece.skipped:
                    selection = (None for _ in selection)
                elif self._drawn_of is not None:
                    selection = only(selection, self._drawn_of[piece])
                yield from self._accept(selection, documents)
        except TokextError:
            if piece.span:  # its lines are numbered from the span's start, so let the whole file's reader name the line
                for _ in self._shards[piece.shard](Tally()):
                    pass
            raise
        finally:
            if piece.span:
                del records["empty_files"]

    def locate(self, piece: Slice) -> tuple[str, tuple[int, int] | None]:
        """The stored name of the format of a slice's file, and the range of the file that its span covers."""
        read, _ = self._files[piece.shard]
        return STORED_NAMES[read], self._spans_of(piece.shard)[piece.span].span

    def report(self, tallies: Iterable[dict[str, int]]) -> None:
        """Warn of what reading the planned slices dropped, and refuse an empty corpus, as one reader does."""
        if not self._is_partial:  # else `plan` has done so
            self._tally = sum(map(Tally, tallies), Tally())
            self._finish()

    @property
    def _is_partial(self) -> bool:
        return bool(self._cap or self.config.skip_docs)

    @property
    def _stopped_short(self) -> bool:
        return bool(self._cap and self.config.diversify and self.stats["default_cap_reached"])

    def _finish(self) -> None:
        if not self._stopped_short:  # or the next scan has the figures to report
            super()._finish()

    def _span_count(self, shard: int) -> int:
        """The shard of an `hf_dataset` is no file, and is never cut."""
        return len(self._spans_of(shard)) if self._files else 1

    def _spans_of(self, shard: int) -> list[DataFile]:
        if shard not in self._spans:
            read, file = self._files[shard]
            self._spans[shard] = cut_file(file, read, self.config) if len(self._files) < _MANY_FILES else [file]
        return self._spans[shard]

    def _scan(self, work: Work[Result], workers: int) -> Iterator[Result]:
        self.rewind()
        yield from self._take(work, workers, self.config.skip_docs, skipped=True)
        yield from self._take(work, workers, self._cap or None)

    def _take(self, work: Work[Result], workers: int, count: int | None, skipped: bool = False) -> Iterator[Result]:
        """The results for the next `count` documents in rank order. None is all."""
        while self._cursors and count != 0:
            before = self._taken.total()
            if self.config.diversify or count is None:
                owed = dict(next_shares({shard: self._taken[shard] for shard in self._cursors}, count))
            else:
                owed = {min(self._cursors): count}
            yield from self._collect(work, workers, owed, skipped)
            if count is not None:
                count -= self._taken.total() - before

    def _collect(
        self, work: Work[Result], workers: int, owed: dict[int, int | None], skipped: bool = False
    ) -> Iterator[Result]:
        """The results for as many documents of each shard as it owes, or has. None is all."""
        guessed: list[Result] = []
        for piece, item in parallel_stream(partial(self._apply, work), self._slices_owed(owed, skipped), workers):
            left = owed[piece.shard]
            if not isinstance(item, _End):
                if piece.limit == left:
                    yield item
                else:
                    guessed.append(item)
                continue
            if left != 0:
                went_too_far = left is not None and left != piece.limit and (item.error or item.size >= left)
                if went_too_far:
                    *guessed, item = self._apply(work, piece._replace(limit=left))
                yield from guessed
                self._record(piece, item, left)
                if left is not None:
                    owed[piece.shard] = left - item.size
            guessed = []

    def _slices_owed(self, owed: dict[int, int | None], skipped: bool) -> Iterator[Slice]:
        """Each slice is limited to what its shard owes when a worker takes it, which may be more than it should."""
        slices = []
        for shard in owed:
            first_span, start = self._cursors[shard]
            slices.append((0, Slice(shard, first_span, start)))
            for span in range(first_span + 1, self._span_count(shard)):
                slices.append((span - first_span, Slice(shard, span)))
        if None not in owed.values():  # a file's next span comes as late as it can, so that few are read in vain
            slices.sort(key=lambda entry: entry[0])
        for _, piece in slices:
            if owed[piece.shard] != 0:
                yield piece._replace(limit=owed[piece.shard], skipped=skipped)

    def _apply(self, work: Work[Any], piece: Slice) -> Iterator[Any]:
        """The results of `work` on a slice, and then its `_End`."""
        records, documents, failure = Tally(), Tally(), None
        texts = self.read_slice(piece, records, documents)
        try:
            yield from texts if piece.skipped else work(texts)  # skipped documents are counted, and none is given
        except TokextError as error:
            failure = error
        yield _End(records, documents, failure)

    def _record(self, piece: Slice, end: _End, owed: int | None) -> None:
        """Add a slice that was read to the statistics, and move its shard's cursor past it."""
        if end.error:
            raise end.error
        shard = piece.shard
        self._tally.update(end.documents)
        self._sizes[piece] = end.documents["docs"]
        self._span_tallies[shard][piece.span] = end.records
        self._shard_tallies[shard] = sum(self._span_tallies[shard].values(), Tally())
        self._taken[shard] += end.size
        if end.size == owed:
            self._cursors[shard] = (piece.span, piece.start + end.size)
        elif piece.span + 1 < self._span_count(shard):
            self._cursors[shard] = (piece.span + 1, 0)
        else:
            del self._cursors[shard]


def _count_documents(texts: Iterator[str]) -> list[int]:
    return [sum(1 for _ in texts)]
