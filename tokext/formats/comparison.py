"""Two models' figures on the same texts, as reports store them."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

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
    """A relative difference, and its 95% interval."""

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


class TextComparison(BaseModel, frozen=True):
    """A text's figures by metric. Those of a model are absent until it has been scored."""

    name: str
    """What a reader calls the text, such as `Hindi`."""
    role: Role
    figures: dict[str, Figure]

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
