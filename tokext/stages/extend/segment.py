"""The base's own segmentation of the counted words, as flat arrays."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from tokext.artifacts import WordCounts
from tokext.memory import require_memory
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace, components
from tokext.tokenizer.pattern import split_on

_RUN_CHARS = 2_000
_BATCH_CHARS = 500_000


@dataclass(frozen=True)
class Segmentation:
    ids: NDArray[np.int32]
    weights: NDArray[np.int64]
    """How often the word at each position occurs."""
    joinable: NDArray[np.bool_]
    """Whether a position may merge with the next one."""


def segment(bpe: Bpe, words: WordCounts) -> Segmentation:
    backend = bpe.with_settings(**_training_settings(bpe)).backend
    mergeable = np.array([i not in bpe.added and not bpe.family.is_fallback(t) for i, t in enumerate(bpe.tokens)])
    parts = []
    for texts, counts in _batches(words):
        require_memory(0, "splitting words")
        encodings = backend.encode_batch(texts, add_special_tokens=False)
        parts.append(_flatten(encodings, counts, mergeable))
    return Segmentation(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _flatten(
    encodings: list[Encoding], counts: list[int], mergeable: NDArray[np.bool_]
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    lengths = [len(encoding) for encoding in encodings]
    ids = np.concatenate([np.array(encoding.ids, np.int32) for encoding in encodings])
    word_ids = np.concatenate([np.array(encoding.word_ids, np.int32) for encoding in encodings])
    text_ids = np.repeat(np.arange(len(lengths)), lengths)
    joinable = np.zeros(len(ids), np.bool_)
    same_word = (word_ids[1:] == word_ids[:-1]) & (text_ids[1:] == text_ids[:-1])
    joinable[:-1] = same_word & mergeable[ids[1:]] & mergeable[ids[:-1]]
    return ids, np.repeat(np.array(counts, np.int64), lengths), joinable


def fertility_floor(bpe: Bpe, words: WordCounts) -> float:
    """Pre-tokens per word: no merge crosses a pre-token, so no budget takes fertility below this."""
    splitter = _splitter(_training_settings(bpe))
    total = 0
    for texts, counts in _batches(words):
        encodings = splitter.encode_batch_fast(texts, add_special_tokens=False)
        total += sum(len(encoding) * count for encoding, count in zip(encodings, counts, strict=True))
    return total / int(words.stats["words"])


def count_pre_tokens(bpe: Bpe, text: str) -> int:
    return len(_splitter(bpe.settings).encode(text))


def _splitter(settings: dict[str, Any]) -> Tokenizer:
    """A tokenizer that gives one id per pre-token."""
    model = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    stages = {key: settings[key] for key in ("normalizer", "pre_tokenizer")}
    return Tokenizer.from_str(json.dumps({**stages, "model": model}))


def _training_settings(bpe: Bpe) -> dict[str, Any]:
    if not isinstance(bpe.family, Metaspace):
        return bpe.settings
    # Such a base takes a whole document as one word. Train as SentencePiece does: a token doesn't cross a space,
    # mix letters with punctuation, or hold a digit.
    space, letter = bpe.family.marker, r"\p{L}\p{M}\u200c\u200d"
    words = split_on(rf"{space}?[{letter}]+|{space}?[^{space}{letter}\p{{N}}\s]+|[\s\S]")
    # The counted words bring their own leading space.
    normalizers = [part for part in components(bpe.settings["normalizer"]) if part["type"] != "Prepend"]
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*components(bpe.settings["pre_tokenizer"]), words]},
    }


def _batches(words: WordCounts) -> Iterator[tuple[list[str], list[int]]]:
    texts: list[str] = []
    counts: list[int] = []
    chars = 0
    for text, count in _runs(words):
        texts.append(text)
        counts.append(count)
        chars += len(text)
        if chars >= _BATCH_CHARS:
            yield texts, counts
            texts, counts, chars = [], [], 0
    if texts:
        yield texts, counts


def _runs(words: WordCounts) -> Iterator[tuple[str, int]]:
    """Equally frequent words set side by side, as they stood in text. One long call is far cheaper than many."""
    by_count: defaultdict[int, list[str]] = defaultdict(list)
    for word, count in words.counts.items():
        if word[0] == " " and not word[1:2].isspace() and not word[-1].isspace():
            by_count[count].append(word)
        else:
            yield word, count
    for count, group in by_count.items():
        step = max(1, _RUN_CHARS * len(group) // sum(map(len, group)))
        for start in range(0, len(group), step):
            yield "".join(group[start : start + step]), count
