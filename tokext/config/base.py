"""What every config shares: strict keys, and errors that name the key."""

import os
from collections.abc import Mapping
from typing import Any, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tokext.artifacts import ModelRef
from tokext.errors import TokextError, together


class Config(BaseModel):
    """A frozen block of keys that refuses unknown ones."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields = cls.model_fields
        # A template's unused block, such as `eval_corpus: {path: null}`, is as unset as its keys.
        data = {key: None if _is_unused(value, blocks(cls).get(key)) else value for key, value in data.items()}
        return {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value
            for key, value in data.items()
            if value is not None or key not in fields or fields[key].default is None
        }

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        """The config that `data` describes. One `TokextError` names every bad key and value."""
        try:
            return cls.model_validate(data)
        except (TokextError, ValidationError) as refusal:
            from tokext.config.mistakes import explain, find_mistakes

            found = find_mistakes(cls, data) if isinstance(data, Mapping) else []
            if isinstance(refusal, TokextError):
                leading, found = refusal.name, found or [refusal]
            else:
                detail = refusal.errors()[0]
                leading, found = "unknown_key", found or [explain(tuple(map(str, detail["loc"])), detail)]
            raise together(sorted(found, key=lambda error: error.name != leading)) from None

    def as_configured(self) -> dict[str, Any]:
        """The keys that the user set, under the spellings that they used."""
        return self.model_dump(mode="json", exclude_unset=True)


class LoadsModel(Config):
    """The keys of every command that loads a model or a tokenizer."""

    revision: str | None = Field(None, description="Hub branch, tag or commit of the base.")
    trust_remote_code: bool = Field(False, description="Run Python code that ships with the model.")

    def model_ref(self, model_id: str) -> ModelRef:
        """A reference to `model_id` at this config's revision, with its trust."""
        return ModelRef(model_id, self.revision, self.trust_remote_code)


def _is_unused(value: Any, block: type[Config] | None) -> bool:
    if not (block and value and isinstance(value, Mapping)):
        return False
    return all(item is None and key in block.model_fields for key, item in value.items())


def blocks(model: type[Config]) -> dict[str, type[Config]]:
    """The keys of `model` that hold nested blocks, with each block's class."""
    return {
        name: kind
        for name, field in model.model_fields.items()
        for kind in _types_in(field.annotation)
        if isinstance(kind, type) and issubclass(kind, Config)
    }


def collection_of(model: type[Config], key: str) -> type | None:
    """`dict` or `list` if the key holds several values or blocks, else None."""
    kinds: set[object] = set(map(get_origin, _types_in(model.model_fields[key].annotation)))
    return next((kind for kind in (dict, list) if kind in kinds), None)


def _types_in(annotation: Any) -> list[Any]:
    return [annotation, *(kind for argument in get_args(annotation) for kind in _types_in(argument))]
