"""Writing a tokenizer so that `AutoTokenizer` gives back exactly what was written."""

import copy
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import BPE

from tokext.compute.memory import paused_gc
from tokext.errors import TokextError
from tokext.formats import read_json, write_json
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.load import LoadedTokenizer, auto_tokenizer, is_generic

# Model-specific classes rebuild the backend, and drop an edited pattern. This name is generic in transformers 4 and 5.
_GENERIC_CLASS = "PreTrainedTokenizerFast"
_SHIM_MODULE = "tokenization_tokext"
_SHIM_SOURCE = f"""from transformers import {_GENERIC_CLASS}


class TokextTokenizer({_GENERIC_CLASS}):
    \"\"\"Loads tokenizer.json as it is written.\"\"\"
"""
_STALE_KEYS = ("added_tokens_decoder", "auto_map", "is_local", "local_files_only", "vocab_size")

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "additional_chat_templates",
    f"{_SHIM_MODULE}.py",
)
"""All that `save_tokenizer` may write."""
OTHER_VOCABULARY_FILES = (
    "added_tokens.json",
    "merges.txt",
    "special_tokens_map.json",
    "tekken.json",
    "vocab.json",
    "vocab.txt",
    "*.tiktoken",
    "*.model",
    "tokenizer.model.*",
)
"""Patterns of the files in which a base may spell out its vocabulary again. They go stale, so none is carried over."""


@paused_gc()
def save_tokenizer(bpe: Bpe, like: LoadedTokenizer, folder: Path, trust_remote_code: bool = False) -> None:
    """Write `bpe` with the special tokens, templates and options of `like`, and prove that it reloads.

    Call this once the folder's `config.json`, if it gets one, is in place: the loader's choices depend on it.
    """
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # Only the files around the vocabulary are wanted, so an empty one stands in.
        shell = copy.copy(like.hf)
        shell._tokenizer = Tokenizer(BPE())
        shell.save_pretrained(scratch)
        for path in Path(scratch).iterdir():
            if path.name in TOKENIZER_FILES:
                shutil.move(path, folder / path.name)
    config = {
        key: value for key, value in read_json(folder / "tokenizer_config.json").items() if key not in _STALE_KEYS
    }
    # A model-specific class may hold these as its defaults, which the generic class lacks.
    config |= {key: getattr(like.hf, key) for key in ("padding_side", "truncation_side", "model_input_names")}
    # The pattern in the file is final: a later `fix_mistral_regex` would overwrite it.
    if not _write_reloadable(bpe, {**config, "fix_mistral_regex": False}, folder, trust_remote_code):
        raise TokextError(
            "tokenizer_not_reloadable",
            "AutoTokenizer rebuilds this model's tokenizer, and gives back another one than was written",
            "Extend with `pretokenizer=keep`, from the base model's own tokenizer.",
        )


def loader_keeps_settings(bpe: Bpe, model_config: dict[str, Any], trust_remote_code: bool) -> bool:
    """Whether `bpe`'s pattern can be made to survive beside `model_config`. Tried on a one-token stand-in."""
    stand_in = replace(bpe, tokens=["a"], merges=[], added={}, model_size=1)
    stand_in = stand_in.with_settings(post_processor=None, padding=None)
    # The model's code isn't beside the stand-in, and has no say in the choice of tokenizer class.
    model_config = {key: value for key, value in model_config.items() if key != "auto_map"}
    with tempfile.TemporaryDirectory() as scratch:
        write_json(Path(scratch) / "config.json", model_config)
        return _write_reloadable(stand_in, {}, Path(scratch), trust_remote_code)


def _write_reloadable(bpe: Bpe, config: dict[str, Any], folder: Path, trust_remote_code: bool) -> bool:
    (folder / "tokenizer.json").write_text(bpe.to_json(), encoding="utf-8")
    config = {**config, "tokenizer_class": _GENERIC_CLASS}
    write_json(folder / "tokenizer_config.json", config)
    if _reloads(bpe, folder, trust_remote_code):
        return True
    # For some model types AutoTokenizer overrules `tokenizer_class`, unless the folder has an `auto_map`.
    (folder / f"{_SHIM_MODULE}.py").write_text(_SHIM_SOURCE)
    auto_map = {"AutoTokenizer": [None, f"{_SHIM_MODULE}.TokextTokenizer"]}
    write_json(folder / "tokenizer_config.json", {**config, "auto_map": auto_map})
    return _reloads(bpe, folder, trust_remote_code)


def _reloads(bpe: Bpe, folder: Path, trust_remote_code: bool) -> bool:
    tokenizer = auto_tokenizer(str(folder), trust_remote_code)
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if not isinstance(backend, Tokenizer):
        return False
    # transformers fills in a post-processor that adds nothing where there is none.
    stages = ["normalizer", "pre_tokenizer", "decoder"] + (["post_processor"] if bpe.settings["post_processor"] else [])
    options = {key: value for key, value in bpe.settings["model"].items() if key != "type"}
    same = (
        all(_stage_settings(getattr(backend, stage)) == bpe.settings[stage] for stage in stages)
        and all(getattr(backend.model, key, None) == value for key, value in options.items())
        and backend.get_vocab() == bpe.ids
        and (is_generic(tokenizer) or Bpe.from_backend(backend).merges == bpe.merges)
    )
    if same:
        bpe.reuse(backend)
    return same


def _stage_settings(stage: Any) -> Any:
    return None if stage is None else json.loads(stage.__getstate__())
