"""Reading a corpus in parts that together hold exactly the documents of one reader.

A shard is one of a corpus's files, and a part is the work of one counting step. Where it can, a part reads only its own
shards. Under a cap it takes from each the share that is certain. What short shards leave of the cap is known only
afterwards, so `scan_rest` reads that. Where a shard's share depends on the shards before it, or shards are too few,
every part reads the whole selection and keeps each N-th document of each slice.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from tokext.config.corpus import CorpusConfig
from tokext.corpus.parallel import ParallelCorpus, Result, Work
from tokext.corpus.records import Tally
from tokext.corpus.sampling import next_shares


class SplitCorpus(ParallelCorpus):
    """A corpus whose documents are dealt out to `parts` independent readers."""

    def __init__(self, config: CorpusConfig, default_cap: int, parts: int) -> None:
        super().__init__(config, default_cap)
        self._parts = parts
        self.rewind()
        self._by_shard = len(self._shards) >= parts and not config.skip_docs and (config.diversify or not self._cap)
        self._certain = dict(next_shares(dict.fromkeys(self._cursors, 0), self._cap or None)) if self._by_shard else {}

    def files_of(self, part: int) -> range:
        """The indices of the shards that a part opens."""
        return range(part, len(self._shards), self._parts) if self._by_shard else range(len(self._shards))

    def scan_part(self, part: int, work: Work[Result], workers: int) -> Iterator[Result]:
        """The results of `work` on the documents of one part."""
        if not self._by_shard:
            yield from self.scan(lambda texts: work(islice(texts, part, None, self._parts)), workers)
            return
        own = {shard: share for shard, share in self._certain.items() if shard in self.files_of(part)}
        yield from self._collect(work, workers, own)

    @property
    def progress(self) -> dict[str, Any]:
        """How far `scan_part` has read, as JSON for `scan_rest`."""
        files = [[index, self._taken[index], dict(tally)] for index, tally in sorted(self._shard_tallies.items())]
        return {"tally": dict(self._tally), "files": files}

    def scan_rest(self, parts: Sequence[dict[str, Any]], work: Work[Result], workers: int) -> Iterator[Result]:
        """The results of `work` on the documents that no part took. After them, `stats` is that of one reader."""
        for progress in parts if self._by_shard else parts[:1]:
            self._tally.update(progress["tally"])
            for shard, taken, tally in progress["files"]:
                self._taken[shard], self._shard_tallies[shard] = taken, Tally(tally)
        if self._by_shard and self._cap:
            for shard, share in self._certain.items():
                # `taken` counts from the file's start, so the file goes on as one span.
                if self._files:
                    self._spans[shard] = [self._files[shard][1]]
                self._cursors[shard] = (0, self._taken[shard])
                if self._taken[shard] != share:
                    del self._cursors[shard]
            yield from self._take(work, workers, self._cap - self._taken.total())
        self._finish()
