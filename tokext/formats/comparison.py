"""Two models' figures on the same texts, and the facts that those figures rest on, as reports store them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

TARGET, RETENTION = "target", "retention"
"""The keys of the two evaluation texts that every run has: its first language's, and that of `retention_corpus`."""
Role = Literal["target", "inherited", "retention", "counted"]
"""Why a text is measured: the run extends for it, the base was extended for it earlier, it is to be kept, or a sweep
only counts its tokens."""
Headline = Literal["fertility", "chars_per_token"]
"""The token metric to lead with. Tokens per word says little where spaces don't mark words."""
Fraction = tuple[Sequence[float], Sequence[float]]
"""A metric's numerator and denominator in each document. Its value is the ratio of their sums."""


class Change(BaseModel, frozen=True):
    """A difference, and its 95% interval. It is relative, except between two shares or two scores of a task."""

    value: float
    low: float
    high: float

    @property
    def is_tie(self) -> bool:
        """Whether the interval includes zero."""
        return self.low <= 0 <= self.high


class Figure(BaseModel, frozen=True):
    """One metric on one text: the first model's value, the second's, and the change between them."""

    before: float
    after: float
    change: Change

    @property
    def ratio(self) -> float:
        """The second model's value as a multiple of the first's."""
        return self.after / self.before


class Answers(BaseModel, frozen=True):
    """What two models wrote after one opening."""

    opening: str
    before: str
    after: str


class TaskComparison(BaseModel, frozen=True):
    """Two models' scores by one metric of a task."""

    figure: Figure
    has_interval: bool
    """False if the score is no mean over examples. The ends of its change then mean nothing."""
    higher_is_better: bool


class Difference(BaseModel, frozen=True):
    """A figure on which the second model is clearly better or worse than the first."""

    subject: str
    """The key of a text, or the name of a task's metric."""
    metric: str
    figure: Figure
    is_better: bool


class TextComparison(BaseModel, frozen=True):
    """A text's figures by metric. Those of a model are absent until it has been scored."""

    name: str
    """What a reader calls the text, such as `Hindi`."""
    role: Role
    figures: dict[str, Figure]
    samples: int = 0
    """How many answers each model wrote from its openings."""
    examples: list[Answers] = []
    """A few of those, the second model's faulty ones first."""
    agreement: Change | None = None
    """The share of openings that both go on from in the same way, under greedy decoding."""

    @property
    def token_reduction(self) -> float:
        """The share of the first model's tokens that the second saves."""
        return 1 - self.figures["fertility"].ratio

    @property
    def bpb(self) -> Figure | None:
        """Its bits per byte, if the models were scored on it."""
        return self.figures.get("bpb")


class Comparison(BaseModel, frozen=True):
    """How a result differs from a reference on each text. Gates, verdicts, tables and metrics all come from it."""

    texts: dict[str, TextComparison]
    """By key, the first target language first."""
    headline_metric: Headline
    tasks: dict[str, TaskComparison] = {}

    @property
    def first(self) -> TextComparison:
        """The text whose figures are the headline."""
        return next(iter(self.texts.values()))

    @property
    def targets(self) -> dict[str, TextComparison]:
        """The texts of the languages that were added."""
        return {key: text for key, text in self.texts.items() if text.role == "target"}

    @property
    def kept(self) -> dict[str, TextComparison]:
        """The texts that must not get worse."""
        return {key: text for key, text in self.texts.items() if text.role in ("inherited", "retention")}

    @property
    def names(self) -> dict[str, str]:
        """What to call each text, by its key."""
        return {key: text.name for key, text in self.texts.items()}

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each text that is gated, by its key."""
        return {key: text.role for key, text in self.texts.items() if text.role != "counted"}


class TextFacts(BaseModel, frozen=True):
    """An evaluation text's language, source and size and, if tokens were learned for it, those of its corpus."""

    name: str
    """What a reader calls it: its language, such as `Hindi`, or else its file or its key in the config."""
    source: str
    held_out: bool = False
    """Whether it is a part of `source` that was kept from training."""
    docs: int = 0
    words: int = 0
    """With `docs`, the text whose tokens were counted."""
    scored_docs: int = 0
    scored_bytes: int = 0
    """With `scored_docs`, the text whose bits per byte were measured."""
    corpus: str = ""
    training_docs: int = 0
    training_words: int = 0
    weight: float = 1
    last_doubling_gain: float | None = None
    """The share that the later half of the new tokens saves, of the tokens that the text takes without them."""


class RunFacts(BaseModel, frozen=True):
    """The texts and the time of a run, with the settings on which its verdict's advice depends."""

    measured_at: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    texts: dict[str, TextFacts] = {}
    """By the name that their metrics have."""
    keys: dict[str, Any] = {}
    """The run's keys as configured, without `cluster` and without credentials, from which to word the next command."""
    arguments: list[str] = []
    """Those of `tokext run` that give the keys, if the run was started with a config file."""
    multiword_tokens: int = 0
    other_languages: dict[str, float] = {}
    """If tokens were removed, the change in tokens on the bundled paragraph in each language."""
    has_size: bool = False
    """Whether tokens were removed to meet a `vocab_size`."""
    may_restrict_script: bool = False
    """Whether `target_script_only` is off, and could be turned on."""
    given_tokenizer: bool = False
    """Whether the vocabulary came from the key `tokenizer`, so that nothing was learned."""
    is_demo: bool = False
    """Whether the tokens were learned from a bundled sample."""
    guarded_version: str | None = None
    """The URI of a version whose ids the result would change, if it failed `keep_ids`."""
    displaced_version: int | None = None
    """The number of a version with other ids, from which the result took `ready`."""
    notes: list[str] = []
    """Sentences for the reader on what no gate judges."""
