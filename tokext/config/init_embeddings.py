"""The keys of `tokext init_embeddings`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tokext.config.base import Config, LoadsModel
from tokext.config.corpus import CorpusConfig
from tokext.config.device import Device
from tokext.errors import TokextError
from tokext.languages import Language


def _also_spelled(**spellings: str) -> BeforeValidator:
    return BeforeValidator(lambda value: spellings.get(value, value) if isinstance(value, str) else value)


Averaging = Literal["uniform", "char_weighted", "max_char", "bert_weighted", "gemma_weighted"]
Dtype = Annotated[
    Literal["auto", "float32", "float16", "bfloat16"], _also_spelled(fp32="float32", fp16="float16", bf16="bfloat16")
]


class EngineOptions(Config):
    num_samples: NonNegativeInt = Field(10, description="How many new rows to describe in the log.")

    @property
    def needs_gpu(self) -> bool:
        """Whether the engine runs a model, and so should get a GPU on a cluster."""
        return False

    @property
    def corpora(self) -> dict[str, CorpusConfig]:
        """By key, like the other inputs below. The pipeline fingerprints and pins them all."""
        return {key: value for key, value in self if isinstance(value, CorpusConfig)}

    def models(self, language: Language | None) -> dict[str, str]:
        """The auxiliary models in use. Each has a `revision_key` beside its own."""
        return {}


def revision_key(model_key: str) -> str:
    return model_key.removesuffix("model") + "revision"


class BaselineOptions(EngineOptions):
    mode: Annotated[Literal["hf_default", "mean_all", "mean_target"], _also_spelled(mean_hindi="mean_target")] = Field(
        "mean_target",
        description="`hf_default` draws as `resize_token_embeddings` does; `mean_all` is the mean of the trained rows; "
        "`mean_target` (or `mean_hindi`) is the mean of the target script's.",
    )
    norm_correction: bool = Field(True, description="Rescale new input rows to the median norm, unless they are tied.")
    seed: int = Field(0, ge=0, lt=2**64, description="Seeds the draws of `hf_default`.")


class SubwordOptions(EngineOptions):
    input_averaging: Averaging = Field(
        "uniform",
        description="How a token's pieces are weighted in its input row. The last two choices are not available.",
    )
    output_averaging: Averaging = Field("uniform", description="The same for its output row, and for a tied row.")
    input_norm_correction: bool = Field(True, description="Rescale new input rows to the base's median norm.")
    output_norm_correction: bool = Field(False, description="Rescale new output rows to the base's median norm.")
    input_target_norm: bool = Field(
        True, description="Take the input median over the target script's rows. Also spelled `input_hindi_norm`."
    )
    output_target_norm: bool = Field(
        False, description="Take the output median over the target script's rows. Also spelled `output_hindi_norm`."
    )
    temperature: PositiveFloat = Field(0.1, description="Softmax temperature, for weightings by similarity only.")
    bert_model: str | None = Field(None, description="An encoder, for weightings by similarity only.")
    gemma_model: str | None = Field(None, description="A decoder, for weightings by similarity only.")

    @model_validator(mode="before")
    @classmethod
    def _old_spellings(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = dict(data)
        for side in ("input", "output"):
            old, new = f"{side}_hindi_norm", f"{side}_target_norm"
            if (value := data.pop(old, None)) is None:
                continue
            if data.get(new) is not None and str(data[new]).lower() != str(value).lower():
                raise TokextError("invalid_value", f"`{new}` and its alias `{old}` disagree", "Set only one.")
            data[new] = value
        return data


class CalibratedOptions(EngineOptions):
    corpus: CorpusConfig | None = Field(None, description="Target text to fit on. Unset: in the pipeline, `corpus`.")
    retention_corpus: CorpusConfig | None = Field(
        None, description="Text in the languages to keep, where the new tokens must stay unlikely. Required."
    )
    tokens: PositiveInt | None = Field(
        None, description="Target tokens to run through the model. Unset: 16 for each new token, and at least 16,000."
    )
    seed: NonNegativeInt = Field(0, description="Seeds the choice and order of the text.")
    device: Device = Field("auto", description="`auto`, `cpu`, `mps`, `cuda` (all visible GPUs) or `cuda:N`.")

    @property
    def needs_gpu(self) -> bool:
        return self.device != "cpu"

    def budget(self, new_tokens: int) -> int:
        return self.tokens or 16 * max(new_tokens, 1000)


def calibrating_on(corpus: Any, keys: Mapping[str, Any]) -> Mapping[str, Any]:
    """The keys of an `InitOptions`, with `corpus` for a `calibrated` block that is in use and names none."""
    block = keys.get("calibrated") or {}
    if keys.get("method") != "calibrated" or not isinstance(block, Mapping) or block.get("corpus"):
        return keys
    return {**keys, "calibrated": {**block, "corpus": corpus}}


class InitOptions(Config):
    dtype: Dtype = Field("auto", description="The dtype of the weights; `auto` keeps each tensor's.")
    method: Literal["baseline", "subword", "calibrated"] = Field("subword", description="The engine that fills the new rows.")
    pad_to_multiple_of: PositiveInt = Field(128, description="Pad the rows to a multiple of this; 1 adds none.")
    untie: bool = Field(False, description="Give a model with tied embeddings a head of its own.")
    baseline: BaselineOptions = Field(default_factory=BaselineOptions, description="Keys of `method=baseline`.")
    subword: SubwordOptions = Field(default_factory=SubwordOptions, description="Keys of `method=subword`.")

    calibrated: CalibratedOptions = Field(default_factory=CalibratedOptions, description="Keys of `method=calibrated`.")
    focus: dict[str, Any] | None = Field(None, description="Ignored, so that files which hold this block load.")

    @model_validator(mode="after")
    def _averaging_is_available(self) -> Self:
        """A file may name the others in a block that its `method` doesn't use."""
        for averaging in (self.subword.input_averaging, self.subword.output_averaging):
            if self.method == "subword" and averaging in ("bert_weighted", "gemma_weighted"):
                remedy = "Use `uniform`, `char_weighted` or `max_char`."
                raise TokextError("unknown_method", f"this release has no `{averaging}` averaging", remedy)
        return self

    @model_validator(mode="after")
    def _calibration_has_text(self) -> Self:
        for key in ("corpus", "retention_corpus"):
            if self.method == "calibrated" and key not in self.calibrated.corpora:
                remedy = f"Set `calibrated.{key}.path` or `calibrated.{key}.hf_dataset`."
                raise TokextError("corpus_source_unset", f"`method=calibrated` needs a `{key}` to fit on", remedy)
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
    base_model: str = Field(min_length=1, description="Hub id or folder of the model whose tokenizer was extended.")
    extended_tokenizer: str = Field(min_length=1, description="The folder that holds the extended tokenizer.")
    output_dir: str = Field(min_length=1, description="Where the checkpoint goes.")
    language: str | None = Field(None, description="The target language. Unset: read from the tokenizer's folder.")
    arm: Literal["add", "replace"] | None = Field(
        None, description="`add` (for `add` and `expand`) or `replace`. Unset: read from the tokenizer's folder."
    )
