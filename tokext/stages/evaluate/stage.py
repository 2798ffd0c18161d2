"""Fertility: how many tokens a tokenizer spends on a corpus."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tqdm import tqdm

from tokext.artifacts import Documents, FertilityMetrics, FertilityReport, FertilityTotals
from tokext.compute.cores import using_workers
from tokext.config.evaluate import BATCH_SIZE, MAX_DISTINCT_CHUNKS, EvaluateConfig
from tokext.corpus.chunk_table import load_compiled_code
from tokext.corpus.parallel import ParallelCorpus, Work
from tokext.errors import TokextError
from tokext.languages import lacks_spaces
from tokext.storage.staging import check_report_path, write_report
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.chunking import TokenCounter
from tokext.tokenizer.load import LoadedTokenizer

# The script is judged on the openings of the first documents.
_SAMPLE_DOCS = 200
_SAMPLE_CHARS = 500


@dataclass
class _Read:
    """How much text has gone by, and how its first documents open."""

    docs: int = 0
    chars: int = 0
    openings: list[str] = field(default_factory=list)

    def watch(self, texts: Iterator[str]) -> Iterator[str]:
        for text in texts:
            self.docs += 1
            self.chars += len(text)
            if self.docs <= _SAMPLE_DOCS:
                self.openings.append(text[:_SAMPLE_CHARS])
            yield text

    def add(self, later: "_Read") -> None:
        self.docs += later.docs
        self.chars += later.chars
        self.openings += later.openings[: _SAMPLE_DOCS - len(self.openings)]


def evaluate(config: EvaluateConfig) -> FertilityReport:
    """Measure a tokenizer on a corpus, and write the report to `config.output` if that is set."""
    check_report_path(config.output, "fertility_definition")
    corpus = ParallelCorpus(config.corpus)
    with using_workers(config.workers) as workers:
        report = _measure(
            load_as_written(config.model_ref(config.tokenizer)),
            lambda work: corpus.scan(work, workers),
            config.corpus.as_configured(),
            name=config.tokenizer,
            label=config.label or config.tokenizer,
            batch_size=config.batch_size,
            max_chunks=config.max_distinct_chunks,
        )
    report = report.model_copy(update={"corpus_stats": dict(corpus.stats)})
    if config.output:
        write_report(config.output, report.model_dump(mode="json"))
    return report


def measure_fertility(tokenizer: LoadedTokenizer, documents: Documents, *, name: str, label: str) -> FertilityReport:
    """Measure a loaded tokenizer on text in memory. `name` becomes the report's `tokenizer`."""
    return _measure(tokenizer, lambda work: work(iter(documents.texts)), documents.source, name=name, label=label)


def headline_metric(texts: Sequence[str]) -> Literal["fertility", "chars_per_token"]:
    """Tokens per word says little where spaces don't mark words."""
    openings = "\n".join(text[:_SAMPLE_CHARS] for text in texts[:_SAMPLE_DOCS])
    return "chars_per_token" if lacks_spaces(openings) else "fertility"


def _measure(
    tokenizer: LoadedTokenizer,
    scan: Callable[[Work[Any]], Iterable[Any]],
    source: dict[str, Any],
    *,
    name: str,
    label: str,
    batch_size: int = BATCH_SIZE,
    max_chunks: int = MAX_DISTINCT_CHUNKS,
) -> FertilityReport:
    started = time.perf_counter()
    counter, read = TokenCounter(tokenizer, batch_size, max_chunks), _Read()

    def work(texts: Iterator[str]) -> Iterator[Any]:
        own = _Read()
        yield from counter.cut(own.watch(texts))
        yield own

    load_compiled_code()
    with tqdm(desc=f"Fertility of {label}", unit=" docs", disable=None, leave=False) as progress:
        for result in scan(work):
            if isinstance(result, _Read):
                read.add(result)
                progress.update(result.docs)
            else:
                counter.add(result)
    tally = counter.total()
    if not tally.words:
        raise TokextError("empty_corpus", "the text to measure on holds no words", "Check the corpus and its filters.")
    if not tally.tokens:
        raise TokextError("no_tokens", f"{name} makes no tokens of the text", "Check that it is the right tokenizer.")
    vocab_size = len(tokenizer.hf)
    return FertilityReport(
        label=label,
        tokenizer=name,
        vocab_size=vocab_size,
        fix_mistral_regex=tokenizer.fix_mistral_regex,
        eval_corpus=source,
        headline_metric=headline_metric(read.openings),
        totals=FertilityTotals(docs=read.docs, words=tally.words, tokens=tally.tokens, chars=read.chars),
        metrics=FertilityMetrics(
            fertility=tally.tokens / tally.words,
            chars_per_token=read.chars / tally.tokens,
            unique_tokens_used=len(tally.used_ids),
            vocab_coverage=len(tally.used_ids) / vocab_size,
        ),
        corpus_stats={},
        elapsed_sec=round(time.perf_counter() - started, 3),
    )
