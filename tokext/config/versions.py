"""Keys of `tokext register` and `tokext versions`."""

import re

from pydantic import Field, field_validator

from tokext.config.base import Config
from tokext.config.corpus import ENGLISH_SAMPLE, CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.model_names import ModelName


class RegisterConfig(Config):
    """A checkpoint that was trained from a registered version, and how to score it."""

    path: str = Field(min_length=1, description="The trained checkpoint's folder: the command's first argument.")
    parent: str = Field(description="The version that it was trained from: `model_uri` in `handoff.json`.")
    alias: str = Field("trained", description="The alias to give it.")
    base_model: str | None = Field(None, description="The original base, if it has moved. Unset: the recorded one.")
    eval_corpus: CorpusConfig | None = Field(None, description="Target text to score on. Unset: the parent's.")
    retention_corpus: CorpusConfig = Field(ENGLISH_SAMPLE, description="Text on which the model should be as good.")
    eval_init: ScoringOptions = Field(
        default_factory=ScoringOptions, description="How to score. `max_docs` and the window default to the parent's."
    )
    trust_remote_code: bool = Field(False, description="Run Python code that ships with the model.")

    @field_validator("alias")
    @classmethod
    def _is_free(cls, alias: str) -> str:
        if alias.lower() in ("ready", "candidate", "latest") or not re.fullmatch(r"(?![vV]\d+$)[\w-]{1,255}", alias):
            raise ValueError("It should be letters, digits, `_` and `-`, and not ready, candidate, latest or v1, v2, …")
        return alias


class VersionsConfig(Config):
    """Which registered model to list."""

    name: ModelName | None = Field(None, description="The registered model: the command's first argument. Unset: all.")
