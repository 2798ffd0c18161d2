"""Reading a corpus in parts that together hold exactly the documents of one reader.

A shard is one of a corpus's files, and a part is the work of one counting step. Where it can, a part reads only its own
shards. Under a cap it takes from each the share that is certain. What short shards leave of the cap is known only
afterwards, so `rest` reads that. Where a shard's share depends on the shards before it, or shards are too few, every
part reads the whole selection and keeps each N-th document.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from tokext.config.corpus import CorpusConfig
from tokext.corpus.reader import Corpus
from tokext.corpus.records import Tally
from tokext.corpus.sampling import certain_shares, still_owed


class SplitCorpus(Corpus):
    """A corpus whose documents are dealt out to `parts` independent readers."""

    def __init__(self, config: CorpusConfig, default_cap: int, parts: int) -> None:
        super().__init__(config, default_cap)
        self._parts = parts
        self._taken: dict[int, int] = {}
        self._start()
        self._by_shard = len(self._shards) >= parts and not config.skip_docs and (config.diversify or not self._cap)

    def files_of(self, part: int) -> range:
        """The indices of the shards that a part opens."""
        return range(part, len(self._shards), self._parts) if self._by_shard else range(len(self._shards))

    def part(self, part: int) -> Iterator[str]:
        """The documents of one part."""
        return self._accept(self._own_documents(part)) if self._by_shard else islice(self, part, None, self._parts)

    @property
    def progress(self) -> dict[str, Any]:
        """How far `part` has read, as JSON for `rest`."""
        files = [[index, self._taken.get(index), dict(tally)] for index, tally in self._shard_tallies.items()]
        return {"tally": dict(self._tally), "files": files}

    def rest(self, parts: Sequence[dict[str, Any]]) -> Iterator[str]:
        """The documents that no part took. After them, `stats` is that of one reader."""
        for progress in parts if self._by_shard else parts[:1]:
            self._tally.update(progress["tally"])
            for index, taken, tally in progress["files"]:
                self._taken[index], self._shard_tallies[index] = taken, Tally(tally)
        if self._by_shard and self._cap:
            open_shard = partial(self._documents, self._shard_tallies)
            yield from self._accept(still_owed(open_shard, len(self._shards), self._cap, self._taken))
        self._finish()

    def _own_documents(self, part: int) -> Iterator[str]:
        for index, share in certain_shares(len(self._shards), self._cap):
            if index in self.files_of(part):
                self._taken[index] = 0
                with closing(self._documents(self._shard_tallies, index)) as documents:
                    for document in islice(documents, share):
                        self._taken[index] += 1
                        yield document
