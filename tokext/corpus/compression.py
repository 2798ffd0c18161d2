"""A file's bytes, decompressed. Its first bytes say how, since extensions get lost and outlive a `gunzip`."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO

import zstandard

from tokext.corpus.files import DataFile, storage_errors
from tokext.errors import TokextError, first_line
from tokext.storage.urls import redact

BLOCK_SIZE = 2**18
SUFFIXES = {".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz"}

# Small, since one call inflates all that it is given.
_ZSTD_INPUT_SIZE = 2**12
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_OPENERS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}


def read_blocks(file: DataFile) -> Iterator[bytes]:
    """Each block but the last has `BLOCK_SIZE` bytes or more."""
    with storage_errors(file.name), file.fs.open(file.path, "rb") as raw, io.BufferedReader(raw) as stream:
        head = stream.peek(16)
        try:
            if _ZSTD_MAGIC.match(head):
                yield from _zstd_blocks(stream)
                return
            opener = next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)
            source = opener(stream) if opener else stream
            while block := source.read(BLOCK_SIZE):
                yield block
        except (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
            raise corrupt(file, error) from None


def corrupt(file: DataFile, error: Exception) -> TokextError:
    cause = f"{file.name} is cut short or damaged ({redact(first_line(error))})"
    return TokextError("corrupt_data_file", cause, "Copy or download it again.")


def _zstd_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """The library's own file reader ends quietly when a file is cut short."""
    decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)  # what `zstd --long=31` writes
    frame = decompressor.decompressobj()
    block = bytearray()
    while data := frame.unused_data or stream.read(_ZSTD_INPUT_SIZE):
        if frame.eof:
            frame = decompressor.decompressobj()
        block += frame.decompress(data)
        if len(block) >= BLOCK_SIZE:
            yield bytes(block)
            block.clear()
    if not frame.eof:
        raise EOFError("the last zstd frame has no end")
    if block:
        yield bytes(block)
