"""Megatron's indexed datasets: a `.bin` file of ids alone, and an `.idx` file that says where each sequence lies."""

import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from tokext.storage.digests import file_digest

TokenDtype = Literal["uint16", "int32"]

FEWEST_DOCUMENTS = 2503
"""The fewest that leave each set a document under Megatron's usual `split: 9999,8,2`.

Megatron splits each shard by itself, and loops for ever when it has to fill a sequence from an empty set.
"""

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_DTYPE_CODES = {"int32": 4, "uint16": 8}
_UINT16_IDS = 65_500
_BLOCK_DOCS = 2**20


def token_dtype(vocab_size: int) -> TokenDtype:
    """The integer type that Megatron picks for a vocabulary of this size."""
    return "uint16" if vocab_size < _UINT16_IDS else "int32"


class IndexedWriter:
    """Writes `prefix.bin` and `prefix.idx`, with each document as one sequence. It holds no document in memory.

    After its header, the index has each sequence's length (int32), each one's byte offset in the `.bin` file (int64),
    and the first sequence of each document, with one entry more for the end (int64).
    """

    def __init__(self, prefix: Path, dtype: TokenDtype) -> None:
        self.documents = self.tokens = 0
        self._code, self._dtype = _DTYPE_CODES[dtype], np.dtype(dtype).newbyteorder("<")
        self._bin_path, self._idx_path = Path(f"{prefix}.bin"), Path(f"{prefix}.idx")
        self._bin, self._idx = self._bin_path.open("wb"), self._idx_path.open("wb")
        self._bin_digest = hashlib.sha256()
        self._idx.seek(_HEADER.size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._bin, self._idx:
            pass

    def add(self, ids: NDArray[np.int32], lengths: NDArray[np.int64]) -> None:
        """Append documents: their ids end to end, and how many each has."""
        data = ids.astype(self._dtype, copy=False).data
        self._bin.write(data)
        self._bin_digest.update(data)
        self._idx.write(lengths.astype("<i4").data)
        self.documents += len(lengths)
        self.tokens += len(ids)

    def finish(self) -> dict[str, str]:
        """Complete the index, and return each file's SHA-256 by extension. With no tokens, the files are removed."""
        if not self.tokens:
            self._bin_path.unlink()
            self._idx_path.unlink()
            return {}
        self._idx.flush()
        tokens = 0
        for start, end in self._blocks(self.documents):
            lengths = np.fromfile(self._idx_path, "<i4", end - start, offset=_HEADER.size + 4 * start)
            ends = tokens + np.cumsum(lengths, dtype=np.int64)
            self._idx.write(((ends - lengths) * self._dtype.itemsize).astype("<i8").data)
            tokens = int(ends[-1])
        for start, end in self._blocks(self.documents + 1):
            self._idx.write(np.arange(start, end, dtype="<i8").data)
        self._idx.seek(0)
        self._idx.write(_HEADER.pack(_MAGIC, _VERSION, self._code, self.documents, self.documents + 1))
        self._idx.flush()
        return {"bin": self._bin_digest.hexdigest(), "idx": file_digest(self._idx_path)}

    @staticmethod
    def _blocks(count: int) -> Iterator[tuple[int, int]]:
        return ((start, min(start + _BLOCK_DOCS, count)) for start in range(0, count, _BLOCK_DOCS))
