"""When a text's tokens are those of its chunks, so that each distinct chunk needs encoding only once.

Chunks are cut before single spaces. If every stage of a tokenizer treats the two sides of such a cut apart, the
chunks' tokens are the text's tokens. `is_chunkable` checks that stage by stage; any other text is encoded whole.
"""

import re
from collections.abc import Callable
from typing import Any

from tokenizers import AddedToken, Tokenizer
from tokenizers.models import BPE

from tokext.tokenizer.bpe import raw_backend
from tokext.tokenizer.families import components, stage_settings
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.pattern import splits_at_spaces

ENCODED_WHOLE = "This tokenizer's tokens may depend on text across a space, so each document is encoded whole."
# A space neither composes nor reorders with its neighbours, and these forms never turn text into whitespace.
_SAFE_NORMALIZERS = ("NFC", "NFD")
_SPACE_MARKER = "▁"


def raw_encoder(tokenizer: LoadedTokenizer) -> Callable[[list[str]], list[list[int]]]:
    """A function that encodes texts with no special tokens, truncation, padding or dropout."""
    backend = getattr(tokenizer.hf, "backend_tokenizer", None)
    if backend is None:
        return lambda texts: [tokenizer.hf.encode(text, add_special_tokens=False, verbose=False) for text in texts]
    if backend.truncation or backend.padding or getattr(backend.model, "dropout", None):
        backend = raw_copy(backend)
    return lambda texts: [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]


def raw_copy(backend: Tokenizer) -> Tokenizer:
    """A copy of the backend with no truncation, padding or dropout."""
    copy = raw_backend(Tokenizer.from_str(backend.to_str()))
    copy.encode_special_tokens = backend.encode_special_tokens  # not part of the JSON
    return copy


def is_chunkable(backend: Tokenizer) -> bool:
    """Whether the chunks of a text that `can_be_cut` give exactly its tokens under this backend."""
    if any(map(_sees_across_cut, backend.get_added_tokens_decoder().values())):
        return False
    if any(part["type"] not in _SAFE_NORMALIZERS for part in _parts(backend.normalizer)):
        return False
    parts = _parts(backend.pre_tokenizer)
    if [part["type"] for part in parts] != ["Metaspace"]:
        return splits_at_spaces(parts)
    if parts[0]["replacement"] != _SPACE_MARKER:
        return False
    return parts[0]["split"] or _merges_stop_at(_SPACE_MARKER, backend)


def can_be_cut(text: str) -> bool:
    """Whether the text is free of Metaspace's marker, which acts as a second space that the cuts don't know of."""
    return _SPACE_MARKER not in text


def _parts(stage: Any) -> list[dict[str, Any]]:
    try:
        return list(components(stage_settings(stage)))
    except Exception:  # the library's plain Exception for a stage that is written in Python
        return [{"type": "custom"}]


def _sees_across_cut(token: AddedToken) -> bool:
    """A leading space is harmless, and so is `lstrip`: the space at a cut goes with the chunk after it."""
    looks_behind = token.single_word and token.content.startswith(" ")
    return bool(token.rstrip or looks_behind or re.search(r"\S ", token.content))


def _merges_stop_at(marker: str, backend: Tokenizer) -> bool:
    """Whether a BPE that sees a whole document as one word still never joins a word to the space after it."""
    model = backend.model
    if not isinstance(model, BPE) or model.ignore_merges or model.continuing_subword_prefix or model.end_of_word_suffix:
        return False
    vocab = backend.get_vocab(with_added_tokens=False)
    return marker in vocab and not any(marker in token.lstrip(marker) for token in vocab)
