"""The keys of a model's JSON configs that hold token ids or the vocabulary's size."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokext.checkpoint.respelling import TEXT_SETTINGS, Respeller, respelled
from tokext.checkpoint.row_plan import RowPlan
from tokext.errors import TokextError
from tokext.formats import read_json

logger = logging.getLogger(__name__)

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
CONFIG_FILES = (CONFIG, GENERATION_CONFIG, "preprocessor_config.json", "processor_config.json")

Json = dict[str, Any]
KeyPath = tuple[Any, ...]

_ID_KEY = re.compile(
    r"(.*_)?(token_(id|ids|index)|(bos|eos|pad|unk|sep|cls|mask|eod)_(id|ids|index)|(start|end|patch|newline)_id)"
    r"|padding_idx|forced_decoder_ids"
)
# These hold pairs, of which one member is not an id.
_ID_POSITION = {"sequence_bias": 0, "forced_decoder_ids": 1}
_NOT_TEXT_ID = re.compile(r"codec|codebook|layer")
_SIZE_KEY = re.compile(r"(.*_)?vocab(ulary)?_size(_per_layer_input)?|n_vocab|embedding_size")
_TRUE_SIZE_KEY = re.compile(r"(unpadded|true|actual|effective)_vocab_size")
OTHER_MODALITY = re.compile(r"audio|speech|vision|visual|image|video|codec|codebook|^type_")


@dataclass(frozen=True)
class TokenIdKey:
    """One token id in a config, and where it stands."""

    path: KeyPath
    """The keys that lead to the value."""
    position: tuple[int, ...]
    """Where the id is inside the value, if that is a list."""
    id: int

    def __str__(self) -> str:
        return ".".join(self.path) + "".join(f"[{index}]" for index in self.position)


def read_if_config(path: Path) -> Json | None:
    """The JSON object in a file that only its name marks as a config; None if it holds anything else."""
    try:
        content = read_json(path)
    except TokextError:
        return None
    return content if isinstance(content, dict) else None


def entries(config: Json, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Every key and value, those of nested configs included."""
    for key, value in config.items():
        yield (*path, key), value
        if isinstance(value, dict):
            yield from entries(value, (*path, key))


def in_other_modality(path: KeyPath) -> bool:
    """Whether a key belongs to the audio or vision part of a config."""
    return any(map(OTHER_MODALITY.search, path))


def with_defaults(config: Json, defaults: Json) -> Json:
    """`config` with its class's defaults filled in. No nested config is added: that would change how it loads."""
    merged = {key: value for key, value in defaults.items() if not isinstance(value, dict)}
    for key, value in config.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            merged[key] = with_defaults(value, defaults[key])
        else:
            merged[key] = value
    return merged


def edited(config: Json, changes: Mapping[KeyPath, Any]) -> Json:
    """A copy of `config` with the value at each path in `changes` replaced."""
    config = deepcopy(config)
    for path, value in changes.items():
        _value_at(config, path[:-1])[path[-1]] = value
    return config


def size_keys(config: Json) -> dict[KeyPath, int]:
    """The keys that may state the size of the text vocabulary."""
    return {
        path: value
        for path, value in entries(config)
        if _SIZE_KEY.fullmatch(str(path[-1])) and type(value) is int and not in_other_modality(path)
    }


def size_changes(config: Json, base_rows: int, plan: RowPlan) -> dict[KeyPath, int]:
    """The new value of each key that counts the base's rows or tokens."""
    changes = {}
    for path, value in size_keys(config).items():
        counts_only_tokens = value == plan.base_vocab_size and value != base_rows
        if _TRUE_SIZE_KEY.fullmatch(path[-1]) or counts_only_tokens:
            changes[path] = plan.vocab_size
        elif value == base_rows:
            changes[path] = plan.padded_vocab_size
    return changes


def token_id_keys(config: Json, vocab_sizes: Collection[int], path: KeyPath = ()) -> Iterator[TokenIdKey]:
    """Every token id. A nested config whose `vocab_size` is not in `vocab_sizes` counts in some other vocabulary."""
    for key, value in config.items():
        if key in TEXT_SETTINGS or (_ID_KEY.fullmatch(key) and not _NOT_TEXT_ID.search(key)):
            for position, id_ in _integers(value):
                if key not in _ID_POSITION or position[1:2] == (_ID_POSITION[key],):
                    yield TokenIdKey((*path, key), position, id_)
        elif isinstance(value, dict) and value.get("vocab_size") in (None, *vocab_sizes):
            yield from token_id_keys(value, vocab_sizes, (*path, key))


def id_changes(config: Json, file: str, base_rows: int, plan: RowPlan, moved: Mapping[int, int]) -> dict[KeyPath, Any]:
    """The new value of each key that names tokens. `moved` has the new id of each base token that still exists."""
    updated = deepcopy(config)
    found = token_id_keys(config, (base_rows, plan.base_vocab_size))
    keys = [key for key in found if key.id >= 0 and key.path[-1] not in TEXT_SETTINGS]
    for key in keys:
        if key.id in moved:
            place = key.path + key.position
            _value_at(updated, place[:-1])[place[-1]] = moved[key.id]
        elif key.id < plan.base_vocab_size:
            raise TokextError(
                "token_id_removed",
                f"`{key}` in {file} is {key.id}, a token that was removed",
                "Extend with `method=add` and no `vocab_size`, or take the id out of the base's config.",
            )
        elif key.id < max(base_rows, plan.padded_vocab_size):
            raise TokextError(
                "reserved_token_ids",
                f"`{key}` in {file} is {key.id}, past the base tokenizer's last id, where new rows go",
                "Give that id a token in the base's tokenizer and extend again, or correct the base's config.",
            )
        else:
            logger.warning("`%s` in %s is %d, which names no token before or after. It is kept.", key, file, key.id)
    paths = dict.fromkeys(key.path for key in keys)
    return {path: _value_at(updated, path) for path in paths if _value_at(updated, path) != _value_at(config, path)}


def text_changes(config: Json, file: str, base_rows: int, respeller: Respeller) -> dict[KeyPath, Any]:
    """The new value of each key that stands for text, which new tokens can spell too."""
    base = respeller.base
    keys = list(token_id_keys(config, (base_rows, len(base))))
    changes: dict[KeyPath, Any] = {}
    for path in dict.fromkeys(key.path for key in keys):
        value = _value_at(config, path)
        if path[-1] in TEXT_SETTINGS and isinstance(value, list):
            changes[path] = respelled(path[-1], value, file, respeller) or None  # `generate` refuses an empty list
        elif path[-1] == "eos_token_id":
            ids = [key.id for key in keys if key.path == path]
            stops = respeller.new_stops(ids)
            if stops:
                changes[path] = [*(respeller.survivors.get(id_, id_) for id_ in ids), *stops]
    return {path: value for path, value in changes.items() if value != _value_at(config, path)}


def _integers(value: Any, position: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], int]]:
    if type(value) is int:
        yield position, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _integers(item, (*position, index))


def _value_at(config: Any, path: KeyPath) -> Any:
    value = config
    for key in path:
        value = value[key]
    return value
