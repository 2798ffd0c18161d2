"""Loading a tokenizer the way its users do, through `AutoTokenizer`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tokext.artifacts import ID_REMAP, IdRemap, ModelRef
from tokext.compute.memory import paused_gc
from tokext.errors import TokextError, first_line
from tokext.formats import read_json
from tokext.storage.hub import local_folder, resolve_commit
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import unsupported
from tokext.tokenizer.tekken import TEKKEN, convert_tekken

logger = logging.getLogger(__name__)

TOKENIZER_JSON = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
FINAL_PATTERN_KEY = "split_pattern_is_final"
"""In a tokenizer's config, keeps tokext from applying `fix_mistral_regex`, which would overwrite an edited pattern."""
_VOCABULARY_FILES = (TOKENIZER_JSON, TEKKEN, "vocab.*", "*.model", "*.tiktoken")


@dataclass(frozen=True)
class LoadedTokenizer:
    """A tokenizer as transformers loaded it, of any kind."""

    hf: Any
    """The transformers tokenizer."""
    fix_mistral_regex: bool
    """Whether transformers' correction of the pattern was applied."""
    model_type: str | None = None
    """That of the `config.json` beside it, which bears on the class that `AutoTokenizer` picks."""

    @cached_property
    def bpe(self) -> Bpe:
        """Its vocabulary and merges. Raises `unsupported_tokenizer` unless it is a BPE that tokext can edit."""
        if not hasattr(self.hf, "backend_tokenizer"):
            raise unsupported(f"{type(self.hf).__name__} is not built on the tokenizers library")
        return Bpe.from_backend(self.hf.backend_tokenizer)


def load_tokenizer(model: ModelRef) -> LoadedTokenizer:
    """The model's tokenizer as `AutoTokenizer` gives it, with the Mistral pattern corrected where that is needed."""
    folder = local_folder(model)
    if folder and not any(next(folder.glob(pattern), None) for pattern in _VOCABULARY_FILES):
        # Given only a config.json, AutoTokenizer makes up an empty tokenizer.
        inner = next(folder.glob("*/tokenizer.json"), None)
        hint = f"Did you mean {inner.parent}?" if inner else "Give the folder that holds tokenizer.json."
        raise TokextError("missing_tokenizer", f"{folder} holds no tokenizer", hint)
    source = str(folder or model.model_id)
    options = {"revision": None if folder else resolve_commit(model)}
    with _load_errors(source):
        find = partial(model_file, source, options["revision"])
        tekken = None if find(TOKENIZER_JSON) else find(TEKKEN)
        if tekken:
            return LoadedTokenizer(convert_tekken(tekken, find), fix_mistral_regex=False)
        config = find("config.json")
        model_type = read_json(config).get("model_type") if config else None
    tokenizer = auto_tokenizer(source, model.trust_remote_code, **options)
    if _needs_mistral_fix(tokenizer):
        logger.info("Applying transformers' fix_mistral_regex correction to %s.", model.model_id)
        tokenizer = auto_tokenizer(source, model.trust_remote_code, fix_mistral_regex=True, **options)
    return LoadedTokenizer(tokenizer, _mistral_fix_applied(tokenizer) is True, model_type)


def model_file(source: str, revision: str | None, name: str) -> Path | None:
    """The path of a file in a folder or a Hub repository, downloaded if need be, or None if it isn't to be had."""
    from transformers.utils import cached_file

    quiet = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    path = cached_file(source, name, revision=revision, **quiet)
    return Path(path) if path else None


def is_generic(tokenizer: Any) -> bool:
    """Whether the class hands `tokenizer.json` to the library whole. The others rebuild the backend."""
    return type(tokenizer).__name__ in ("PreTrainedTokenizerFast", "TokenizersBackend")


def asks_for_mistral_fix(tokenizer: Any) -> bool:
    """Whether transformers, as it loaded the tokenizer, advised `fix_mistral_regex=True`."""
    return _mistral_fix_applied(tokenizer) is False


def _needs_mistral_fix(tokenizer: Any) -> bool:
    # Earlier outputs mark their pattern as final with a stored `false`.
    stored = tokenizer.init_kwargs
    if not asks_for_mistral_fix(tokenizer) or stored.get(FINAL_PATTERN_KEY) or stored.get("fix_mistral_regex") is False:
        return False
    # transformers goes by the model's type and the vocabulary's size alone, and its fix wrecks a Metaspace base.
    return b'"ByteLevel"' in tokenizer.backend_tokenizer.pre_tokenizer.__getstate__()


def _mistral_fix_applied(tokenizer: Any) -> bool | None:
    """None where the base doesn't need it: transformers marks the backends of only those that do."""
    return getattr(getattr(tokenizer, "backend_tokenizer", None), "fix_mistral_regex", None)


def auto_tokenizer(source: str, trust_remote_code: bool, **options: Any) -> Any:
    """`AutoTokenizer.from_pretrained`, with any failure named `unreadable_tokenizer`."""
    from transformers import AutoTokenizer  # takes seconds, which a config error shouldn't wait for

    # Where mistral-common is installed, a `tekken.json` would otherwise select a class that can't be edited.
    with _load_errors(source):
        return AutoTokenizer.from_pretrained(
            source, trust_remote_code=trust_remote_code, mistral_format=False, **options
        )


@contextmanager
def _load_errors(source: str) -> Iterator[None]:
    try:
        with paused_gc():
            yield
    except Exception as error:  # the tokenizers library raises plain Exceptions
        remedy = "Set `trust_remote_code=true` if you trust its code." if "trust_remote_code" in str(error) else ""
        raise TokextError(
            "unreadable_tokenizer",
            f"AutoTokenizer can't load {source} ({first_line(error)})",
            remedy or "Check that its tokenizer files are whole.",
        ) from None


def read_id_remap(folder: Path) -> IdRemap | None:
    """The folder's `id_remap.json`, or None if it has none."""
    if not (folder / ID_REMAP).exists():
        return None
    try:
        return IdRemap({int(old): int(new) for old, new in read_json(folder / ID_REMAP).items()})
    except (AttributeError, TypeError, ValueError):
        raise TokextError(
            "unreadable_file", f"{folder / ID_REMAP} doesn't map old ids to new ids", "Run `tokext extend` again."
        ) from None
