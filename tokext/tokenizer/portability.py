"""The `tokenizer_config.json` with which transformers 4.57 and every 5.x give the ids of `tokenizer.json`.

Each rule here answers a quirk of some version's loader. tests/downstream runs those versions on the result.
"""

from collections.abc import Iterator
from typing import Any

from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.classes import SUBCLASS_MAP
from tokext.tokenizer.families import Metaspace, components
from tokext.tokenizer.llama_cpp import metaspace_settings
from tokext.tokenizer.load import FINAL_PATTERN_KEY, LoadedTokenizer
from tokext.tokenizer.pattern import TEKKEN_PATTERN, unguarded

Config = dict[str, Any]

# Model-specific classes rebuild the backend, and drop an edited pattern. This name is generic in transformers 4 and 5.
_GENERIC_CLASS = "PreTrainedTokenizerFast"
SUBCLASS_FILE = "tokenization_tokext.py"
SUBCLASS_SOURCE = f"""from transformers import {_GENERIC_CLASS}


class TokextTokenizer({_GENERIC_CLASS}):
    \"\"\"Loads tokenizer.json as it is written.\"\"\"
"""
# In this file the key runs no code: it only tells a model-specific class to take `tokenizer.json` whole.
READ_WHOLE = "trust_remote_code"
_NAMED_ROLES = "model_specific_special_tokens"
_DROPPED_KEYS = (
    *("added_tokens_decoder", "vocab_size", "is_local", "local_files_only", "auto_map", "from_slow"),
    *("fix_mistral_regex", "extra_special_tokens", "additional_special_tokens", _NAMED_ROLES, READ_WHOLE),
)
_TYPE_OF_CLASS = {"Qwen2Tokenizer": "qwen2", "Qwen3_5Tokenizer": "qwen3_5"}
# transformers looks for Mistral's faulty pattern only in vocabularies larger than this.
_MISTRAL_CHECK_SIZE = 100_000


def portable_config(saved: Config, like: LoadedTokenizer, bpe: Bpe) -> Config:
    """`saved`, the config that transformers wrote for `like`, in the terms that older versions read too."""
    config = {key: value for key, value in saved.items() if key not in _DROPPED_KEYS}
    # A model-specific class may hold these as its defaults, which the generic class lacks.
    config |= {key: getattr(like.hf, key) for key in ("padding_side", "truncation_side", "model_input_names")}
    # In 4.57 `extra_special_tokens` maps roles such as `image_token` to tokens, and a list of them is a crash.
    listed = [str(token) for token in like.hf.extra_special_tokens]
    if listed:
        config["additional_special_tokens"] = listed
    standard = (*type(like.hf).SPECIAL_TOKENS_ATTRIBUTES, READ_WHOLE)
    named = {role: token for role, token in like.hf.special_tokens_map.items() if role not in standard}
    if named:
        config["extra_special_tokens"] = named
    # An id that is stated beside its token would go stale under `replace`.
    for key, id_ in like.hf.init_kwargs.items():
        if key.endswith("_token_id") and type(id_) is int and 0 <= id_ < len(like.bpe):
            config[key] = bpe.ids.get(like.bpe.tokens[id_])
    # 4.57 rebuilds a lone ByteLevel pre-tokenizer with this option's value.
    if "add_prefix_space" in (bpe.settings["pre_tokenizer"] or {}):
        config["add_prefix_space"] = bpe.settings["pre_tokenizer"]["add_prefix_space"]
    if isinstance(bpe.family, Metaspace):
        # For llama.cpp. The literals of `expand` alone would only make the file slow to load.
        needed = metaspace_settings(like.bpe)
        config |= {key: value for key, value in metaspace_settings(bpe).items() if key in needed}
    return config | {FINAL_PATTERN_KEY: True}


def overruling_type(like: LoadedTokenizer) -> str | None:
    """The type of the model that `like` is for, if `AutoTokenizer` picks a class of its own beside its config.

    A bare tokenizer shows its model by its class, or by the entries with which an earlier result kept its pattern.
    """
    from transformers.models.auto import tokenization_auto as auto

    if like.model_type:
        is_listed = like.model_type in auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS
        overrules = is_listed and auto.TOKENIZER_MAPPING_NAMES[like.model_type] != "TokenizersBackend"
        return like.model_type if overrules else None
    if READ_WHOLE in like.hf.special_tokens_map or like.hf.init_kwargs.get("auto_map") == SUBCLASS_MAP:
        return "qwen2"
    return _TYPE_OF_CLASS.get(type(like.hf).__name__)


def config_variants(config: Config, bpe: Bpe, own_class: str | None = None) -> Iterator[Config]:
    """Ways to make `AutoTokenizer` take `tokenizer.json` whole, the plainest first.

    For some model types, such as `qwen2`, it overrules `tokenizer_class` with a class that rebuilds the backend.
    `own_class` is a class that must be kept, since it does more than the generic one.
    """
    config = config | {"tokenizer_class": own_class or _GENERIC_CLASS}
    yield config
    # Loading consumes the key, and `save_pretrained` writes it back only if it also names a token's role. Other
    # named roles would displace that one at the next load, and the save after it would silently lose the pattern.
    special = next((bpe.tokens[id_] for id_ in bpe.added if bpe.is_special(id_)), None)
    if special and "extra_special_tokens" not in config:
        no_defaults = dict.fromkeys(("eos_token", "unk_token", "pad_token"))
        yield no_defaults | config | {READ_WHOLE: special, _NAMED_ROLES: {READ_WHOLE: special}}
    if not own_class:
        yield config | {"auto_map": SUBCLASS_MAP}


def loader_limits(config: Config, bpe: Bpe, asks_for_mistral_fix: bool) -> list[str]:
    """A named warning for each way of loading that fails, or gives other ids, on a tokenizer with this config."""
    limits = []
    if config.get("tokenizer_class") == "TokenizersBackend" or isinstance(config.get("extra_special_tokens"), list):
        limits.append(
            "needs_transformers_5: 4.57 can't load it, because of its `tokenizer_class` or its `extra_special_tokens`"
        )
    if "fix_mistral_regex" in config and len(bpe) > _MISTRAL_CHECK_SIZE:
        limits.append(
            "needs_newer_transformers: 5.0 to 5.3 can't load it until `fix_mistral_regex` is taken out of its config"
        )
    if config.get("auto_map") == SUBCLASS_MAP:
        limits.append(
            "trainer_must_trust_code: a trainer must load it, and its saved copies, with `trust_remote_code=True`, "
            f"or a save drops {SUBCLASS_FILE} and the copy fails to load with that option"
        )
    first = next(components(bpe.settings["pre_tokenizer"]), {})
    is_tekken = unguarded(first.get("pattern", {}).get("Regex", "")) == TEKKEN_PATTERN
    if asks_for_mistral_fix and FINAL_PATTERN_KEY in config and not is_tekken:
        limits.append(
            "ignore_mistral_warning: transformers advises `fix_mistral_regex=True`, which would overwrite its pattern"
        )
    return limits
