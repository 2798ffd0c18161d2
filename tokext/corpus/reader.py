"""The documents of a corpus, from any source, with an account of all that was left out."""

import logging
from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

from tokext.config.corpus import TRAINING_DOC_CAP, CorpusConfig
from tokext.corpus.files import DataFile, list_corpus
from tokext.corpus.formats import Reader, choose_readers
from tokext.corpus.hf_datasets import HfDataset
from tokext.corpus.records import Shard, Tally, opening
from tokext.corpus.sampling import draw, only, select
from tokext.errors import TokextError
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_REASONS = {
    "blank": "blank records dropped",
    "null": "null texts dropped",
    "missing_field": "records without the text field dropped",
    "title_rows": "rows above a header dropped",
    "repeated_headers": "repeated headers dropped",
    "lone_surrogates": "documents with a lone surrogate replaced",
    "truncated": "documents cut to max_doc_chars",
    "skipped": "documents passed over for skip_docs",
    "empty_files": "files with no documents",
    "ignored_files": "stray files ignored",
}


class Corpus:
    """A corpus's raw documents, the same on each iteration. Building one finds the shards but reads none."""

    def __init__(self, config: CorpusConfig, default_cap: int = 0) -> None:
        self.config = config
        self._cap = config.doc_cap(default_cap)
        by_default = config.samples is None and config.num_docs is None
        self._default_cap = TRAINING_DOC_CAP if by_default and default_cap == TRAINING_DOC_CAP else 0
        self._dataset = None if config.path else HfDataset(config)
        self.label = self._dataset.label if self._dataset else redact(str(config.path))
        self._files: list[tuple[Reader, DataFile]] = []
        self._ignored: list[str] = []
        if config.path:
            listing = list_corpus(config.path, config.glob, config.hf_split)
            self._files = list(zip(choose_readers(listing, config), listing.files, strict=True))
            self._ignored = listing.ignored
        self._shards: list[Shard] = [partial(read, file, config) for read, file in self._files]
        self._tally = Tally()
        self._shard_tallies: dict[int, Tally] = {}
        self._warned = False

    @property
    def stats(self) -> dict[str, Any]:
        """Counts for the latest iteration, as far as it has gone."""
        total = Tally(files=len(self._shards), files_read=len(self._shard_tallies), ignored_files=len(self._ignored))
        for tally in (self._tally, *self._shard_tallies.values()):
            total.update(tally)
        total["default_cap_reached"] = int(0 < self._default_cap == total["docs"])
        return {key: total[key] for key in ("docs", "files", "files_read", "default_cap_reached", *_REASONS)}

    def __iter__(self) -> Iterator[str]:
        selection = self._drawn() if self._default_cap and self.config.diversify else self._selection(self._cap)
        try:
            yield from self._accept(selection, self._tally)
        except GeneratorExit:
            self._warn()
            raise
        self._finish()

    def read_spread(self) -> list[str]:
        """All the documents, ordered so that the first N are those that `samples=N` selects.

        Iteration gives a shard's whole share at once, so its first N may all come from one shard.
        """

        def ranked(index: int) -> Generator[tuple[int, int, str], None, None]:
            for turn, text in enumerate(self._documents(self._shard_tallies, index)):
                yield turn if self.config.diversify else 0, index, text

        self.rewind()
        selection = select(ranked, len(self._shards), self.config.skip_docs, self._cap, self.config.diversify)
        in_order = sorted(selection, key=lambda entry: entry[:2] if entry else ())
        texts = list(self._accept((entry[2] if entry else None for entry in in_order), self._tally))
        self._finish()
        return texts

    def rewind(self) -> None:
        """Get ready to read from the start. The first call finds the shards of an `hf_dataset`."""
        if self._dataset and not self._shards:
            self._shards = self._dataset.shards()
        self._tally = Tally()
        self._shard_tallies = {}

    def _selection(self, cap: int) -> Iterator[str | None]:
        self.rewind()
        open_shard = partial(self._documents, self._shard_tallies)
        return select(open_shard, len(self._shards), self.config.skip_docs, cap, self.config.diversify)

    def _drawn(self) -> Iterator[str | None]:
        """The selection under the default cap: a draw from all the documents, which are read once to count them."""
        total = sum(text is not None for text in self._selection(0))
        selection = self._selection(0)
        if total <= self._default_cap:
            return selection
        return chain(islice(selection, self.config.skip_docs), only(selection, draw(total, self._default_cap)))

    def _accept(self, selection: Iterator[str | None], tally: Tally) -> Iterator[str]:
        limit = self.config.max_doc_chars
        for text in selection:
            if text is None:
                tally["skipped"] += 1
                continue
            if limit and len(text) > limit:
                tally["truncated"] += 1
                text = opening(text, limit)
            tally["docs"] += 1
            yield text

    def _finish(self) -> None:
        if not self._tally["docs"]:
            remedy = "Lower `skip_docs`." if self._tally["skipped"] else "Check the source and `text_field`."
            drops = self._drops()
            raise TokextError("empty_corpus", f"{self.label} has no documents{drops and f' ({drops})'}", remedy)
        if self.stats["default_cap_reached"]:
            taken = "drawn from the whole corpus" if self.config.diversify else "taken from the corpus's start"
            message = "%s: the default cap of %s documents is reached, so they are %s. Set `samples=0` for all."
            logger.warning(message, self.label, f"{self._default_cap:,}", taken)
        self._warn()

    def _documents(self, tallies: dict[int, Tally], index: int) -> Generator[str, None, None]:
        # A shard that is opened again is read further than before, so its new tally takes the place of the old.
        tallies[index] = Tally()
        return self._nonblank(self._shards[index], tallies[index])

    @staticmethod
    def _nonblank(shard: Shard, tally: Tally) -> Generator[str, None, None]:
        empty = True
        for text in shard(tally):
            if not text or text.isspace():
                tally["blank"] += 1
            else:
                empty = False
                yield text
        tally["empty_files"] += int(empty)

    def _drops(self) -> str:
        stats = self.stats
        drops = "; ".join(f"{reason}: {stats[key]:,}" for key, reason in _REASONS.items() if stats[key])
        if self._ignored:
            drops += f" ({', '.join(self._ignored[:5])}{', …' if len(self._ignored) > 5 else ''})"
        return drops

    def _warn(self) -> None:
        drops = self._drops()
        if drops and not self._warned:
            self._warned = True
            logger.warning("%s: documents read: %s; %s", self.label, f"{self._tally['docs']:,}", drops)
