"""What the steps of a sweep hand on. ZenML stores these classes by import path, so they keep their names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from tokext.artifacts import RETENTION, TARGET, CheckReport, ModelSize, Price, Record, Report, Role, TokenUse
from tokext.config.sweep import Arm
from tokext.formats.comparison import Change, Comparison, Headline, RunFacts
from tokext.measurements import Measurement


@dataclass(frozen=True)
class ArmFolders:
    """A folder that holds a tokenizer's folder for each arm, under the arm's name."""

    path: Path


class BuiltArm(Record):
    """An arm's `summary.json`, and its tokenizer's measurement."""

    arm: Arm
    summary: dict[str, Any]
    measurement: Measurement


class BuiltArms(Report):
    """The arms that one step built."""

    arms: list[BuiltArm]
    refused: dict[str, str]
    """By name, the arms whose budget or size can't be met, each with the cause and the remedy."""

    @classmethod
    def joined(cls, groups: list[Self]) -> Self:
        """The arms of several steps together."""
        refused = {name: why for group in groups for name, why in group.refused.items()}
        return cls(arms=[arm for group in groups for arm in group.arms], refused=refused)

    def named(self, name: str) -> BuiltArm:
        """The arm of that name."""
        return next(each for each in self.arms if each.arm.name == name)


class ArmResult(Record):
    """An arm's row in the report: its fertility, its cost, and its change against the base and the plainest arm."""

    name: str
    arm: Arm
    training_docs: int
    tokens_spliced: int
    vocab_size: int
    tokens: int
    fertility: float
    chars_per_token: float
    against_base: dict[str, Change]
    """The change in tokens on each text."""
    against_plainest: Change | None
    """Against the first arm of the same budget; unset for that arm, and where `tokens_spliced` differs from its."""
    flag: str | None
    retention_lines_changed: int
    unseen_share: float
    price: Price | None


class EngineResult(Record):
    """An engine's row in the report: its bits per byte, gates and verification."""

    name: str
    options: dict[str, Any]
    metrics: dict[str, float]
    against_best: Change | None
    gates: CheckReport
    verification: CheckReport
    comparison: Comparison | None = None


class Choice(Report):
    """The arms' figures, and the arm to build."""

    arms: list[ArmResult]
    arm: str
    reasons: dict[str, str]


class SweepReport(Choice):
    """What a sweep returns: every arm's and engine's figures, and the recommended config."""

    model_id: str
    language: str
    headline_metric: Headline
    base: dict[str, float]
    engines: list[EngineResult]
    engine: str | None
    gates: CheckReport
    verification: CheckReport | None
    before: TokenUse
    after: TokenUse
    recommended: dict[str, Any]
    """The keys for `tokext run`."""
    warnings: list[str]
    lineage: dict[str, str]
    texts: dict[str, Role] = Field({TARGET: "target", RETENTION: "retention"})
    """The role of each gated text, by the name that its metrics have."""
    facts: RunFacts | None = None
    comparison: Comparison | None = None
    """The recommendation against the base. Reports of 0.1.0 lack it."""

    @property
    def chosen(self) -> ArmResult:
        """The recommended arm's result."""
        return next(result for result in self.arms if result.name == self.arm)


class _TokenCounts(Record):
    """One tokenizer's token counts on the evaluation texts, as 0.1.0 stored them."""

    tokens: dict[str, list[int]]
    """For each text, the tokens of each document."""
    use: TokenUse


class BaseMeasurement(Report):
    """The base's token counts, and the size of the text and of the model, as 0.1.0 stored them."""

    measurement: _TokenCounts
    words: int
    chars: int
    headline_metric: Headline
    model_size: ModelSize | None
    roles: dict[str, Role] = Field({TARGET: "target", RETENTION: "retention"})
    """Of the texts that are gated."""


class _ArmMeasurement(Record):
    """An arm's `summary.json` and token counts."""

    arm: Arm
    summary: dict[str, Any]
    measurement: _TokenCounts


class ArmMeasurements(Report):
    """The measurements of the arms that one step built, as 0.1.0 stored them."""

    arms: list[_ArmMeasurement]


class BlockScores(Report):
    """A model's loss on blocks of documents, as 0.1.0 stored it."""

    bits: dict[str, list[float]]
    """By text; and after a probe's last step, by the text's name with `_probe`."""
    num_bytes: dict[str, list[int]]
