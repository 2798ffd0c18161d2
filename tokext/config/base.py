"""What every config shares: strict keys, and errors that name each mistake by its full dotted key."""

import os
import re
from collections.abc import Container, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from tokext.artifacts import ModelRef
from tokext.errors import TokextError, nearest, together

KeyPath = tuple[str, ...]

_PARSING = "parsing"
# What follows "Did you mean" is the user's own name for something, such as a column.
_QUOTED_KEY = re.compile(r"(?<!mean )`(?P<head>\w+)(?P<rest>(?:\.[\w.]+)?(?:=[^`]*)?)`")


def collect_error(value: Any, validate: core_schema.ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    """A wrap validator that lets `Config.parse` go on to the other keys after a `TokextError`.

    pydantic collects a `ValueError` with its location, and stops at any other exception. Every block is wrapped in
    this. A key needs it only if its own validator raises a `TokextError`.
    """
    try:
        return validate(value)
    except TokextError as error:
        if info.context != _PARSING:
            raise
        raise _CollectedError(error) from None


class _CollectedError(ValueError):
    """Carries a `TokextError` through pydantic."""


class Config(BaseModel):
    """A frozen block of keys that refuses unknown ones."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=(), allow_inf_nan=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler) -> CoreSchema:
        # A `model_validator` here would not enclose those of the subclasses.
        return core_schema.with_info_wrap_validator_function(collect_error, handler(source))

    @model_validator(mode="before")
    @classmethod
    def _null_means_unset(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        nested = blocks(cls)
        kept = {}
        for key, value in data.items():
            if key in nested and _is_unused(value, nested[key]):
                value = None
            if isinstance(value, os.PathLike):
                value = os.fspath(value)
            if value is None and key in cls.model_fields and cls.model_fields[key].default is not None:
                continue
            kept[key] = value
        return kept

    @classmethod
    def parse(cls, data: Mapping[str, Any]) -> Self:
        """The config that `data` describes. One `TokextError` names every bad key and value.

        A block's checks across its keys run only once each of those keys is valid.
        """
        try:
            return cls.model_validate(data, context=_PARSING)
        except ValidationError as refusal:
            raise _report(cls, data, refusal) from None

    def as_configured(self) -> dict[str, Any]:
        """The keys that the user set, under the spellings that they used."""
        return self.model_dump(mode="json", exclude_unset=True)


def _is_unused(value: Any, block: type[Config]) -> bool:
    """Whether `value` is a template's unused block, such as `eval_corpus: {path: null}`."""
    if not value or not isinstance(value, Mapping):
        return False
    return all(item is None and key in block.model_fields for key, item in value.items())


def blocks(model: type[Config]) -> dict[str, type[Config]]:
    """The keys of `model` that hold nested blocks, with each block's class."""
    found = {}
    for name, field in model.model_fields.items():
        for kind in _types_in(field.annotation):
            if isinstance(kind, type) and issubclass(kind, Config):
                found[name] = kind
    return found


def collection_of(model: type[Config], key: str) -> type | None:
    """`dict` or `list` if the key holds several values or blocks, else None."""
    origins = [get_origin(kind) for kind in _types_in(model.model_fields[key].annotation)]
    for collection in (dict, list):
        if collection in origins:
            return collection
    return None


def _types_in(annotation: Any) -> list[Any]:
    types = [annotation]
    for argument in get_args(annotation):
        types += _types_in(argument)
    return types


class LoadsModel(Config):
    """The keys of every command that loads a model or a tokenizer."""

    revision: str | None = Field(None, description="Hub branch, tag or commit of the base.")
    trust_remote_code: bool = Field(False, description="Run Python code that ships with the model.")

    def model_ref(self, model_id: str) -> ModelRef:
        """A reference to `model_id` at this config's revision, with its trust."""
        return ModelRef(model_id, self.revision, self.trust_remote_code)


def respell(text: str, model: type[Config], path: KeyPath, shared: Container[str] = ()) -> str:
    """`text` with the full spelling of each quoted key of `model`, the block at `path`, but for those in `shared`.

    At the top level, a key that `model` lacks is looked for in the blocks that it holds.
    """

    def in_full(quoted: re.Match[str]) -> str:
        head, rest = quoted["head"], quoted["rest"]
        homes: list[KeyPath] = []
        if path or head in model.model_fields:
            if head not in shared and _takes(model, head, rest):
                homes.append(path)
        else:
            for name, block in blocks(model).items():
                is_always_there = model.model_fields[name].annotation is block
                if is_always_there and "corpus" not in name and _takes(block, head, rest):
                    homes.append((name,))
        if len(homes) != 1:
            return quoted[0]
        return f"`{_dotted(*homes[0], head)}{rest}`"

    return _QUOTED_KEY.sub(in_full, text)


def _takes(model: type[Config], key: str, rest: str) -> bool:
    """Whether `key`, followed by `rest` such as `=add`, is a setting of `model`."""
    if key not in model.model_fields:
        return False
    kind = model.model_fields[key].annotation
    if get_origin(kind) is Literal and rest.startswith("="):
        return rest[1:] in get_args(kind)
    return bool(rest) or kind is not blocks(model).get(key)  # alone, `subword` is a method and not its block


def _dotted(*path: str) -> str:
    return ".".join(path)


class _Mistake(NamedTuple):
    path: KeyPath
    gist: str
    """What is wrong, in words that don't depend on where it stands."""
    error: TokextError


def _report(root: type[Config], data: Any, refusal: ValidationError) -> TokextError:
    """pydantic's errors as one of ours, with a line for each mistake and the unknown keys first."""
    mistakes: dict[KeyPath, _Mistake] = {}
    misspelled: set[KeyPath] = set()
    for detail in refusal.errors():
        model, block_path, key_path = _locate(root, detail["loc"])
        mistake = _explain(root, model, block_path, key_path, detail)
        mistakes.setdefault(mistake.path, mistake)  # a union gives an error for each of its types
        if mistake.error.name == "unknown_key":
            misspelled.add((*block_path, nearest(key_path[0], model.model_fields) or ""))
    for detail in refusal.errors():
        path = tuple(map(str, detail["loc"]))
        if detail["type"] == "missing" and path in misspelled:
            del mistakes[path]
    errors = _without_copies(list(mistakes.values()), data)
    return together(sorted(errors, key=lambda error: error.name != "unknown_key"))


def _locate(root: type[Config], location: tuple[int | str, ...]) -> tuple[type[Config], KeyPath, KeyPath]:
    """The innermost block that a pydantic location lies in, the path to that block, and the path within it."""
    model, depth = root, 0
    while depth < len(location) and location[depth] in blocks(model):
        key = str(location[depth])
        steps = 2 if collection_of(model, key) else 1
        if depth + steps > len(location):
            break
        model = blocks(model)[key]
        depth += steps
    # After the key, only a list's index belongs to the path. The other parts name a union's types.
    indices = [part for part in location[depth + 1 :] if isinstance(part, int)]
    within = [*location[depth : depth + 1], *indices]
    return model, tuple(map(str, location[:depth])), tuple(map(str, within))


def _explain(
    root: type[Config], model: type[Config], block_path: KeyPath, key_path: KeyPath, detail: ErrorDetails
) -> _Mistake:
    path = block_path + key_path
    raised = detail.get("ctx", {}).get("error")
    if isinstance(raised, _CollectedError):
        error = raised.args[0]
        return _Mistake(path, error.cause, together([_respelled(each, model, block_path) for each in error.mistakes]))
    if detail["type"] in ("extra_forbidden", "invalid_key") and key_path:
        return _Mistake(path, path[-1], _unknown_key(root, model, block_path, path[-1]))
    if detail["type"] == "missing":
        return _Mistake(path, f"no {path[-1]}", _missing_key(path))
    return _Mistake(path, f"{detail['input']!r} {detail['msg']}", _invalid_value(path, detail))


def _respelled(error: TokextError, model: type[Config], path: KeyPath) -> TokextError:
    # An override can't reach into a list, but each of a sweep's `engines` inherits the keys of `init_embeddings`.
    settable = ("init_embeddings", *path[2:]) if path[:1] == ("engines",) else path
    return TokextError(error.name, respell(error.cause, model, path), respell(error.remedy, model, settable))


def _unknown_key(root: type[Config], model: type[Config], path: KeyPath, key: str) -> TokextError:
    # The key's own name elsewhere is a better guess than a like name here: the nearest block first.
    guesses = [(*path, *known) for known in _all_keys(model) if known[-1] == key]
    guesses += [known for known in _all_keys(root) if known[-1] == key]
    similar = nearest(key, model.model_fields)
    if similar:
        guesses.append((*path, similar))
    if guesses:
        remedy = f"Did you mean `{_dotted(*guesses[0])}`?"
    else:
        remedy = f"Keys here: {', '.join(model.model_fields) or 'none'}."
    return TokextError("unknown_key", f"`{_dotted(*path, key)}` is not a key", remedy)


def _all_keys(model: type[Config]) -> list[KeyPath]:
    """The path of every key of `model`, the shallowest first. `NAME` stands for an entry of a mapping of blocks."""
    entries: dict[type | None, KeyPath] = {dict: ("NAME",), list: ("0",), None: ()}
    paths: list[KeyPath] = [(name,) for name in model.model_fields]
    for name, block in blocks(model).items():
        entry = entries[collection_of(model, name)]
        paths += [(name, *entry, *path) for path in _all_keys(block)]
    return sorted(paths, key=len)


def _missing_key(path: KeyPath) -> TokextError:
    key = _dotted(*path)
    if path[-1] == "corpus":
        return TokextError("corpus_source_unset", "no corpus is set", f"Set `{key}.path` or `{key}.hf_dataset`.")
    return TokextError("missing_key", f"`{key}` is not set", f"Add it to the file, or pass `{key}=VALUE`.")


def _invalid_value(path: KeyPath, detail: ErrorDetails) -> TokextError:
    is_method = path[-1:] == ("method",) or path[-2:-1] == ("methods",)
    name = "unknown_method" if is_method else "invalid_value"
    subject = f"`{_dotted(*path)}`" if path else "the config"
    problem = detail["msg"].removeprefix("Value error, ")
    if detail["type"] in ("model_type", "dict_type"):
        problem = "It should be a block of keys"
    return TokextError(name, f"{subject} can't be {detail['input']!r}", f"{problem}.")


def _without_copies(mistakes: list[_Mistake], data: Any) -> list[TokextError]:
    """The errors, each only where the user wrote it. Some blocks are copied to other keys, with their mistakes."""

    def rank(mistake: _Mistake) -> int:
        if _is_written(data, mistake.path):
            return 2
        if mistake.path[:1] == ("languages",):  # whose entries are renamed for their profiles
            return 1
        return 0

    best: dict[str, int] = {}
    for mistake in mistakes:
        best[mistake.gist] = max(rank(mistake), best.get(mistake.gist, 0))
    return [mistake.error for mistake in mistakes if rank(mistake) == best[mistake.gist]]


def _is_written(data: Any, path: KeyPath) -> bool:
    if not path:
        return True
    if isinstance(data, list):
        data = dict(enumerate(data))
    if not isinstance(data, Mapping):
        return False
    return any(str(key) == path[0] and _is_written(value, path[1:]) for key, value in data.items())


def _as_list(given: Any) -> list[str]:
    return [str(each) for each in given] if isinstance(given, list | tuple) else [str(given)]


OneOrMore = Annotated[list[str], BeforeValidator(_as_list)]
"""A list of names or paths, for which a single one may stand."""
