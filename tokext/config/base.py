"""What every config shares: strict keys, and errors that name the key."""

import os
from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from tokext.artifacts import ModelRef
from tokext.errors import TokextError, did_you_mean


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
        """The config that `data` describes. A bad key or value raises `TokextError`, not pydantic's error."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            # A mistyped key is also a missing one, and the typo is the better thing to report.
            first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
            raise _explain(cls, first) from None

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


def _explain(root: type[Config], detail: ErrorDetails) -> TokextError:
    path = [str(part) for part in detail["loc"]]
    key = ".".join(path)
    if detail["type"] == "extra_forbidden":
        siblings = list(_block_at(root, path[:-1]).model_fields)
        misplaced = [known for known in _dotted_keys(root) if known.rsplit(".", 1)[-1] == path[-1]]
        hint = f"Did you mean `{misplaced[0]}`? " if misplaced else did_you_mean(path[-1], siblings)
        return TokextError("unknown_key", f"`{key}` is not a key", f"{hint}Keys here: {', '.join(siblings)}.")
    if detail["type"] == "missing":
        if path[-1] == "corpus":
            return TokextError("corpus_source_unset", "no corpus is set", f"Set `{key}.path` or `{key}.hf_dataset`.")
        return TokextError("missing_key", f"`{key}` is not set", f"Add it to the file, or pass `{key}=VALUE`.")
    name = "unknown_method" if path[-1:] == ["method"] or path[-2:-1] == ["methods"] else "invalid_value"
    problem = "It should be a block of keys" if detail["type"] == "model_type" else detail["msg"]
    return TokextError(name, f"`{key}` can't be {detail['input']!r}", f"{problem.removeprefix('Value error, ')}.")


def blocks(model: type[Config]) -> dict[str, type[Config]]:
    """The keys of `model` that hold nested blocks, with each block's class."""
    return {
        name: kind
        for name, field in model.model_fields.items()
        for kind in _types_in(field.annotation)
        if isinstance(kind, type) and issubclass(kind, Config)
    }


def _types_in(annotation: Any) -> list[Any]:
    return [annotation, *(kind for argument in get_args(annotation) for kind in _types_in(argument))]


def _block_at(model: type[Config], path: list[str]) -> type[Config]:
    # A part that names no block is an index or a key within a collection of blocks.
    return _block_at(blocks(model).get(path[0], model), path[1:]) if path else model


def _dotted_keys(model: type[Config]) -> list[str]:
    nested = [f"{name}.{key}" for name, block in blocks(model).items() for key in _dotted_keys(block)]
    return sorted([*model.model_fields, *nested], key=lambda key: key.count("."))
