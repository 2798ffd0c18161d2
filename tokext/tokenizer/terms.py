"""Terms: words that a tokenizer promises to keep as one token. Its config lists them, so they travel with it."""

import copy
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.families import components
from tokext.tokenizer.load import LoadedTokenizer

_KEY = "required_terms"
WORD_ENDS = ("", " a", ".", ",", ")", ".\n", "\n", '"')
"""What may follow a whole word."""


def stated_terms(tokenizer: LoadedTokenizer) -> list[str]:
    """The terms that the tokenizer's config lists."""
    return list(tokenizer.hf.init_kwargs.get(_KEY, ()))


def with_stated_terms(tokenizer: LoadedTokenizer, terms: Sequence[str]) -> LoadedTokenizer:
    """`tokenizer`, with `terms` in the config that it saves."""
    if not terms:
        return tokenizer
    hf = copy.copy(tokenizer.hf)
    hf.init_kwargs = hf.init_kwargs | {_KEY: list(terms)}
    return replace(tokenizer, hf=hf)


def term_bytes(bpe: Bpe, term: str) -> bytes:
    """The text of the term's token: a space, and the term in the Unicode form that `bpe` normalizes to."""
    for part in components(bpe.settings["normalizer"]):
        if part["type"] in ("NFC", "NFD", "NFKC", "NFKD"):
            term = unicodedata.normalize(part["type"], term)
    return f" {term}".encode()


def split_terms(bpe: Bpe, terms: Sequence[str]) -> list[str]:
    """The terms that are not one token in each of several places where a whole word stands after a space."""

    def is_whole(term: str) -> bool:
        wanted, texts = term_bytes(bpe, term), [f"q {term}{end}" for end in WORD_ENDS]
        return all(wanted in map(bpe.token_bytes, ids) for ids in encode(bpe.backend, texts))

    return [term for term in terms if not is_whole(term)]
