"""The keys of each engine of `init_embeddings`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tokext.config.base import Config
from tokext.config.corpus import CorpusConfig
from tokext.config.device import Device
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.storage.paths import expand_home
from tokext.storage.urls import redact


def also_spelled(**spellings: str) -> BeforeValidator:
    """A validator that maps a value's other spellings to its own."""
    return BeforeValidator(lambda value: spellings.get(value, value) if isinstance(value, str) else value)


Averaging = Literal["uniform", "char_weighted", "max_char", "bert_weighted", "gemma_weighted"]


class EngineOptions(Config):
    """The keys that all engines share, and the outside inputs that an engine's keys name."""

    num_samples: NonNegativeInt = Field(10, description="How many new rows to describe in the log.")

    @property
    def needs_gpu(self) -> bool:
        """Whether the engine runs a model, and so should get a GPU on a cluster."""
        return False

    @property
    def corpora(self) -> dict[str, CorpusConfig]:
        """The corpora in use, by key. The pipeline fingerprints and pins these, and the other inputs below."""
        named = {
            f"{key}.{name}": each for key, value in self if isinstance(value, dict) for name, each in value.items()
        }
        return {key: value for key, value in (dict(self) | named).items() if isinstance(value, CorpusConfig)}

    def models(self, language: Language | None) -> dict[str, str]:
        """The auxiliary models in use. Each has a `revision_key` beside its own."""
        return {}

    @property
    def files(self) -> dict[str, Path]:
        return {}

    @property
    def urls(self) -> dict[str, str]:
        return {}

    def check_complete(self) -> None:
        """Refuse a block that lacks what its engine needs. Only the chosen engine's block is checked."""

    def check_languages(self, names: Sequence[str]) -> None:
        """Refuse a block that would serve only one of a tokenizer's several languages."""


def revision_key(model_key: str) -> str:
    """The key that holds an auxiliary model's revision: `bert_revision` for `bert_model`."""
    return model_key.removesuffix("model") + "revision"


class BaselineOptions(EngineOptions):
    """The keys of `method=baseline`."""

    mode: Annotated[Literal["hf_default", "mean_all", "mean_target"], also_spelled(mean_hindi="mean_target")] = Field(
        "mean_target",
        description="`hf_default` draws as `resize_token_embeddings` does; `mean_all` is the mean of the trained rows; "
        "`mean_target` (or `mean_hindi`) is the mean of the target script's.",
    )
    norm_correction: bool = Field(True, description="Rescale new input rows to the median norm, unless they are tied.")
    seed: int = Field(0, ge=0, lt=2**64, description="Seeds the draws of `hf_default`.")


class SubwordOptions(EngineOptions):
    """The keys of `method=subword`."""

    input_averaging: Averaging = Field("uniform", description="How a token's pieces are weighted in its input row.")
    output_averaging: Averaging = Field("uniform", description="The same for its output row, and for a tied row.")
    input_norm_correction: bool = Field(True, description="Rescale new input rows to the base's median norm.")
    output_norm_correction: bool = Field(False, description="Rescale new output rows to the base's median norm.")
    input_target_norm: bool = Field(
        True, description="Take the input median over the target script's rows. Also spelled `input_hindi_norm`."
    )
    output_target_norm: bool = Field(
        False, description="Take the output median over the target script's rows. Also spelled `output_hindi_norm`."
    )
    temperature: PositiveFloat = Field(0.1, description="Softmax temperature of `bert_weighted` and `gemma_weighted`.")
    bert_model: str | None = Field(None, description="The encoder of `bert_weighted`. Unset: the language's.")
    bert_revision: str | None = Field(None, description="Its Hub branch, tag or commit.")
    gemma_model: str | None = Field(None, description="The decoder whose input table `gemma_weighted` reads.")
    gemma_revision: str | None = Field(None, description="Its Hub branch, tag or commit.")
    device: Device = Field("auto", description="Where those two run: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.")
    batch_size: PositiveInt = Field(128, description="Texts in each of their batches.")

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

    @property
    def needs_gpu(self) -> bool:
        # `gemma_weighted` only looks rows up.
        return self._uses("bert_weighted") and self.device != "cpu"

    def models(self, language: Language | None) -> dict[str, str]:
        named = {
            "bert": self.bert_model or (language.encoder if language else None),
            "gemma": self.gemma_model,
        }
        return {f"{kind}_model": model for kind, model in named.items() if model and self._uses(f"{kind}_weighted")}

    def check_complete(self) -> None:
        if self._uses("gemma_weighted") and not self.gemma_model:
            raise TokextError(
                "missing_key",
                "`gemma_weighted` has no model",
                "Set `subword.gemma_model` to a decoder's Hub id or folder.",
            )

    def _uses(self, averaging: str) -> bool:
        return averaging in (self.input_averaging, self.output_averaging)


class FocusOptions(EngineOptions):
    """The keys of `method=focus`."""

    fasttext_model: str | None = Field(None, description="A fastText `.bin` file. Unset: one is downloaded.")
    fasttext_url: str | None = Field(
        None, description="Where to download from, if there is no such file. Unset: the language's published vectors."
    )
    corpus: CorpusConfig | None = Field(None, description="Text to train vectors on, in place of a file.")
    candidate_pool: Annotated[Literal["target", "all"], also_spelled(hindi="target")] = Field(
        "target", description="The base tokens to draw on: the target script's (also spelled `hindi`), or all."
    )
    sparsemax_temperature: PositiveFloat = Field(0.05, description="Lower draws on fewer tokens.")
    top_contributors: NonNegativeInt = Field(5, description="How many of them to log for each example row.")
    max_tokens: PositiveInt = Field(5_000_000, description="How many tokens of `corpus` to train on.")
    dimensions: PositiveInt = Field(100, description="The size of the trained vectors.")
    epochs: PositiveInt = Field(3, description="Passes over those tokens.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the training.")

    def check_complete(self) -> None:
        if self.fasttext_url and not self.fasttext_url.startswith(("http://", "https://")):
            raise TokextError(
                "invalid_value", "`focus.fasttext_url` is not an HTTP URL", "For a file, set `focus.fasttext_model`."
            )

    def check_languages(self, names: Sequence[str]) -> None:
        if len(names) > 1 and not (self.corpus or self.fasttext_model or self.fasttext_url):
            raise TokextError(
                "missing_fasttext",
                f"published fastText vectors hold one language, but the tokenizer is for {', '.join(names)}",
                "Set `focus.corpus` to text in all of them, or use `method=calibrated`.",
            )

    @property
    def files(self) -> dict[str, Path]:
        if self.corpus or not self.fasttext_model:
            return {}
        if (path := expand_home(self.fasttext_model)).is_file():
            return {"fasttext_model": path.absolute()}
        if self.fasttext_url:
            return {}
        raise TokextError(
            "missing_fasttext",
            f"{redact(self.fasttext_model)} is not a file",
            "Check `focus.fasttext_model`, or set `focus.fasttext_url` or `focus.corpus`.",
        )

    @property
    def urls(self) -> dict[str, str]:
        return {"fasttext_url": self.fasttext_url} if self.fasttext_url and not self.corpus and not self.files else {}


class CalibratedOptions(EngineOptions):
    """The keys of `method=calibrated`."""

    corpus: CorpusConfig | None = Field(None, description="Target text to fit on. Unset: in the pipeline, `corpus`.")
    retention_corpus: CorpusConfig | None = Field(
        None, description="Text in the languages to keep, where the new tokens must stay unlikely. Required."
    )
    other_corpora: dict[str, CorpusConfig] = Field(
        default_factory=dict, description="By name, text of further target languages. Each gets an equal share."
    )
    other_retention_corpora: dict[str, CorpusConfig] = Field(
        default_factory=dict, description="By name, text of further languages to keep. Each is checked on its own."
    )
    tokens: PositiveInt | None = Field(
        None,
        description="Target tokens to run through the model. Unset: 10 for each new token, and at least 16,000; "
        "on CUDA, four times that.",
    )
    seed: NonNegativeInt = Field(0, description="Seeds the choice and order of the text.")
    device: Device = Field("auto", description="`auto`, `cpu`, `mps`, `cuda` (all visible GPUs) or `cuda:N`.")
    dtype: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="The frozen model's dtype during the fit. `auto` is bfloat16 on a GPU that has it."
    )

    @property
    def needs_gpu(self) -> bool:
        return self.device != "cpu"

    def check_complete(self) -> None:
        for key in ("corpus", "retention_corpus"):
            if key not in self.corpora:
                remedy = f"Set `calibrated.{key}.path` or `calibrated.{key}.hf_dataset`."
                raise TokextError("corpus_source_unset", f"`method=calibrated` needs a `{key}` to fit on", remedy)

    def budget(self, new_tokens: int, on_cuda: bool = False) -> tuple[int, int]:
        """How many target tokens go through the model, and how many times a CPU's step may hold.

        A step grows only as far as leaves the fit as many updates as a CPU makes by default.
        """
        usual, most = max(10 * new_tokens, 16_000), 4 if on_cuda else 1
        tokens = self.tokens or usual * most
        return tokens, min(max(tokens // usual, 1), most)
