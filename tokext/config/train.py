"""The keys of `tokext train`, and of the pipeline's block of that name."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tokext.config.base import Config, LoadsModel, OneOrMore
from tokext.config.corpus import CorpusConfig
from tokext.config.targets import LanguageConfig
from tokext.errors import TokextError
from tokext.storage.urls import redact

Layers = Literal["all", "outer", "none"]


class ReplayConfig(Config):
    """The text on which the model is held to what it predicted before training."""

    share: float = Field(0.33, ge=0, lt=1, description="Its share of each step's sequences; 0 is no replay.")
    corpora: dict[str, CorpusConfig] = Field({}, description="By name, your own text to stay good at.")
    max_written_tokens: NonNegativeInt = Field(2_000_000, description="The most replay text that the base writes.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.corpora and not self.share:
            raise TokextError("invalid_value", "`corpora` is set, and `share` is 0", "Remove one.")
        if self.share and not (self.corpora or self.max_written_tokens):
            raise TokextError("invalid_value", "replay has no text", "Set `corpora`, or `share=0`.")
        return self


class TrainOptions(Config):
    """The keys that the stage and the pipeline share."""

    tokens: PositiveInt | None = Field(None, description="The budget of target text. Unset: one pass.")
    sequence_length: PositiveInt | None = Field(None, description="Unset: 128 to 2,048, by the budget.")
    batch_size: PositiveInt | None = Field(None, description="Sequences in a step, on all GPUs. Unset: by the budget.")
    seed: NonNegativeInt = Field(0, description="Seeds the choice and order of the text.")
    layers: Layers = Field("outer", description="What trains besides the new rows. `outer`: two layers at each end.")
    learning_rate: PositiveFloat | None = Field(None, description="Of the layers. Unset: by the width and budget.")
    new_rows_learning_rate: PositiveFloat | None = Field(None, description="Unset: by the rows' size and the budget.")
    replay: ReplayConfig = Field(default_factory=ReplayConfig, description="Text to stay good at.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto`, `cpu` or `cuda`.")
    gpus: PositiveInt = Field(1, description="GPUs on each node. With `device=cpu`, processes.")
    nodes: PositiveInt = Field(1, description="Machines, or pods.")
    trainer: dict[str, Any] = Field({}, description="Any other `TrainingArguments`.")

    @model_validator(mode="after")
    def _has_room_for_replay(self) -> Self:
        if self.batch_size == 1 and self.replay.share:
            cause = "a step of one sequence has no room for replay"
            raise TokextError("invalid_value", cause, "Raise `batch_size`, or set `replay.share=0`.")
        return self

    @property
    def processes(self) -> int:
        """How many processes train, on all nodes."""
        return self.gpus * self.nodes


class TrainConfig(TrainOptions, LoadsModel):
    """The keys of `train`: an extended checkpoint, its text, and where the result goes."""

    model: str = Field(min_length=1, description="The extended checkpoint: a folder or a `models:/` URI.")
    base_model: str | None = Field(None, description="Writes the replay text. Unset: `model` without its new tokens.")
    corpus: CorpusConfig | None = Field(None, description="The text to train on.")
    eval_corpus: CorpusConfig | None = Field(None, description="Text to score on the way, and never to train on.")
    languages: dict[str, LanguageConfig] = Field({}, description="In place of `corpus`, as for `extend`.")
    token_files: OneOrMore = Field([], description="In place of `corpus`: folders that `tokenize` wrote.")
    output_dir: str = Field(min_length=1, description="Where the trained checkpoint goes.")
    work_dir: str | None = Field(None, description="A folder or URL to resume from. Unset: `OUTPUT_DIR.work`.")
    node_rank: NonNegativeInt = Field(0, description="This machine's number, from 0.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        sources = [key for key in ("corpus", "languages", "token_files") if getattr(self, key)]
        if not sources:
            remedy = "Set `corpus.path`, `languages` or `token_files`."
            raise TokextError("corpus_source_unset", "there is no text to train on", remedy)
        if len(sources) > 1:
            raise TokextError("corpus_source_conflict", f"`{sources[0]}` and `{sources[1]}` are set", "Remove one.")
        if self.node_rank >= self.nodes:
            raise TokextError("invalid_value", f"`node_rank` can't be {self.node_rank}", "It should be below `nodes`.")
        for location in (*self.token_files, self.work_dir or ""):
            if redact(location) != location:
                cause = f"{redact(location)} holds credentials, which would be stored with the job"
                raise TokextError("invalid_value", cause, "Put them in the environment.")
        return self


class TrainBlock(TrainOptions):
    """The pipeline's last part, which trains a result that passed its gates."""

    control: bool = Field(False, description="Also train the unextended base on the same text, and report both.")
