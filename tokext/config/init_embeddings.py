"""The keys of `tokext init_embeddings`."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from tokext.artifacts import ModelRef
from tokext.config.base import Config, LoadsModel
from tokext.config.engines import (
    BaselineOptions,
    CalibratedOptions,
    EngineOptions,
    FocusOptions,
    SubwordOptions,
    also_spelled,
)

Dtype = Annotated[
    Literal["auto", "float32", "float16", "bfloat16"], also_spelled(fp32="float32", fp16="float16", bf16="bfloat16")
]


class InitOptions(Config):
    """The keys of `init_embeddings` that a pipeline's block takes too: the engine and the checkpoint's form."""

    dtype: Dtype = Field("auto", description="The dtype of the weights; `auto` keeps each tensor's.")
    method: Literal["baseline", "subword", "focus", "calibrated"] = Field(
        "subword", description="The engine that fills the new rows."
    )
    pad_to_multiple_of: PositiveInt = Field(128, description="Pad the rows to a multiple of this; 1 adds none.")
    untie: bool = Field(False, description="Give a model with tied embeddings a head of its own.")
    baseline: BaselineOptions = Field(default_factory=BaselineOptions, description="Keys of `method=baseline`.")
    subword: SubwordOptions = Field(default_factory=SubwordOptions, description="Keys of `method=subword`.")
    focus: FocusOptions = Field(default_factory=FocusOptions, description="Keys of `method=focus`.")
    calibrated: CalibratedOptions = Field(default_factory=CalibratedOptions, description="Keys of `method=calibrated`.")

    @model_validator(mode="after")
    def _engine_is_complete(self) -> Self:
        self.engine_options.check_complete()
        return self

    @property
    def engine_options(self) -> EngineOptions:
        """The block that `method` selects."""
        options: EngineOptions = getattr(self, self.method)
        return options

    @property
    def needs_gpu(self) -> bool:
        return self.engine_options.needs_gpu


class InitEmbeddingsConfig(InitOptions, LoadsModel):
    """The config of `init_embeddings`: its options, with the model, the tokenizer and the output folder."""

    base_model: str = Field(min_length=1, description="Hub id or folder of the model whose tokenizer was extended.")
    extended_tokenizer: str = Field(min_length=1, description="The folder that holds the extended tokenizer.")
    output_dir: str = Field(min_length=1, description="Where the checkpoint goes.")
    language: str | None = Field(None, description="The target language. Unset: read from the tokenizer's folder.")
    arm: Literal["add", "replace"] | None = Field(
        None, description="`add` (for `add` and `expand`) or `replace`. Unset: read from the tokenizer's folder."
    )

    @property
    def base(self) -> ModelRef:
        """The model to resize."""
        return self.model_ref(self.base_model)
