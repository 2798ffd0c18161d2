"""The base's own segmentation of the counted words, as flat arrays."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tokext.artifacts import WordCounts
from tokext.compute.memory import require_memory
from tokext.compute.workers import parallel_map
from tokext.corpus.chunk_table import cut
from tokext.corpus.chunks import Batch, weighted_batches
from tokext.languages.normalizers import CUT
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace, components
from tokext.tokenizer.pattern import split_on, splits_at_spaces
from tokext.tokenizer.plain_chunks import library_encoded, plain_encoder_of

Ids = NDArray[np.int32]

# Joiners count, and so do the signs that end a syllable or word in place of a space: the zero-width space of Khmer
# and Burmese, Tibetan's tshegs and the Ethiopic wordspace. Apart, they would double each word's cost.
_LETTER = regex.compile(r"[\p{L}\p{M}\u200b-\u200d\u0f0b\u0f0c\u1361]")
_UNJOINABLE = regex.compile(r"[\p{N}\s]")


@dataclass(frozen=True)
class Segmentation:
    """The token ids of all distinct words, end to end, with one entry of each array per position."""

    ids: Ids
    weights: NDArray[np.int64]
    """How often the word at each position occurs."""
    joinable: NDArray[np.bool_]
    """Whether a position may merge with the next one."""
    pre_tokens: int


def segment(bpe: Bpe, counts: Mapping[str, int], phrases: bool = False) -> Segmentation:
    """The counted words as `bpe` encodes them. With `phrases`, they are running text, and merges may cross spaces."""
    backend = bpe.backend if phrases else word_backend(bpe)
    plain, mark = plain_encoder_of(bpe), bpe.family.spell(CUT.encode())
    mergeable = np.array([mark not in token and not bpe.family.is_fallback(token) for token in bpe.tokens])
    mergeable[list(bpe.added)] = False
    belong_together = _word_rule(bpe, bpe.family.marker, phrases) if isinstance(bpe.family, Metaspace) else None

    def split(batch: Batch) -> Segmentation:
        texts, times = batch
        weights = np.array(times, np.int64)
        if plain:
            chunks, text_bounds = cut(texts)
            ids, lengths, ends_word = plain.encode(chunks, backend, with_words=True)
            weights = np.repeat(weights, np.diff(text_bounds))
        else:
            ids, lengths, ends_word = library_encoded(backend, texts, with_words=True)
        weights, continued = np.repeat(weights, lengths), ~ends_word
        if belong_together:
            continued[:-1] &= belong_together(ids[:-1], ids[1:])
        joinable = continued & mergeable[ids] & np.roll(mergeable[ids], -1)
        return Segmentation(ids, weights, joinable, int(weights[~continued].sum()))

    columns, pre_tokens, size_bytes = [], 0, 0
    batches = weighted_batches(counts, join=False) if phrases else word_batches(bpe, counts)
    for part in parallel_map(split, batches):
        columns.append((part.ids, part.weights, part.joinable))
        pre_tokens += part.pre_tokens
        size_bytes += sum(column.nbytes for column in columns[-1])
        require_memory(size_bytes, "splitting words")  # joining the parts at the end takes as much again
    ids, weights, joinable = (np.concatenate(column) for column in zip(*columns, strict=True))
    return Segmentation(ids, weights, joinable, pre_tokens)


def fertility_floor(bpe: Bpe, words: WordCounts) -> float:
    """Pre-tokens per word: no merge crosses a pre-token, so no budget takes fertility below this."""
    splitter = _splitter(_word_settings(bpe))

    def pre_tokens(batch: Batch) -> int:
        texts, counts = batch
        encodings = splitter.encode_batch_fast(texts, add_special_tokens=False)
        return sum(len(encoding) * count for encoding, count in zip(encodings, counts, strict=True))

    return sum(parallel_map(pre_tokens, word_batches(bpe, words.counts))) / int(words.stats["words"])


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


def word_backend(bpe: Bpe) -> Tokenizer:
    """A tokenizer that encodes the texts of `word_batches` as `bpe` encodes their words in running text."""
    return bpe.with_settings(**_word_settings(bpe)).backend


def word_batches(bpe: Bpe, counts: Mapping[str, int]) -> Iterator[Batch]:
    """The counted words in batches, side by side unless a pattern that crosses spaces would take them for a phrase."""
    join = isinstance(bpe.family, Metaspace) or splits_at_spaces(list(components(bpe.settings["pre_tokenizer"])))
    return weighted_batches(counts, join)


def _word_settings(bpe: Bpe) -> dict[str, Any]:
    if not isinstance(bpe.family, Metaspace):
        return bpe.settings
    # Such a base takes a whole document as one word. Cut it only between counted words: the base's own merges would
    # cross any other cut, and leave other pieces than those that training had joined.
    space = bpe.family.marker
    cuts = [{**split_on(rf"(?<=[^{space}\s]){space}(?=[^{space}\s])"), "behavior": "MergedWithNext"}]
    normalizers = list(components(bpe.settings["normalizer"]))
    if any(part["type"] == "Prepend" for part in normalizers):  # all but a document's first word bring their own space
        normalizers = [part for part in normalizers if part["type"] != "Prepend"]
        cuts.insert(0, {"type": "Metaspace", "replacement": space, "prepend_scheme": "always", "split": False})
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*components(bpe.settings["pre_tokenizer"]), *cuts]},
    }


def _word_rule(bpe: Bpe, space: str, phrases: bool) -> Callable[[Ids, Ids], NDArray[np.bool_]]:
    """A test of which neighbours may merge on a base that has no pattern to say so.

    As in SentencePiece, a merge doesn't cross a space, take in a digit, or join a letter to punctuation. The test
    looks at the two tokens alone, because a merge rule does.
    """
    other, letter, symbol, marker = range(4)

    @cache
    def kind(char: str) -> int:
        if char == space:
            return marker
        if _LETTER.match(char):
            return letter
        if _UNJOINABLE.match(char):
            return other
        return symbol

    first, last = (np.array([kind(token[end]) for token in bpe.tokens], np.int8) for end in (0, -1))
    is_single = np.array([len(token) == 1 for token in bpe.tokens])
    is_text = (first == letter) | (first == symbol)
    is_space = is_single & (first == marker)
    follows_a_word = is_space | ((first == marker) & (last == letter)) | (is_single & (first == symbol))

    def belong_together(left: Ids, right: Ids) -> NDArray[np.bool_]:
        in_word: NDArray[np.bool_] = is_text[right] & (is_space[left] | (last[left] == first[right]))
        if phrases:
            in_word |= (last[left] == letter) & follows_a_word[right]
        return in_word

    return belong_together
