"""Which documents go into which shard of token files. The plan is the same for any number of workers or pods."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import Any

from tokext.compute.workers import Workers
from tokext.corpus.fingerprint import CorpusFingerprint
from tokext.corpus.holdout import ScoredText
from tokext.corpus.parallel import ParallelCorpus, Slice
from tokext.corpus.records import Tally
from tokext.errors import TokextError
from tokext.storage.digests import json_digest
from tokext.token_files.megatron import FEWEST_DOCUMENTS

_READING_KEYS = {"encoding", "quoting", "text_field", "max_doc_chars"}
_FEWEST_CHARS = 2**21


class ShardedCorpus(ParallelCorpus):
    """A corpus whose selection is cut into runs of slices, each of which can be read alone.

    The `scored` documents are left out.
    """

    def __init__(self, source: CorpusFingerprint, scored: ScoredText) -> None:
        super().__init__(source.pinned)
        self._source = source
        self._scored = scored
        if len(self._files) != len(source.checksums):
            raise self.changed()

    def changed(self) -> TokextError:
        """The error for a corpus that no longer has its fingerprint."""
        return TokextError("corpus_changed", f"{self.label} changed during the run", "Run again once it is complete.")

    @property
    def is_partial(self) -> bool:
        """Whether a cap or `skip_docs` may leave documents out."""
        return bool(self._cap or self.config.skip_docs)

    def plan(self, max_shards: int, workers: int) -> list[list[Slice]]:
        """The slices of each shard, in the order of the corpus's files. A partial selection is read once to find it."""
        slices = self._selected_slices(workers) if self.is_partial else self.slices()
        count = min(max_shards, len(slices))
        cuts = [len(slices) * index // max(count, 1) for index in range(count + 1)]
        runs = [slices[start:end] for start, end in pairwise(cuts)]
        return self._merge_small(runs, workers) if len(runs) > 1 else runs

    def digest(self, slices: Sequence[Slice]) -> str:
        """A digest of the slices' documents. For a `path` it rests on their own files, so another file may change."""
        return json_digest(
            [[self._origin(piece), piece.start, piece.limit] for piece in slices]
            + [self.config.model_dump(include=_READING_KEYS)]
        )

    def read(self, slices: Sequence[Slice], tally: Tally) -> Generator[str, None, None]:
        """The slices' documents. `tally` gets their counts."""
        for piece in slices:
            records = Tally()
            for text in self.read_slice(piece, records, tally):
                if self._scored and text in self._scored:
                    tally["held_out"] += 1
                else:
                    yield text
            tally.update(records)

    def report(self, tallies: Iterable[dict[str, int]]) -> None:
        """Warn of what the reading of all shards dropped, and refuse an empty corpus, as one reader does."""
        if not self.is_partial:  # else `plan` has done so
            self._tally = sum(map(Tally, tallies), Tally())
            self._finish()

    def _merge_small(self, runs: list[list[Slice]], workers: int) -> list[list[Slice]]:
        """The runs, with neighbours joined until each is large enough for a shard. A remainder joins the last."""
        shards: list[list[Slice]] = []
        gathered: list[Slice] = []
        documents = chars = 0
        with Workers(self._measure, workers) as pool:
            for run, (run_documents, run_chars) in pool.run(runs):
                gathered += run
                documents += run_documents
                chars += run_chars
                if _fills_a_shard(documents, chars):
                    shards.append(gathered)
                    gathered = []
                    documents = chars = 0
        if not shards:
            return [gathered]
        shards[-1] += gathered
        return shards

    def _measure(self, run: list[Slice]) -> Iterator[tuple[int, int]]:
        """The run's documents and characters, counted only until they fill a shard."""
        documents = chars = 0
        with closing(self.read(run, Tally())) as texts:
            for text in texts:
                documents += 1
                chars += len(text)
                if _fills_a_shard(documents, chars):
                    break
        yield documents, chars

    def _origin(self, piece: Slice) -> list[Any]:
        if not self._files:
            return [self._source.digest, piece.shard]
        span: Any = self._spans_of(piece.shard)[piece.span]
        return [self._source.checksums[piece.shard], span.func.__name__, span.args[0].span]

    def _selected_slices(self, workers: int) -> list[Slice]:
        self._selected: dict[tuple[int, int], Slice] = {}
        for _ in self.scan(lambda texts: [sum(1 for _ in texts)], workers):
            pass
        return sorted(self._selected.values())

    def _note(self, piece: Slice, end: Any, owed: int | None) -> int | None:
        if count := end.documents["docs"]:
            # A span that is opened again goes on where it stopped.
            earlier = self._selected.get(piece[:2], piece._replace(limit=0))
            self._selected[piece[:2]] = earlier._replace(limit=earlier.limit + count)
        return super()._note(piece, end, owed)


def _fills_a_shard(documents: int, chars: int) -> bool:
    return documents >= FEWEST_DOCUMENTS and chars >= _FEWEST_CHARS
