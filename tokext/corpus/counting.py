"""Counting a corpus's words and setting its evaluation text aside, at once or in parts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tqdm import tqdm

from tokext.artifacts import PartCounts, WordCounts
from tokext.compute.cores import using_workers
from tokext.corpus.chunk_table import load_compiled_code
from tokext.corpus.holdout import Holdout, Overlap, only_scored_text
from tokext.corpus.parallel import ParallelCorpus
from tokext.corpus.parts import SplitCorpus
from tokext.corpus.words import Counted, PackedWords, WordCounter, count_chunks

_SetAside = dict[str, int]


@dataclass(frozen=True)
class Counting:
    """One count of a corpus's training words. After `whole` or `merge`, `split.texts` is the evaluation text."""

    split: Holdout | Overlap | None
    normalize: Callable[[str], str]
    max_distinct: int
    batch_size: int
    workers: int = 1

    def whole(self, corpus: ParallelCorpus) -> WordCounts:
        """The word counts of the whole corpus."""
        return self.packed(corpus).unpacked()

    def packed(self, corpus: ParallelCorpus) -> PackedWords:
        """`whole`, for a process that hands the counts to another."""
        with using_workers(self.workers):
            return self._finish(corpus, self._sum(corpus.scan(self._count_slice, self.workers)))

    def part(self, corpus: SplitCorpus, part: int) -> PartCounts:
        """The counts of one part, for `merge`."""
        counter = self._sum(corpus.scan_part(part, self._count_slice, self.workers))
        with using_workers(self.workers):
            counts = counter.normalized()
        return PartCounts(counts, counter.stats, self.split.set_aside if self.split else {}, corpus.progress)

    def merge(self, corpus: SplitCorpus, parts: Sequence[PartCounts]) -> WordCounts:
        """The word counts that `whole` would give, from those of all the parts."""
        rest = corpus.scan_rest([part.progress for part in parts], self._count_slice, self.workers)
        with using_workers(self.workers):
            return self._finish(corpus, self._sum(rest, parts)).unpacked()

    def _count_slice(self, documents: Iterator[str]) -> Iterator[Counted | _SetAside]:
        split = self.split and self.split.fresh()
        yield from count_chunks(split.training_documents(documents) if split else documents, self.batch_size)
        yield split.set_aside if split else {}

    def _sum(self, results: Iterable[Counted | _SetAside], parts: Sequence[PartCounts] = ()) -> WordCounter:
        load_compiled_code()
        counter = WordCounter(self.normalize, self.max_distinct)
        for part in parts:
            counter.add_part(part)
            self._judge_again(part.set_aside, counter)
        with tqdm(desc="Counting words", unit=" docs", disable=None, leave=False) as progress:
            for result in results:
                if isinstance(result, Counted):
                    counter.add(result)
                    progress.update(result.docs)
                else:
                    self._judge_again(result, counter)
        return counter

    def _judge_again(self, set_aside: _SetAside, counter: WordCounter) -> None:
        """What one slice held out may lose its place to another's documents, and is then counted."""
        if self.split:
            released = self.split.training_documents(Counter(set_aside).elements())
            for counted in count_chunks(released, self.batch_size):
                counter.add(counted)

    def _finish(self, corpus: ParallelCorpus, counter: WordCounter) -> PackedWords:
        split = self.split
        if corpus.spread_sample(self.workers):  # what was counted is only the start of each file
            if split:
                split.clear()
            counter = self._sum(corpus.scan(self._count_slice, self.workers))
        if split and split.overlap and not counter.stats["training_docs"]:
            raise only_scored_text(corpus)
        words, evaluation = counter.words(), {}
        if split:
            evaluation = {
                "eval_docs": len(split.texts),
                "eval_docs_in_training": 0,
                "eval_docs_left_out": split.overlap,
            }
        return PackedWords(words.chunks, corpus.stats | words.stats | evaluation)
