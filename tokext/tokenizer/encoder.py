"""Documents to ids. Where a text's chunks give exactly its tokens, each distinct chunk is encoded once."""

import logging
from itertools import compress

import numpy as np
from tokenizers import Tokenizer

from tokext.compute.compiled import compiled
from tokext.compute.memory import paused_gc
from tokext.corpus.chunk_table import ChunkTable, with_room
from tokext.corpus.chunks import Chunks, Ints
from tokext.tokenizer.chunking import ENCODED_WHOLE, can_be_cut, is_chunkable
from tokext.tokenizer.merges import Ids, MergeModel
from tokext.tokenizer.plain_chunks import Encoded, library_encoded, plain_encoder

logger = logging.getLogger(__name__)

# A worker forgets its chunks at this total length, so that its memory is flat however large the corpus is.
_MAX_CHARS = 2**23


class DocumentEncoder:
    """Gives each document the ids that `backend` gives it, between `bos_id` and `eos_id` where those are set.

    With the backend's `model`, plain chunks are merged in compiled code, which pays for itself on a large corpus.
    """

    def __init__(
        self, backend: Tokenizer, model: MergeModel | None = None, bos_id: int | None = None, eos_id: int | None = None
    ) -> None:
        self._backend, self._is_chunkable = backend, is_chunkable(backend)
        self._plain = plain_encoder(backend, model)
        self._marks = tuple(-1 if id_ is None else id_ for id_ in (bos_id, eos_id))
        self._forget()
        if not self._is_chunkable:
            logger.info(ENCODED_WHOLE)

    def _forget(self) -> None:
        self._table = ChunkTable()
        self._ids = np.empty(0, np.int32)  # those of the table's chunks, end to end
        self._bounds = np.zeros(1, np.int64)

    @paused_gc()
    def encode(self, texts: list[str]) -> tuple[Ids, Ints]:
        """The documents' ids end to end, and how many each document has."""
        if self._table.chars >= _MAX_CHARS:
            self._forget()
        is_whole = np.array([not (self._is_chunkable and can_be_cut(text)) for text in texts], np.bool_)
        known = len(self._table)
        pieces, text_bounds = self._table.add(list(compress(texts, ~is_whole)))
        # A whole document is one piece, past the table's chunks, where the next batch overwrites it.
        self._store(known, self._encode_chunks(self._table.chunks(known)))
        self._store(len(self._table), library_encoded(self._backend, list(compress(texts, is_whole))))
        counts = np.ones(len(texts), np.int64)
        counts[~is_whole] = np.diff(text_bounds)
        wholes = np.arange(is_whole.sum())
        pieces = np.insert(pieces, text_bounds[np.flatnonzero(is_whole) - wholes], len(self._table) + wholes)
        ids, lengths = _assemble(self._ids, self._bounds, pieces, counts, *self._marks)
        return ids, lengths

    def _encode_chunks(self, chunks: Chunks) -> Encoded:
        if self._plain:
            return self._plain.encode(chunks, self._backend)
        return library_encoded(self._backend, chunks.texts())

    def _store(self, first: int, encoded: Encoded) -> None:
        """Keep the ids of the pieces from the index `first` on."""
        start, ids, lengths = self._bounds[first], encoded.ids, encoded.lengths
        self._ids = with_room(self._ids, start + len(ids))
        self._bounds = with_room(self._bounds, first + len(lengths) + 1)
        self._ids[start : start + len(ids)] = ids
        self._bounds[first + 1 : first + len(lengths) + 1] = start + np.cumsum(lengths)


@compiled
def _assemble(stored: Ids, bounds: Ints, pieces: Ints, counts: Ints, bos_id: int, eos_id: int) -> tuple[Ids, Ints]:
    """The ids of documents that have `counts` of the `pieces` in turn, and their lengths. A mark of -1 is left out."""
    # The bounds are fetched first, so that the reads can wait for memory side by side.
    starts, ends = bounds[pieces], bounds[pieces + 1]
    ids, lengths = np.empty((ends - starts).sum() + 2 * len(counts), np.int32), np.empty(len(counts), np.int64)
    size = first = 0
    for document, count in enumerate(counts):
        before = size
        ids[size] = bos_id
        size += bos_id >= 0
        for piece in range(first, first + count):
            for at in range(np.uint64(starts[piece]), np.uint64(ends[piece])):
                ids[np.uint64(size)] = stored[at]
                size += 1
        ids[size] = eos_id
        size += eos_id >= 0
        lengths[document], first = size - before, first + count
    return ids[:size], lengths
