"""Writing a tokenizer so that `AutoTokenizer` gives back exactly what was written."""

import copy
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.models import BPE

from tokext.compute.memory import paused_gc
from tokext.errors import TokextError
from tokext.formats import read_json, write_json
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.classes import check_class_can_be_kept, own_methods
from tokext.tokenizer.families import stage_settings
from tokext.tokenizer.load import (
    TOKENIZER_CONFIG,
    TOKENIZER_JSON,
    LoadedTokenizer,
    asks_for_mistral_fix,
    auto_tokenizer,
    is_generic,
)
from tokext.tokenizer.portability import (
    SUBCLASS_FILE,
    SUBCLASS_SOURCE,
    Config,
    config_variants,
    loader_limits,
    overruling_type,
    portable_config,
)

logger = logging.getLogger(__name__)

TOKENIZER_FILES = (TOKENIZER_JSON, TOKENIZER_CONFIG, "chat_template.jinja", "additional_chat_templates", SUBCLASS_FILE)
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
    A folder that gets none is proved beside its model's, where its users will save it.
    """
    check_class_can_be_kept(like.hf)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # Only the files around the vocabulary are wanted, so an empty one stands in.
        shell = copy.copy(like.hf)
        shell._tokenizer = Tokenizer(BPE())
        shell.save_pretrained(scratch)
        for path in Path(scratch).iterdir():
            if path.name in TOKENIZER_FILES:
                shutil.move(path, folder / path.name)
    config = portable_config(read_json(folder / TOKENIZER_CONFIG), like, bpe)
    own_class = type(like.hf).__name__ if own_methods(like.hf) else None
    with _beside_config(folder, overruling_type(like)):
        reloaded = _write_reloadable(bpe, config, folder, trust_remote_code, own_class)
    if reloaded is None:
        raise TokextError(
            "tokenizer_not_reloadable",
            "AutoTokenizer rebuilds this model's tokenizer, and gives back another one than was written",
            "Extend with `pretokenizer=keep`, from the base model's own tokenizer.",
        )
    for limit in loader_limits(read_json(folder / TOKENIZER_CONFIG), bpe, asks_for_mistral_fix(reloaded)):
        logger.warning("%s.", limit)


def loader_keeps_settings(bpe: Bpe, model_config: dict[str, Any], trust_remote_code: bool) -> bool:
    """Whether `bpe`'s pattern can be made to survive beside `model_config`. Tried on a one-token stand-in."""
    stand_in = replace(bpe, tokens=["a"], merges=[], added={}, model_size=1)
    stand_in = stand_in.with_settings(post_processor=None, padding=None)
    # The model's code isn't beside the stand-in, and has no say in the choice of tokenizer class.
    model_config = {key: value for key, value in model_config.items() if key != "auto_map"}
    with tempfile.TemporaryDirectory() as scratch:
        write_json(Path(scratch) / "config.json", model_config)
        return _write_reloadable(stand_in, {}, Path(scratch), trust_remote_code) is not None


@contextmanager
def _beside_config(folder: Path, model_type: str | None) -> Iterator[None]:
    """A context in which a folder with no `config.json` has one of this type."""
    path = folder / "config.json"
    stands_in = model_type is not None and not path.exists()
    if stands_in:
        write_json(path, {"model_type": model_type})
    yield
    if stands_in:
        path.unlink()


def _write_reloadable(
    bpe: Bpe, config: Config, folder: Path, trust_remote_code: bool, own_class: str | None = None
) -> Any:
    """Write the first variant of `config` that reloads as `bpe`. Returns that transformers tokenizer, or None."""
    (folder / TOKENIZER_JSON).write_text(bpe.to_json(), encoding="utf-8")
    for variant in config_variants(config, bpe, own_class):
        write_json(folder / TOKENIZER_CONFIG, variant)
        if "auto_map" in variant:
            (folder / SUBCLASS_FILE).write_text(SUBCLASS_SOURCE)
        tokenizer = auto_tokenizer(str(folder), trust_remote_code)
        if _is_same(bpe, tokenizer) and own_class in (None, type(tokenizer).__name__):
            bpe.reuse(tokenizer.backend_tokenizer)
            return tokenizer
        if not own_class and not (folder / "config.json").exists():
            break  # only a model's type overrules the generic class
    return None


def _is_same(bpe: Bpe, tokenizer: Any) -> bool:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if not isinstance(backend, Tokenizer):
        return False
    # transformers fills in a post-processor that adds nothing where there is none.
    stages = ["normalizer", "pre_tokenizer", "decoder"] + (["post_processor"] if bpe.settings["post_processor"] else [])
    options = {key: value for key, value in bpe.settings["model"].items() if key != "type"}
    return (
        all(stage_settings(getattr(backend, stage)) == bpe.settings[stage] for stage in stages)
        and all(getattr(backend.model, key, None) == value for key, value in options.items())
        and _has_vocabulary(backend, bpe.tokens)
        and (is_generic(tokenizer) or Bpe.from_backend(backend).merges == bpe.merges)
    )


def _has_vocabulary(backend: Tokenizer, tokens: list[str]) -> bool:
    """Whether `backend` has exactly `tokens`, each at its index. This is quicker than copying its vocabulary out."""
    ids = list(map(backend.token_to_id, tokens))
    return ids == list(range(len(tokens))) and backend.get_vocab_size() == len(tokens)
