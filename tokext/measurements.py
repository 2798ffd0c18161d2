"""The texts that models are judged on, and what one model does on them.

ZenML stores `EvalSet` and `Measurement` by import path, so they keep their names and this module.
"""

from typing import Any

from pydantic import Field

from tokext.artifacts import (
    BpbReport,
    Documents,
    FertilityMetrics,
    FertilityReport,
    FertilityTotals,
    ModelSize,
    Record,
    Report,
    TokenUse,
)
from tokext.formats.comparison import Headline, Role


class EvalText(Record):
    """The documents of one evaluation text, why they are measured, and where they came from."""

    documents: list[str]
    role: Role
    language: str
    """A profile's name, or else the text's key in the config."""
    source: dict[str, Any]
    """The keys of its corpus block, with those of `holdout` under `held_out` if it was held out of that corpus."""

    @property
    def corpus(self) -> Documents:
        """The text in the form that the stages take."""
        return Documents(self.documents, self.source)

    @property
    def cap(self) -> int:
        """The limit that its source sets on the number of documents, or 0."""
        if "held_out" in self.source:
            return int(self.source["held_out"]["max_docs"])
        return int(self.source.get("samples") or self.source.get("num_docs") or 0)


class EvalSet(Report):
    """Every text that a run is measured on, by key. The first language's is `target`, and comes first."""

    texts: dict[str, EvalText]

    @property
    def scored(self) -> dict[str, Documents]:
        """The texts that models are scored on, and so that nothing may learn from."""
        return {key: text.corpus for key, text in self.texts.items() if text.role != "counted"}


class TokenCounts(Record):
    """A text's size in tokens, words and characters, document by document."""

    tokens: list[int]
    words: list[int]
    chars: list[int]
    distinct_tokens: int
    seconds: float
    """How long the counting took."""
    later_half_uses: int | None = None
    """How often the later half of any new tokens occurs: about what the last doubling of the budget saved."""


class Scores(Record):
    """A model's loss on a text, as a report and document by document."""

    report: BpbReport
    bits: list[float]
    num_bytes: list[int]
    probe_bits: list[float] = Field([])
    """After the last step of the probe, if there was one."""

    @property
    def bpb(self) -> float:
        """Bits per byte over the whole text."""
        return sum(self.bits) / sum(self.num_bytes)


class Writing(Record):
    """What a model wrote from a text's openings, and which of its answers have each fault."""

    openings: list[str]
    answers: list[str]
    """Sampled at temperature 1."""
    greedy: list[str]
    """A few of the likeliest characters after each distinct opening."""
    broken: list[bool]
    loops: list[bool]
    leaves: list[bool]
    strays: list[bool]
    blank: list[bool]


class Speed(Record):
    """How long a model took to read some passages of a text, and to write as many tokens as some others have."""

    read_chars: list[int]
    read_seconds: list[float]
    written_chars: list[int]
    written_seconds: list[float]


class TaskScore(Record):
    """A model's score by one metric of a task."""

    value: float
    examples: list[float]
    """Each example's, if the score is their mean."""
    higher_is_better: bool


class Measurement(Report):
    """One model on an `EvalSet`: its tokens on every text and, once it has been scored, its loss."""

    label: str
    model_id: str
    vocab_size: int
    fix_mistral_regex: bool
    headline_metric: Headline
    counts: dict[str, TokenCounts]
    scores: dict[str, Scores] = Field({})
    writing: dict[str, Writing] = Field({})
    speed: dict[str, Speed] = Field({})
    tasks: dict[str, TaskScore] = Field({})
    use: TokenUse
    """Examples from the first text, for the report."""
    model_size: ModelSize | None = None
    """Known for a base whose config gives it."""

    def fertility_report(self, key: str, text: EvalText) -> FertilityReport:
        """Its counts on one text, in the form that `evaluate` reports."""
        counts = self.counts[key]
        totals = FertilityTotals(
            docs=len(counts.tokens), words=sum(counts.words), tokens=sum(counts.tokens), chars=sum(counts.chars)
        )
        return FertilityReport(
            label=self.label,
            tokenizer=self.model_id,
            vocab_size=self.vocab_size,
            fix_mistral_regex=self.fix_mistral_regex,
            eval_corpus=text.source,
            headline_metric=self.headline_metric,
            totals=totals,
            metrics=FertilityMetrics(
                fertility=totals.tokens / totals.words,
                chars_per_token=totals.chars / totals.tokens,
                unique_tokens_used=counts.distinct_tokens,
                vocab_coverage=counts.distinct_tokens / self.vocab_size,
            ),
            corpus_stats={},
            elapsed_sec=counts.seconds,
        )
