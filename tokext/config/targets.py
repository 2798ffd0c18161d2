"""The languages that a tokenizer is extended for: `language` and `corpus`, or several under `languages`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field, PositiveFloat, model_validator

from tokext.config.base import Config
from tokext.config.corpus import CorpusConfig
from tokext.errors import TokextError
from tokext.languages import resolve_language

_SINGLE_KEYS = ("language", "corpus", "eval_corpus")


class LanguageConfig(Config):
    """One entry of `languages`."""

    corpus: CorpusConfig = Field(description="The text to learn from.")
    eval_corpus: CorpusConfig | None = Field(None, description="Text to score on. Unset: see `holdout`.")
    weight: PositiveFloat = Field(1, description="How much a given share of tokens saved counts.")


class Target(NamedTuple):
    """A language to extend for, with its corpora and its weight."""

    language: str | None
    """As configured. With several languages it is the profile's name."""
    corpus: CorpusConfig
    eval_corpus: CorpusConfig | None
    weight: float


class NamesTargets(Config):
    """The keys that name the target languages.

    With `languages`, the fields `language` and `corpus` repeat its first entry in alphabetical order.
    """

    languages: dict[str, LanguageConfig] = Field(
        {}, description="In place of `language` and `corpus`: by language, its `corpus`, `eval_corpus` and `weight`."
    )
    language: str | None = Field(None, description="A profile's name or ISO code. Unset: Devanagari defaults.")
    corpus: CorpusConfig = Field(description="The text to learn from.")

    @model_validator(mode="before")
    @classmethod
    def _lead_with_the_first_language(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not isinstance(data.get("languages"), Mapping) or not data["languages"]:
            return data
        if clash := next((key for key in _SINGLE_KEYS if data.get(key) is not None), None):
            raise TokextError("invalid_value", f"`languages` and `{clash}` are both set", "Use `languages` alone.")
        languages = by_profile_name(data["languages"])
        name, block = next(iter(languages.items()))
        first = {"language": name, **(dict(block) if isinstance(block, Mapping | Config) else {})}
        own = {key: first[key] for key in _SINGLE_KEYS if key in cls.model_fields and key in first}
        return {**data, **own, "languages": languages}

    @property
    def targets(self) -> list[Target]:
        """Each target language, in alphabetical order."""
        several = [Target(name, each.corpus, each.eval_corpus, each.weight) for name, each in self.languages.items()]
        return several or [Target(self.language, self.corpus, getattr(self, "eval_corpus", None), 1)]

    def as_configured(self) -> dict[str, Any]:
        keys = super().as_configured()
        return {key: value for key, value in keys.items() if not (self.languages and key in _SINGLE_KEYS)}

    def check_no_overrides(self, *overrides: str | None) -> None:
        """Refuse `script_normalizer` and `remove_script` with several languages, each of which has its own."""
        if len(self.languages) > 1 and any(overrides):
            cause = "`script_normalizer` and `remove_script` can't apply to several `languages`"
            raise TokextError("invalid_value", cause, "Give the language a profile of its own in TOKEXT_LANGUAGES.")


def by_profile_name(languages: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `languages` under their profiles' names, sorted, so that spelling and order don't matter."""
    named = {resolve_language(str(key)).name: block for key, block in languages.items()}
    if len(named) < len(languages):
        raise TokextError("invalid_value", "`languages` names one language twice", "Give it one entry, with a glob.")
    return dict(sorted(named.items()))
