"""Which documents go into which shard of token files. The plan is the same for any number of workers or pods."""

from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import Any

from tokext.compute.cores import using_workers, worker_count
from tokext.compute.workers import parallel_map
from tokext.corpus.fingerprint import CorpusFingerprint
from tokext.corpus.holdout import ScoredText
from tokext.corpus.parallel import ParallelCorpus, Slice
from tokext.corpus.records import Tally
from tokext.errors import TokextError
from tokext.storage.digests import json_digest
from tokext.token_files.megatron import FEWEST_DOCUMENTS

_READING_KEYS = {"encoding", "quoting", "text_field", "max_doc_chars"}
_FEWEST_CHARS = 2**21


class ShardPlan:
    """A corpus's slices in runs, one for each shard of token files. The `scored` documents are left out."""

    def __init__(self, source: CorpusFingerprint, scored: ScoredText) -> None:
        self.corpus = ParallelCorpus(source.pinned)
        self._source = source
        self._scored = scored
        if source.pinned.path and self.corpus.stats["files"] != len(source.checksums):
            raise self.corpus_changed()
        self.corpus.rewind()

    def shards(self, max_shards: int) -> list[list[Slice]]:
        """The slices of each shard, in the order of the corpus's files."""
        slices = self.corpus.plan(worker_count())
        count = min(max_shards, len(slices))
        cuts = [len(slices) * index // max(count, 1) for index in range(count + 1)]
        runs = [slices[start:end] for start, end in pairwise(cuts)]
        if len(runs) < 2:
            return runs
        with using_workers(max(worker_count() - 1, 1)):  # the tokenizer is loading on the other core
            return self._merge_small(runs)

    def corpus_changed(self) -> TokextError:
        """The error for a corpus that no longer has its fingerprint."""
        cause = f"{self.corpus.label} changed during the run"
        return TokextError("corpus_changed", cause, "Run again once it is complete.")

    def digest(self, slices: Sequence[Slice]) -> str:
        """A digest of the slices' documents. For a `path` it rests on their own files, so another file may change."""
        ranges = [[self._origin(piece), piece.start, piece.limit] for piece in slices]
        return json_digest([*ranges, self.corpus.config.model_dump(include=_READING_KEYS)])

    def read(self, slices: Sequence[Slice], tally: Tally) -> Generator[str, None, None]:
        """The slices' documents. `tally` gets their counts."""
        for piece in slices:
            records = Tally()
            for text in self.corpus.read_slice(piece, records, tally):
                if self._scored and text in self._scored:
                    tally["held_out"] += 1
                else:
                    yield text
            tally.update(records)

    def _merge_small(self, runs: list[list[Slice]]) -> list[list[Slice]]:
        """The runs, with neighbours joined until each is large enough for a shard. A remainder joins the last."""
        shards: list[list[Slice]] = []
        gathered: list[Slice] = []
        documents = chars = 0
        for run, (run_documents, run_chars) in zip(runs, parallel_map(self._measure, runs), strict=True):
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

    def _measure(self, run: list[Slice]) -> tuple[int, int]:
        """The run's documents and characters, counted only until they fill a shard."""
        documents = chars = 0
        with closing(self.read(run, Tally())) as texts:
            for text in texts:
                documents += 1
                chars += len(text)
                if _fills_a_shard(documents, chars):
                    break
        return documents, chars

    def _origin(self, piece: Slice) -> list[Any]:
        if not self._source.pinned.path:
            return [self._source.digest, piece.shard]
        return [self._source.checksums[piece.shard], *self.corpus.locate(piece)]


def _fills_a_shard(documents: int, chars: int) -> bool:
    return documents >= FEWEST_DOCUMENTS and chars >= _FEWEST_CHARS
