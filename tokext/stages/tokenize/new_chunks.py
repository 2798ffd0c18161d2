"""Encoding the chunks that a worker meets for the first time.

`tokenizers` spends most of its time on a short text in tracking offsets. So where a byte-level tokenizer does no more
to a chunk than split it by a known pattern and merge its bytes, that is done here. Other chunks go to the library.
"""

import re
from collections.abc import Callable
from itertools import chain, compress

import numpy as np
import regex
from numpy.typing import NDArray
from tokenizers import Regex, Tokenizer, normalizers

from tokext.corpus.chunks import Chunks, Ints, bounds_of
from tokext.stages.tokenize.merges import Ids, MergeRules, MergeTable
from tokext.tokenizer.families import components, stage_settings
from tokext.tokenizer.pattern import GPT2_PATTERN, splits_at_spaces

_CLASS = re.compile(r"\\p\{\w+\}|\\s")
_UNSEEN, _PLAIN, _FOR_LIBRARY = range(3)
_CODE_POINTS = 0x110000


def library_ids(backend: Tokenizer, texts: list[str]) -> tuple[Ids, Ints]:
    """The ids that `tokenizers` gives the texts, end to end, and how many each text has."""
    encoded = [encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)]
    return np.fromiter(chain.from_iterable(encoded), np.int32), np.fromiter(map(len, encoded), np.int64)


def chunk_encoder(backend: Tokenizer, rules: MergeRules | None) -> Callable[[Chunks], tuple[Ids, Ints]]:
    """The fastest function that gives chunks their `library_ids`. `rules` are the backend's, if it is byte-level."""
    added = [token.content for token in backend.get_added_tokens_decoder().values()]
    if rules is not None and (pattern := _only_pattern(backend)) and all(token.strip() for token in added):
        return _ByteLevelEncoder(backend, pattern, rules, added).encode
    return lambda chunks: library_ids(backend, chunks.texts())


def _only_pattern(backend: Tokenizer) -> str | None:
    """The split pattern, if it is a known one and the pre-tokenizer does nothing else but spell bytes."""
    parts = list(components(stage_settings(backend.pre_tokenizer)))
    if not splits_at_spaces(parts) or parts[-1].get("add_prefix_space", True):
        return None
    stages = [(part["type"], part.get("use_regex")) for part in parts]
    if stages == [("Split", None), ("ByteLevel", False)]:
        return str(parts[0]["pattern"]["Regex"])
    return GPT2_PATTERN if stages == [("ByteLevel", True)] else None


class _ByteLevelEncoder:
    """Splits chunks with Python's `regex`, and merges their bytes in compiled code."""

    def __init__(self, backend: Tokenizer, pattern: str, rules: MergeRules, added: list[str]) -> None:
        self._backend, self._normalizer = backend, backend.normalizer
        self._pattern, self._merges = regex.compile(pattern), MergeTable(rules, backend.model)
        self._classes = [
            (regex.compile(class_), normalizers.Replace(Regex(class_), "")) for class_ in set(_CLASS.findall(pattern))
        ]
        self._kinds = np.full(_CODE_POINTS, _UNSEEN, np.int8)
        if self._normalizer:
            added = [*added, *map(self._normalizer.normalize_str, added)]
        # A chunk with none of these characters holds no added token.
        self._kinds[[ord(token.lstrip()[0]) for token in added]] = _FOR_LIBRARY

    def encode(self, chunks: Chunks) -> tuple[Ids, Ints]:
        texts = chunks.texts()
        split = list(map(self._pattern.findall, texts))
        words, first_words = list(chain.from_iterable(split)), bounds_of(split)
        word_bounds = bounds_of(words)
        ids, word_lengths = self._merges.encode("".join(words), word_bounds)
        lengths = _sums(word_lengths, first_words)
        is_done = (
            (np.diff(word_bounds[first_words]) == np.diff(chunks.bounds))  # the pattern has left no character out
            & (_sums(word_lengths == 0, first_words) == 0)
            & (_sums(self._is_for_library(chunks), chunks.bounds) == 0)
        )
        if self._normalizer:
            is_done &= np.array([self._normalizer.normalize_str(text) == text for text in texts], np.bool_)
        ids = ids[np.repeat(is_done, lengths)]
        others, lengths[~is_done] = library_ids(self._backend, list(compress(texts, ~is_done)))
        is_ours, joined = np.repeat(is_done, lengths), np.empty(lengths.sum(), np.int32)
        joined[is_ours], joined[~is_ours] = ids, others
        return joined, lengths

    def _is_for_library(self, chunks: Chunks) -> NDArray[np.bool_]:
        """For each character, whether a chunk that holds it must go to the library."""
        for point in np.unique(chunks.points[self._kinds[chunks.points] == _UNSEEN]).tolist():
            self._kinds[point] = _PLAIN if self._engines_agree(chr(point)) else _FOR_LIBRARY
        return np.equal(self._kinds[chunks.points], _FOR_LIBRARY)

    def _engines_agree(self, character: str) -> bool:
        """The two know different versions of Unicode, and have their own rules for letters that fold to ASCII."""
        if not character.isascii() and any(map(str.isascii, character.casefold() + character.upper())):
            return False
        return all(
            bool(ours.match(character)) != bool(theirs.normalize_str(character)) for ours, theirs in self._classes
        )


def _sums(values: NDArray[np.int64 | np.bool_], bounds: Ints) -> Ints:
    """The sum of `values` between each two `bounds`."""
    return np.diff(np.append(0, np.cumsum(values))[bounds])
