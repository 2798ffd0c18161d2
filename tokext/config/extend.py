"""Keys of `tokext extend`."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from tokext.artifacts import ModelRef
from tokext.config.base import Config, LoadsModel
from tokext.config.corpus import ENGLISH_SAMPLE, CorpusConfig
from tokext.config.targets import NamesTargets
from tokext.errors import TokextError
from tokext.languages import Language, resolve_language

# Ten times the largest vocabularies in use.
Budget = Annotated[int, Field(gt=0, le=10_000_000)]


class ExtendOptions(Config):
    """The keys of `extend` that are also the pipeline's `extend` block."""

    method: Literal["add", "replace", "expand"] = Field("add", description="How the new tokens enter the vocabulary.")
    extension_size: Budget = Field(30_000, description="The budget: how many tokens to add.")
    script_normalizer: str | None = Field(None, description="Clean-up of the training text. Beats the profile.")
    remove_script: str | None = Field(None, description="The target scripts, as a comma list. Beats the profile.")
    pretokenizer: Literal["auto", "keep", "repair"] = Field(
        "auto", description="What to do with a split pattern that cuts the target script's words."
    )
    target_script_only: bool = Field(False, description="Learn only tokens that are in the target language.")
    multiword_fraction: float = Field(
        0, ge=0, lt=1, description="The share of the budget for tokens that cross spaces."
    )
    multiword_max_words: int = Field(4, ge=2, le=16, description="The most words in one token.")
    multiword_sample_chars: PositiveInt = Field(30_000_000, description="How much running text they are learned from.")
    max_distinct_words: int = Field(10_000_000, ge=2, description="Beyond this many, the rarest words are dropped.")
    batch_size: PositiveInt = Field(1000, description="Documents counted between checks on memory.")

    @model_validator(mode="after")
    def _multiword_needs_merges_and_a_pattern(self) -> Self:
        if self.multiword_fraction and self.pretokenizer == "keep":
            cause = "`multiword_fraction` edits the split pattern, which `pretokenizer=keep` forbids"
            raise TokextError("invalid_value", cause, "Drop one of them.")
        if self.multiword_fraction and self.method == "expand":
            raise TokextError("invalid_value", "`expand` has no merges to cross spaces with", "Use `add` or `replace`.")
        return self

    @property
    def multiword_budget(self) -> int:
        """How many of the new tokens are to cross spaces."""
        return round(self.extension_size * self.multiword_fraction)

    def target_language(self, language: str | None) -> Language:
        """The profile of `language`, with `script_normalizer` and `remove_script` overriding it."""
        return resolve_language(language, self.script_normalizer, self.remove_script)


class ExtendConfig(NamesTargets, ExtendOptions, LoadsModel):
    """All keys of `tokext extend`: the options, the base, the corpora and the output folder."""

    model_id: str = Field(min_length=1, description="The base: a Hub id or a folder.")
    retention_corpus: CorpusConfig = Field(ENGLISH_SAMPLE, description="Text whose ids ought not to change.")
    output_dir: str = Field("output/tokenizer", min_length=1, description="The result goes in `output_dir/<method>`.")

    @model_validator(mode="after")
    def _each_language_keeps_its_profile(self) -> Self:
        self.check_no_overrides(self.script_normalizer, self.remove_script)
        return self

    @property
    def target_languages(self) -> list[Language]:
        """The language of each of `targets`."""
        return [self.target_language(target.language) for target in self.targets]

    @property
    def base(self) -> ModelRef:
        """The model whose tokenizer is extended."""
        return self.model_ref(self.model_id)
