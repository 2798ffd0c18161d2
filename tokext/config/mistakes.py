"""Every mistake in a config that was refused, with its keys spelled in full.

pydantic stops at the first validator that raises, and skips a block's own checks once one of its keys is wrong. So a
refused config is gone through again, a key at a time. Each block is built without its faulty keys: a check that reads
one of them can't run, and so one mistake doesn't show up as several.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, create_model
from pydantic_core import ErrorDetails

from tokext.config.base import Config, blocks, collection_of
from tokext.config.spelling import KeyPath, all_keys, respell
from tokext.errors import TokextError, nearest

_FAULTY = object()


class _Mistake(NamedTuple):
    path: KeyPath
    gist: str
    """What is wrong, wherever it stands. A block that the config repeats elsewhere has its mistakes there too."""
    error: TokextError


def find_mistakes(model: type[Config], data: Mapping[str, Any]) -> list[TokextError]:
    """An error for each mistake in `data`, as the keys of `model`."""
    search = _Search(model)
    config = search.block(model, data, ())
    search.attempt(model, (), lambda: config.target_languages)  # which `extend` looks up only when it starts

    def rank(mistake: _Mistake) -> tuple[bool, bool]:
        return _is_written(data, mistake.path), mistake.path[:1] == ("languages",)

    best = {each.gist: rank(each) for each in sorted(search.found, key=rank)}
    return [each.error for each in search.found if rank(each)[0] or rank(each) == best[each.gist]]


def explain(path: KeyPath, detail: ErrorDetails) -> TokextError:
    """Our error for a value at `path` that pydantic refused."""
    name = "unknown_method" if path[-1:] == ("method",) or path[-2:-1] == ("methods",) else "invalid_value"
    problem = "It should be a block of keys" if detail["type"] in ("model_type", "dict_type") else detail["msg"]
    subject = f"`{'.'.join(path)}`" if path else "the config"
    return TokextError(name, f"{subject} can't be {detail['input']!r}", f"{problem.removeprefix('Value error, ')}.")


class _Search:
    def __init__(self, root: type[Config]) -> None:
        self._root = root
        self.found: list[_Mistake] = []

    def block(self, model: type[Config], data: Mapping[str, Any], path: KeyPath) -> Any:
        """The block that `data` describes, without the keys that are wrong or missing."""
        validators = model.__pydantic_decorators__.model_validators.values()
        is_filled_in = True
        for before in reversed([each.func for each in validators if each.info.mode == "before"]):
            if (changed := self.attempt(model, path, before, data)) is _FAULTY:
                is_filled_in = False
            else:
                data = changed
        fields = model.model_fields
        values = {key: self._value(model, key, value, path) for key, value in data.items() if key in fields}
        for key in (str(key) for key in data if key not in fields):
            self.found.append(_Mistake((*path, key), key, self._unknown_key(model, key, path)))
            values.setdefault(nearest(key, fields) or key, _FAULTY)
        for key in (key for key, field in fields.items() if field.is_required() and key not in values):
            if is_filled_in:
                self.found.append(_Mistake((*path, key), f"no {key}", _missing_key((*path, key))))
        block = model.model_construct(**{key: value for key, value in values.items() if key in fields})
        for key in (key for key, value in values.items() if value is _FAULTY):
            vars(block).pop(key, None)
        for after in (each.func for each in validators if each.info.mode == "after"):
            self.attempt(model, path, after, block)
        return block

    def attempt(self, model: type[Config], path: KeyPath, check: Any, *arguments: Any) -> Any:
        """The result of one of a block's checks. What it refuses is recorded."""
        with suppress(Exception):  # it has read a key that is missing
            try:
                return check(*arguments)
            except TokextError as refusal:
                self.found += [_Mistake(path, each.cause, _respelled(each, model, path)) for each in refusal.mistakes]
        return _FAULTY

    def _value(self, model: type[Config], key: str, value: Any, path: KeyPath) -> Any:
        here, block, kind = (*path, key), blocks(model).get(key), collection_of(model, key)
        if block and kind is dict and isinstance(value, Mapping):
            return {name: self._entry(block, each, (*here, str(name))) for name, each in value.items()}
        if block and kind is list and isinstance(value, list):
            return [self._entry(block, each, (*here, str(index))) for index, each in enumerate(value)]
        if block and kind not in (dict, list) and isinstance(value, Mapping):
            return self.block(block, value, here)
        return self.attempt(model, path, self._validate, _type_of(model, key), value, here)

    def _entry(self, model: type[Config], value: Any, path: KeyPath) -> Any:
        return self.block(model, value, path) if isinstance(value, Mapping) else self._validate(model, value, path)

    def _validate(self, kind: Any, value: Any, path: KeyPath) -> Any:
        holder = create_model("Holder", __config__=Config.model_config, value=(kind, ...))
        try:
            return vars(holder(value=value))["value"]
        except ValidationError as error:
            for detail in error.errors():
                # Of the rest of its location, only a list's index is part of the key: the others name a union's types.
                at = (*path, *(str(part) for part in detail["loc"] if isinstance(part, int)))
                if not any(each.path == at for each in self.found):
                    self.found.append(_Mistake(at, f"{detail['input']!r} {detail['msg']}", explain(at, detail)))
        return _FAULTY

    def _unknown_key(self, model: type[Config], key: str, path: KeyPath) -> TokextError:
        # The key's own name elsewhere is a better guess than a like name here: the nearest block first.
        moved = [known for known in all_keys(model) if known[-1] == key]
        moved = [(*path, *known) for known in moved] or [known for known in all_keys(self._root) if known[-1] == key]
        if moved:
            remedy = f"Did you mean `{'.'.join(moved[0])}`?"
        elif meant := nearest(key, model.model_fields):
            remedy = f"Did you mean `{'.'.join((*path, meant))}`?"
        else:
            remedy = f"Keys here: {', '.join(model.model_fields) or 'none'}."
        return TokextError("unknown_key", f"`{'.'.join((*path, key))}` is not a key", remedy)


def _respelled(error: TokextError, model: type[Config], path: KeyPath) -> TokextError:
    # An override can't reach into a list, but each of a sweep's `engines` inherits the keys of `init_embeddings`.
    settable = ("init_embeddings", *path[2:]) if path[:1] == ("engines",) else path
    return TokextError(error.name, respell(error.cause, model, path), respell(error.remedy, model, settable))


def _missing_key(path: KeyPath) -> TokextError:
    key = ".".join(path)
    if path[-1] == "corpus":
        return TokextError("corpus_source_unset", "no corpus is set", f"Set `{key}.path` or `{key}.hf_dataset`.")
    return TokextError("missing_key", f"`{key}` is not set", f"Add it to the file, or pass `{key}=VALUE`.")


def _type_of(model: type[Config], key: str) -> Any:
    """The type of one key, with its limits and the block's validators for it."""
    field, modes = model.model_fields[key], {"before": BeforeValidator, "after": AfterValidator}
    own = (each for each in model.__pydantic_decorators__.field_validators.values() if key in each.info.fields)
    return Annotated[field.annotation, Field(), *field.metadata, *(modes[each.info.mode](each.func) for each in own)]


def _is_written(data: Any, path: KeyPath) -> bool:
    if not path:
        return True
    entries = dict(enumerate(data)) if isinstance(data, list) else data if isinstance(data, Mapping) else {}
    return any(str(key) == path[0] and _is_written(value, path[1:]) for key, value in entries.items())
