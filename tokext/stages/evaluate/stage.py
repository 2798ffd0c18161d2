"""Fertility: how many tokens a tokenizer spends on a corpus.

Only totals are wanted, so the corpus is reduced to its distinct chunks and their counts, and each is encoded once.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from tqdm import tqdm

from tokext.artifacts import FertilityMetrics, FertilityReport, FertilityTotals
from tokext.compute.cores import using_workers, worker_count
from tokext.compute.memory import paused_gc
from tokext.compute.workers import in_background, parallel_map
from tokext.config.evaluate import EvaluateConfig
from tokext.corpus.chunk_table import WORKER_CHARS, ChunkTable, load_compiled_code
from tokext.corpus.chunks import Batch, Chunks, batches
from tokext.corpus.parallel import ParallelCorpus
from tokext.errors import TokextError
from tokext.languages import lacks_spaces
from tokext.storage.staging import check_report_path, write_report
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.chunking import ENCODED_WHOLE, can_be_cut, is_chunkable, raw_encoder
from tokext.tokenizer.load import LoadedTokenizer

logger = logging.getLogger(__name__)

# The script is judged on the openings of the first documents.
_SAMPLE_DOCS = 200
_SAMPLE_CHARS = 500
# The table's cap allows this many characters a chunk, since in Thai or Chinese a chunk can be a paragraph.
_CHARS_PER_CHUNK = 32


@dataclass
class Totals:
    """What has been counted of some text. Reading it gives some of the figures, and encoding it the others."""

    docs: int = 0
    chars: int = 0
    openings: list[str] = field(default_factory=list)
    corpus_stats: dict[str, Any] = field(default_factory=dict)
    words: int = 0
    tokens: int = 0
    used_ids: set[int] = field(default_factory=set)

    def add(self, later: "Totals") -> None:
        """Count the later text too."""
        self.docs += later.docs
        self.chars += later.chars
        self.openings += later.openings[: _SAMPLE_DOCS - len(self.openings)]
        self.corpus_stats |= later.corpus_stats
        self.words += later.words
        self.tokens += later.tokens
        self.used_ids |= later.used_ids


@dataclass(frozen=True)
class Reduction:
    """Reduces documents to batches of weighted texts, with about `max_chunks` distinct chunks in memory at most."""

    by_chunks: bool
    batch_size: int
    max_chunks: int

    def of_corpus(self, corpus: ParallelCorpus) -> Iterator[Batch | Totals]:
        """The batches to encode for a corpus, among the totals of reading it."""
        load_compiled_code()
        yield from self.merge(corpus.scan(self.cut, worker_count()))
        yield Totals(corpus_stats=corpus.stats)

    def cut(self, texts: Iterable[str]) -> Iterator[Chunks | Batch | Totals]:
        """One slice as counted chunks, and as batches of the documents that must be encoded whole."""
        table, read = ChunkTable(), Totals()
        for batch in batches(texts, self.batch_size):
            openings = [text[:_SAMPLE_CHARS] for text in batch[: _SAMPLE_DOCS - len(read.openings)]]
            read.add(Totals(len(batch), sum(map(len, batch)), openings))
            chunked, whole = [], []
            for text in batch:
                if self.by_chunks and can_be_cut(text):
                    chunked.append(text)
                else:
                    whole.append(text)
            table.add(chunked)
            if whole:
                yield whole, [1] * len(whole)
            if self._is_full(table) or table.chars >= WORKER_CHARS:
                yield table.drain()
        yield table.drain()
        yield read

    def merge(self, results: Iterable[Chunks | Batch | Totals]) -> Iterator[Batch | Totals]:
        """The results, with the chunks of all slices added up and joined into batches."""
        table = ChunkTable()
        for result in results:
            if not isinstance(result, Chunks):
                yield result
                continue
            table.merge(result)
            if self._is_full(table):
                yield from table.drain().joined()
        yield from table.drain().joined()

    def _is_full(self, table: ChunkTable) -> bool:
        return len(table) >= self.max_chunks or table.chars >= self.max_chunks * _CHARS_PER_CHUNK


def evaluate(config: EvaluateConfig) -> FertilityReport:
    """Measure a tokenizer on a corpus, and write the report to `config.output` if that is set."""
    check_report_path(config.output, "fertility_definition")
    corpus = ParallelCorpus(config.corpus)
    label = config.label or config.tokenizer
    started = time.perf_counter()

    def reduced(by_chunks: bool) -> Iterator[Batch | Totals]:
        return Reduction(by_chunks, config.batch_size, config.max_distinct_chunks).of_corpus(corpus)

    with using_workers(config.workers):
        # Loading takes as long as reading a small corpus, and nearly every tokenizer turns out to be chunkable.
        with in_background(partial(reduced, by_chunks=True)) as chunks:
            tokenizer = load_as_written(config.model_ref(config.tokenizer))
            by_chunks = takes_chunks(tokenizer)
            if by_chunks:
                totals = count_tokens(tokenizer, chunks, label)
        if not by_chunks:
            totals = count_tokens(tokenizer, reduced(by_chunks=False), label)
    report = _report(config, label, tokenizer, totals, started)
    if config.output:
        write_report(config.output, report.model_dump(mode="json"))
    return report


def headline_metric(texts: Sequence[str]) -> Literal["fertility", "chars_per_token"]:
    """The metric to lead with. Tokens per word says little where spaces don't mark words."""
    openings = "\n".join(text[:_SAMPLE_CHARS] for text in texts[:_SAMPLE_DOCS])
    return "chars_per_token" if lacks_spaces(openings) else "fertility"


def takes_chunks(tokenizer: LoadedTokenizer) -> bool:
    """Whether the tokenizer gives chunks the tokens of their text. One that is written in Python isn't known to."""
    backend = getattr(tokenizer.hf, "backend_tokenizer", None)
    if backend is not None and is_chunkable(backend):
        return True
    logger.info(ENCODED_WHOLE)
    return False


def count_tokens(tokenizer: LoadedTokenizer, reduced: Iterable[Batch | Totals], label: str) -> Totals:
    """The totals of a reduced text, whose batches are encoded in several processes."""
    totals = Totals()

    def batches_to_encode() -> Iterator[Batch]:
        for item in reduced:
            if isinstance(item, Totals):
                totals.add(item)
                progress.update(item.docs)
            else:
                yield item

    with tqdm(desc=f"Fertility of {label}", unit=" docs", disable=None, leave=False) as progress:
        for encoded in parallel_map(partial(_count_batch, raw_encoder(tokenizer)), batches_to_encode()):
            totals.add(encoded)
    return totals


@paused_gc()
def _count_batch(encode: Callable[[list[str]], list[list[int]]], batch: Batch) -> Totals:
    texts, weights = batch
    totals = Totals()
    for text, times, ids in zip(texts, weights, encode(texts), strict=True):
        totals.words += len(text.split()) * times
        totals.tokens += len(ids) * times
        totals.used_ids.update(ids)
    return totals


def _report(
    config: EvaluateConfig, label: str, tokenizer: LoadedTokenizer, totals: Totals, started: float
) -> FertilityReport:
    if not totals.words:  # `max_doc_chars` can leave only white space
        raise TokextError("empty_corpus", "the text to measure on holds no words", "Check the corpus and its filters.")
    if not totals.tokens:
        cause = f"{config.tokenizer} makes no tokens of the text"
        raise TokextError("no_tokens", cause, "Check that it is the right tokenizer.")
    vocab_size = len(tokenizer.hf)
    return FertilityReport(
        label=label,
        tokenizer=config.tokenizer,
        vocab_size=vocab_size,
        fix_mistral_regex=tokenizer.fix_mistral_regex,
        eval_corpus=config.corpus.as_configured(),
        headline_metric=headline_metric(totals.openings),
        totals=FertilityTotals(docs=totals.docs, words=totals.words, tokens=totals.tokens, chars=totals.chars),
        metrics=FertilityMetrics(
            fertility=totals.tokens / totals.words,
            chars_per_token=totals.chars / totals.tokens,
            unique_tokens_used=len(totals.used_ids),
            vocab_coverage=len(totals.used_ids) / vocab_size,
        ),
        corpus_stats=totals.corpus_stats,
        elapsed_sec=round(time.perf_counter() - started, 3),
    )
