"""Putting back what `AutoTokenizer` drops from a base's `tokenizer.json`.

Model-specific classes rebuild the backend from their own defaults: SmolLM2's loses its digit splitter. The file is
what the model was trained with, and new tokens such as ` 201` would be foreign to a model that has seen single digits.
"""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from tokext.artifacts import ModelRef
from tokext.errors import TokextError
from tokext.storage.hub import local_folder
from tokext.tokenizer.bpe import Bpe, raw_backend
from tokext.tokenizer.classes import check_class_can_be_kept
from tokext.tokenizer.comparison import changed_texts
from tokext.tokenizer.families import ByteLevel, components
from tokext.tokenizer.load import LoadedTokenizer, is_generic, load_tokenizer

logger = logging.getLogger(__name__)


def load_as_written(model: ModelRef) -> LoadedTokenizer:
    """The model's tokenizer with the settings that `extend` restores, so that a base and its result compare fairly."""
    loaded = load_tokenizer(model)
    try:
        if is_generic(loaded.hf) or not isinstance(loaded.bpe.family, ByteLevel):
            return loaded
        bpe, restored = _restored(loaded, model)
    except TokextError as error:
        if error.name != "unsupported_tokenizer":
            raise
        return loaded  # it can be measured, but has no result to be compared with
    if not restored:
        return loaded
    backend = loaded.hf.backend_tokenizer
    backend.normalizer = bpe.backend.normalizer
    backend.pre_tokenizer = bpe.backend.pre_tokenizer
    backend.model.ignore_merges = bpe.backend.model.ignore_merges
    return replace(loaded)  # without the `bpe` that it had cached


def tokenizer_file(model: ModelRef, name: str = "tokenizer.json") -> Path | None:
    """The path of the model's `tokenizer.json` or another small file, downloaded if need be. None if it has none."""
    from transformers.utils import cached_file

    folder = local_folder(model)
    if folder:
        model = model.at(folder)
    path = cached_file(model.model_id, name, revision=model.revision, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


def as_written(loaded: LoadedTokenizer, model: ModelRef) -> tuple[Bpe, list[str]]:
    """The base to extend, with its file's settings, and the names of those that had to be put back."""
    restored = _restored(loaded, model)
    check_class_can_be_kept(loaded.hf)
    return restored


def _restored(loaded: LoadedTokenizer, model: ModelRef) -> tuple[Bpe, list[str]]:
    bpe = loaded.bpe
    # With `fix_mistral_regex`, and for Metaspace bases, transformers departs from the file on purpose.
    if is_generic(loaded.hf) or loaded.fix_mistral_regex:
        return bpe, []
    path = tokenizer_file(model)
    if path is None:
        return bpe, []
    if not isinstance(bpe.family, ByteLevel):
        _warn_of_other_spaces(bpe, raw_backend(Tokenizer.from_file(str(path))))
        return bpe, []
    written = json.loads(Tokenizer.from_file(str(path)).to_str())
    # `add_prefix_space` is an option of the loader's, which a base may set on purpose.
    if _prefix_spaces(written) != _prefix_spaces(bpe.settings):
        return bpe, []
    lost = {
        key: written[key]
        for key in ("normalizer", "pre_tokenizer")
        if _effect(written[key]) != _effect(bpe.settings[key])
    }
    names = list(lost)
    if written["model"]["ignore_merges"] != bpe.settings["model"]["ignore_merges"]:
        lost["model"] = bpe.settings["model"] | {"ignore_merges": written["model"]["ignore_merges"]}
        names.append("ignore_merges")
    if names:
        logger.warning("AutoTokenizer changes the base's %s; tokext keeps the file's.", " and ".join(names))
    return bpe.with_settings(**lost), names


def _warn_of_other_spaces(bpe: Bpe, file: Tokenizer) -> None:
    """Warn if the file and the loaded tokenizer add a leading space differently.

    Llama 2's file prepends one to every stretch of text, and its class only to a first stretch that has none.
    """
    specials = [bpe.tokens[id_] for id_ in bpe.added if bpe.is_special(id_)]
    texts = ["Hello", " Hello", *(f"{token}Hello" for token in specials[:1])]
    changed = changed_texts(file, bpe.backend, None, texts)
    if changed:
        logger.warning(
            "normalizer_changed: AutoTokenizer replaces the normalizer and pre-tokenizer of the base's tokenizer.json, "
            "and the result has AutoTokenizer's. A program that reads the file itself, as transformers 4 does, gets "
            "other ids than before for text such as %r.",
            changed[0],
        )


def _effect(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The parts of a normalizer or pre-tokenizer, without the option that affects only offsets."""
    return [{key: value for key, value in part.items() if key != "trim_offsets"} for part in components(stage)]


def _prefix_spaces(settings: dict[str, Any]) -> list[bool]:
    return [part["add_prefix_space"] for part in components(settings["pre_tokenizer"]) if part["type"] == "ByteLevel"]
