"""Encoding chunks without the `tokenizers` library, which spends most of its time on tracking offsets.

A chunk is plain if a byte-level tokenizer does no more to it than split it by a known pattern and merge its bytes.
"""

import sys
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tokext.corpus.chunks import Chunks, Ints, code_points
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.chunking import is_chunkable
from tokext.tokenizer.families import components, stage_settings
from tokext.tokenizer.merges import Ids, MergeModel, MergeTable, merge_model
from tokext.tokenizer.pattern import GPT2_PATTERN, splits_at_spaces
from tokext.tokenizer.splitter import Flags, Splitter


class Encoded(NamedTuple):
    """The ids of some texts, end to end."""

    ids: Ids
    lengths: Ints
    """How many ids each text has."""
    ends_word: Flags
    """For each id, whether it is the last of its pre-token."""


def library_encoded(backend: Tokenizer, texts: list[str], with_words: bool = False) -> Encoded:
    """The texts as the library encodes them. It is faster without the words, and `ends_word` is then all true."""
    encodings = (backend.encode_batch if with_words else backend.encode_batch_fast)(texts, add_special_tokens=False)
    ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
    lengths, ends_word = np.fromiter(map(len, encodings), np.int64, len(texts)), np.ones(len(ids), np.bool_)
    if with_words:
        words = np.fromiter(chain.from_iterable(encoding.word_ids for encoding in encodings), np.int32)
        ends_word[:-1] = (np.diff(words) != 0) | (np.diff(np.repeat(np.arange(len(texts)), lengths)) != 0)
    return Encoded(ids, lengths, ends_word)


class PlainEncoder:
    """Gives plain chunks the ids that the library gives them."""

    def __init__(self, stages: Tokenizer, pattern: str, model: MergeModel, added: list[str]) -> None:
        self._normalizer, self._splitter, self._merges = stages.normalizer, Splitter(pattern), MergeTable(model)
        if self._normalizer:
            added = [*added, *map(self._normalizer.normalize_str, added)]
        # A chunk with none of these characters holds no added token.
        self._is_opener = np.zeros(sys.maxunicode + 1, np.bool_)
        self._is_opener[code_points(token.lstrip()[:1] for token in added)] = True

    def encode(self, chunks: Chunks, backend: Tokenizer, with_words: bool = False) -> Encoded:
        """What `library_encoded` gives for the chunks. Only those that aren't plain go to `backend`."""
        is_plain, ours = self.encode_plain(chunks)
        theirs = library_encoded(backend, chunks.taken(np.flatnonzero(~is_plain)).texts(), with_words)
        lengths = _interleaved(is_plain, ours.lengths, theirs.lengths)
        is_ours = np.repeat(is_plain, lengths)
        ids = _interleaved(is_ours, ours.ids, theirs.ids)
        return Encoded(ids, lengths, _interleaved(is_ours, ours.ends_word, theirs.ends_word))

    def encode_plain(self, chunks: Chunks) -> tuple[Flags, Encoded]:
        """Which of the chunks are plain, and the ids of those."""
        starts_word, is_doubtful = self._splitter.split(chunks)
        word_bounds = np.append(np.flatnonzero(starts_word), len(chunks.points))
        first_words = np.searchsorted(word_bounds, chunks.bounds)
        ids, word_lengths = self._merges.encode(chunks.points, word_bounds)
        is_plain = np.ones(len(chunks.counts), np.bool_)
        is_doubtful |= self._is_opener.take(chunks.points)
        is_doubtful[word_bounds[:-1][word_lengths == 0]] = True
        is_plain[np.searchsorted(chunks.bounds, np.flatnonzero(is_doubtful), "right") - 1] = False
        if self._normalizer:
            is_plain &= np.array([self._normalizer.normalize_str(text) == text for text in chunks.texts()], np.bool_)
        id_bounds = np.append(0, np.cumsum(word_lengths))
        lengths, ends_word = np.diff(id_bounds[first_words]), np.zeros(len(ids) + 1, np.bool_)
        ends_word[id_bounds] = True
        kept = np.repeat(is_plain, lengths)
        return is_plain, Encoded(ids[kept], lengths[is_plain], ends_word[1:][kept])


def plain_encoder(stages: Tokenizer, model: MergeModel | None) -> PlainEncoder | None:
    """The encoder of a tokenizer with this model and the rest of `stages`, or None if no chunk is plain to it."""
    added = [token.content for token in stages.get_added_tokens_decoder().values()]
    if model is None or not is_chunkable(stages) or not all(map(str.strip, added)):
        return None
    pattern = _only_pattern(stages)
    if pattern is None:
        return None
    return PlainEncoder(stages, pattern, model, added)


def plain_encoder_of(bpe: Bpe) -> PlainEncoder | None:
    """`plain_encoder` for a tokenizer whose backend needn't have been built."""
    model = merge_model(bpe)
    return model and plain_encoder(bpe.without_vocabulary(), model)


def _interleaved(is_ours: Flags, ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[Any]:
    joined = np.empty(len(is_ours), ours.dtype)
    joined[is_ours], joined[~is_ours] = ours, theirs
    return joined


def _only_pattern(backend: Tokenizer) -> str | None:
    """The split pattern, if it is a known one and the pre-tokenizer does nothing else but spell bytes."""
    parts = list(components(stage_settings(backend.pre_tokenizer)))
    if not splits_at_spaces(parts) or parts[-1].get("add_prefix_space", True):
        return None
    stages = [(part["type"], part.get("use_regex")) for part in parts]
    if stages == [("Split", None), ("ByteLevel", False)]:
        return str(parts[0]["pattern"]["Regex"])
    return GPT2_PATTERN if stages == [("ByteLevel", True)] else None
