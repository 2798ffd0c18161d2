"""Counting a corpus's words and setting its evaluation text aside, at once or in parts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from tokext.artifacts import PartCounts, WordCounts
from tokext.corpus.holdout import Holdout, Overlap
from tokext.corpus.parts import SplitCorpus
from tokext.corpus.reader import Corpus
from tokext.corpus.words import count_raw, count_words


@dataclass(frozen=True)
class Counting:
    """One count of a corpus's training words. After `whole` or `merge`, `split.texts` is the evaluation text."""

    split: Holdout | Overlap
    normalize: Callable[[str], str]
    max_distinct: int
    check_every: int

    def whole(self, corpus: Corpus) -> WordCounts:
        """The word counts of the whole corpus."""
        return self._count(corpus, corpus, [])

    def part(self, corpus: SplitCorpus, part: int) -> PartCounts:
        """The counts of one part, for `merge`."""
        documents = self.split.training_documents(corpus.part(part))
        counts, stats = count_raw(documents, self.normalize, self.max_distinct, self.check_every)
        return PartCounts(counts, stats, self.split.set_aside, corpus.progress)

    def merge(self, corpus: SplitCorpus, parts: Sequence[PartCounts]) -> WordCounts:
        """The word counts that `whole` would give, from those of all the parts."""
        set_aside = chain.from_iterable(Counter(part.set_aside).elements() for part in parts)
        documents = chain(self.split.undecided(set_aside), corpus.rest([part.progress for part in parts]))
        return self._count(corpus, documents, parts)

    def _count(self, corpus: Corpus, documents: Iterable[str], parts: Sequence[PartCounts]) -> WordCounts:
        training = self.split.training_documents(documents)
        words = count_words(training, self.normalize, self.max_distinct, self.check_every, parts)
        evaluation = {"eval_docs": len(self.split.texts), "eval_docs_in_training": self.split.overlap}
        return WordCounts(words.counts, corpus.stats | words.stats | evaluation)
