"""`train_summary.json`: what `train` did, and how the loss fell."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from tokext.formats import FORMAT_VERSION

TRAIN_SUMMARY = "train_summary.json"


class Recipe(BaseModel):
    """A run's settings as they are acted on."""

    model_config = ConfigDict(frozen=True)

    layers: Literal["all", "outer", "none"]
    learning_rate: float
    new_rows_learning_rate: float
    sequence_length: int
    batch_size: int
    """The sequences in a step, with the replayed ones."""
    replay_sequences: int
    """Those of them that are replayed."""
    sequences: int
    """Of target text, in the whole run."""
    steps: int
    warmup_steps: int
    decay_steps: int
    seed: int


class CurvePoint(BaseModel):
    """The figures after one step. Step 0 has only scores."""

    step: int
    loss: float | None = None
    """Nats for each token of the step's target text."""
    replay_loss: float | None = None
    """Nats for each token by which the model has departed from what it predicted before training."""
    bpb: dict[str, float] = {}
    """On the opening of each evaluation text, at a few steps."""

    @property
    def metrics(self) -> dict[str, float]:
        """The figures under their names in MLflow."""
        losses = {"loss": self.loss, "replay_loss": self.replay_loss}
        named = {name: value for name, value in losses.items() if value is not None}
        return named | {f"{text}_bpb": value for text, value in self.bpb.items()}


class TrainSummary(BaseModel):
    """The contents of `train_summary.json`."""

    format_version: int = FORMAT_VERSION
    tokens: int
    replay_tokens: int
    steps: int
    tokens_per_second: float
    """Of both kinds, over the time of the steps alone."""
    recipe: Recipe
    trainer: dict[str, Any]
    """The further `TrainingArguments` that the user set."""
    processes: int
    curve: list[CurvePoint]
