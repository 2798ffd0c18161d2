"""The base's own segmentation of the counted words, as flat arrays."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tokext.artifacts import WordCounts
from tokext.compute.memory import require_memory
from tokext.corpus.chunks import weighted_batches
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace, components
from tokext.tokenizer.pattern import split_on, splits_at_spaces


@dataclass(frozen=True)
class Segmentation:
    """The token ids of all distinct words, end to end, with one entry of each array per position."""

    ids: NDArray[np.int32]
    weights: NDArray[np.int64]
    """How often the word at each position occurs."""
    joinable: NDArray[np.bool_]
    """Whether a position may merge with the next one."""
    pre_tokens: int


def segment(bpe: Bpe, counts: Mapping[str, int], phrase: str | None = None) -> Segmentation:
    """The counted texts encoded with `bpe`. `phrase` is a regex for phrases, which a Metaspace base lacks."""
    backend = bpe.with_settings(**_training_settings(bpe, phrase)).backend
    mergeable = np.ones(len(bpe), np.bool_)
    mergeable[[*bpe.added, *(id_ for id_, token in enumerate(bpe.tokens) if bpe.family.is_fallback(token))]] = False
    parts: list[tuple[NDArray[Any], ...]] = []
    pre_tokens = 0
    for texts, times in weighted_batches(counts, join=_can_join(bpe) and phrase is None):
        # Joining the parts at the end takes as much again.
        require_memory(sum(column.nbytes for part in parts for column in part), "splitting words")
        encodings = backend.encode_batch(texts, add_special_tokens=False)
        lengths = [len(encoding) for encoding in encodings]
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        word_ids = np.fromiter(chain.from_iterable(encoding.word_ids for encoding in encodings), np.int32)
        text_ids, weights = np.repeat(np.arange(len(texts)), lengths), np.repeat(np.array(times, np.int64), lengths)
        continued = np.zeros(len(ids), np.bool_)
        continued[:-1] = (word_ids[1:] == word_ids[:-1]) & (text_ids[1:] == text_ids[:-1])
        pre_tokens += int(weights[~continued].sum())
        parts.append((ids, weights, continued & mergeable[ids] & np.roll(mergeable[ids], -1)))
    ids, weights, joinable = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Segmentation(ids, weights, joinable, pre_tokens)


def fertility_floor(bpe: Bpe, words: WordCounts) -> float:
    """Pre-tokens per word: no merge crosses a pre-token, so no budget takes fertility below this."""
    splitter = _splitter(_training_settings(bpe))
    total = 0
    for texts, counts in weighted_batches(words.counts, join=_can_join(bpe)):
        encodings = splitter.encode_batch_fast(texts, add_special_tokens=False)
        total += sum(len(encoding) * count for encoding, count in zip(encodings, counts, strict=True))
    return total / int(words.stats["words"])


def count_pre_tokens(bpe: Bpe, text: str) -> int:
    """How many pre-tokens `bpe` splits `text` into."""
    return len(_splitter(bpe.settings).encode(text))


def _splitter(settings: dict[str, Any]) -> Tokenizer:
    """A tokenizer that gives one id per pre-token."""
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    # Respelling the bytes at the end cuts nothing, and is much of the cost.
    parts = list(components(settings["pre_tokenizer"]))
    if parts and parts[-1]["type"] == "ByteLevel" and not parts[-1]["use_regex"]:
        parts.pop()
    stages = {"normalizer": settings["normalizer"], "pre_tokenizer": {"type": "Sequence", "pretokenizers": parts}}
    return Tokenizer.from_str(json.dumps({**stages, "model": model}))


def _training_settings(bpe: Bpe, phrase: str | None = None) -> dict[str, Any]:
    if not isinstance(bpe.family, Metaspace):
        return bpe.settings
    # Such a base takes a whole document as one word. Train as SentencePiece does: a token doesn't cross a space,
    # mix letters with punctuation, or hold a digit.
    space, letter = bpe.family.marker, r"\p{L}\p{M}\u200c\u200d"
    words = rf"{space}?[{letter}]+|{space}?[^{space}{letter}\p{{N}}\s]+|[\s\S]"
    split = split_on(f"{space}?{phrase}|{words}" if phrase else words)
    # The counted words bring their own leading space.
    normalizers = [part for part in components(bpe.settings["normalizer"]) if part["type"] != "Prepend"]
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*components(bpe.settings["pre_tokenizer"]), split]},
    }


def _can_join(bpe: Bpe) -> bool:
    """Under a pattern that crosses spaces, words set side by side would pass for a phrase."""
    return isinstance(bpe.family, Metaspace) or splits_at_spaces(list(components(bpe.settings["pre_tokenizer"])))
