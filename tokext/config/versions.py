"""Keys of the commands that register, list and promote versions."""

import re
from typing import Literal

from pydantic import Field, field_validator

from tokext.config.base import Config
from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.model_names import ModelName
from tokext.config.pipeline import GenerationConfig, TrainedLimits, check_text_names


class TrainedGatesConfig(TrainedLimits):
    """The gates of `register`."""

    on_failure: Literal["fail", "register"] = Field("fail", description="After a failed gate: exit 1, or exit 0.")


class RegisterConfig(Config):
    """A checkpoint that was trained from a registered version, and how to score it."""

    path: str = Field(min_length=1, description="The trained checkpoint's folder: the command's first argument.")
    parent: str = Field(description="The version that it was trained from: `model_uri` in `handoff.json`.")
    alias: str = Field("trained", description="The alias to give it, if it passes its gates.")
    base_model: str | None = Field(None, description="The original base, if it has moved. Unset: the recorded one.")
    eval_corpus: CorpusConfig | None = Field(None, description="Target text to score on. Unset: the parent's.")
    retention_corpus: CorpusConfig | None = Field(None, description="Text to stay as good on. Unset: the parent's.")
    retention_corpora: dict[str, CorpusConfig] = Field(
        {}, description="By name, further text to keep. It adds to the parent's, or replaces that of the same name."
    )
    gates: TrainedGatesConfig = Field(default_factory=TrainedGatesConfig, description="What the alias needs.")
    eval_init: ScoringOptions = Field(
        default_factory=ScoringOptions, description="How to score. `max_docs` and the window default to the parent's."
    )
    generation: GenerationConfig = Field(default_factory=GenerationConfig, description="What the model writes.")
    trust_remote_code: bool = Field(False, description="Run Python code that ships with the model.")

    @field_validator("retention_corpora")
    @classmethod
    def _have_usable_names(cls, corpora: dict[str, CorpusConfig]) -> dict[str, CorpusConfig]:
        check_text_names("retention_corpora", corpora, ["parent"])
        return corpora

    @field_validator("alias")
    @classmethod
    def _is_free(cls, alias: str) -> str:
        if alias.lower() in ("ready", "candidate", "latest") or not re.fullmatch(r"(?![vV]\d+$)[\w-]{1,255}", alias):
            raise ValueError("It should be letters, digits, `_` and `-`, and not ready, candidate, latest or v1, v2, …")
        return alias


class VersionsConfig(Config):
    """Which registered model to list."""

    name: ModelName | None = Field(None, description="The registered model: the command's first argument. Unset: all.")


class PromoteConfig(Config):
    """The version that is to have `ready`."""

    model: str = Field(description="`models:/NAME/VERSION`: the command's first argument.")
    reason: str = Field("", max_length=500, description="Why, for the record.")
    allow_failed: bool = Field(False, description="Promote a version although it failed its gates.")


class RollbackConfig(Config):
    """The model whose last move of `ready` is to be undone."""

    name: ModelName = Field(description="The registered model: the command's first argument.")
    reason: str = Field("", max_length=500, description="Why, for the record.")
