r"""Counting a text's tokens by encoding each distinct chunk of it once.

Chunks are cut before single spaces. If every stage of a tokenizer treats the two sides of such a cut apart, the
chunks' tokens are the text's tokens. `exactness` checks that stage by stage; any other text is encoded whole.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tokenizers import AddedToken, Tokenizer
from tokenizers.models import BPE

from tokext.compute.memory import paused_gc
from tokext.compute.workers import parallel_map
from tokext.corpus.chunk_table import WORKER_CHARS, ChunkTable
from tokext.corpus.chunks import Batch, Chunks, batches
from tokext.tokenizer.bpe import raw_backend
from tokext.tokenizer.families import components, stage_settings
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.pattern import splits_at_spaces

logger = logging.getLogger(__name__)

# A space neither composes nor reorders with its neighbours, and these forms never turn text into whitespace.
_SAFE_NORMALIZERS = ("NFC", "NFD")

# The table's cap allows this many characters a chunk, since in Thai or Chinese a chunk can be a paragraph.
_CHARS_PER_CHUNK = 32


@dataclass
class Tally:
    """The words, tokens and distinct ids counted in some text."""

    words: int = 0
    tokens: int = 0
    used_ids: set[int] = field(default_factory=set)

    def add(self, other: "Tally") -> None:
        """Count the other's text too."""
        self.words += other.words
        self.tokens += other.tokens
        self.used_ids |= other.used_ids


class TokenCounter:
    """The totals that encoding each text gives, with about `max_chunks` distinct chunks in memory at most.

    `cut` may run in other processes. Its results go to `add`.
    """

    def __init__(self, tokenizer: LoadedTokenizer, batch_size: int, max_chunks: int) -> None:
        self._encode, self._is_exact = raw_encoder(tokenizer), exactness(tokenizer)
        if self._is_exact is None:
            logger.info("This tokenizer's tokens may depend on text across a space, so each document is encoded whole.")
        self._batch_size, self._max_chunks = batch_size, max_chunks
        self._tally, self._table = Tally(), ChunkTable()

    def cut(self, texts: Iterable[str]) -> Iterator[Chunks | list[str]]:
        """The texts as counted chunks, and as batches of those that must be encoded whole."""
        table = ChunkTable()
        for batch in batches(texts, self._batch_size):
            chunked: list[str] = []
            whole: list[str] = []
            for text in batch:
                (chunked if self._is_exact and self._is_exact(text) else whole).append(text)
            table.add(chunked)
            yield whole
            if self._is_full(table) or table.chars >= WORKER_CHARS:
                yield table.drain()
        yield table.drain()

    def add(self, piece: Chunks | list[str]) -> None:
        """Take in one result of `cut`."""
        if not isinstance(piece, Chunks):
            self._tally.add(self._count((piece, [1] * len(piece))))
            return
        self._table.merge(piece)
        if self._is_full(self._table):
            self.total()

    @paused_gc()
    def total(self) -> Tally:
        """The totals so far."""
        for tally in parallel_map(self._count, self._table.drain().joined()):
            self._tally.add(tally)
        return self._tally

    def _is_full(self, table: ChunkTable) -> bool:
        return len(table) >= self._max_chunks or table.chars >= self._max_chunks * _CHARS_PER_CHUNK

    def _count(self, batch: Batch) -> Tally:
        tally = Tally()
        for text, times, ids in zip(*batch, self._encode(batch[0]), strict=True):
            tally.words += len(text.split()) * times
            tally.tokens += len(ids) * times
            tally.used_ids.update(ids)
        return tally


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


def exactness(tokenizer: LoadedTokenizer) -> Callable[[str], bool] | None:
    """A test for the texts whose chunks give exactly their tokens, or None if that is known of no text."""
    backend = getattr(tokenizer.hf, "backend_tokenizer", None)
    return None if backend is None else backend_exactness(backend)


def backend_exactness(backend: Tokenizer) -> Callable[[str], bool] | None:
    """A test for the texts whose chunks give exactly their tokens under this backend, or None if there is none."""
    if any(map(_sees_across_cut, backend.get_added_tokens_decoder().values())):
        return None
    if any(part["type"] not in _SAFE_NORMALIZERS for part in _parts(backend.normalizer)):
        return None
    parts = _parts(backend.pre_tokenizer)
    if [part["type"] for part in parts] == ["Metaspace"]:
        marker = parts[0]["replacement"]
        if parts[0]["split"] or _merges_stop_at(marker, backend):
            # A marker in the text itself acts as a second space, which the cuts don't know of.
            return lambda text: marker not in text
        return None
    return (lambda text: True) if splits_at_spaces(parts) else None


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
