"""Opening a shard as decompressed bytes, or as numbered lines of text."""

import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any, TextIO

import filetype
import xz
from charset_normalizer.utils import identify_sig_or_bom

from tokext.corpus import records
from tokext.corpus.files import DataFile, storage_errors
from tokext.errors import TokextError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BOM = "\ufeff"
_BUFFER_BYTES = 2**16
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


class _XzFile(xz.XZFile, io.BufferedIOBase):  # type: ignore[misc]
    """The second base adds `readinto`, which buffering needs."""


def _open_bzip2(stream: Any) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "bz2")


def _open_zstd(stream: Any) -> Any:
    return zstd.open(stream, options={zstd.DecompressionParameter.window_log_max: 31})  # as `zstd --long=31` writes


# Each raises on a damaged file. `bz2`, `lzma` and `zstandard` can end early without a word.
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "zst": _open_zstd,
    "bz2": _open_bzip2,
    "xz": _XzFile,
}
_COMPRESSION_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")


def without_compression(name: str) -> str:
    """A file's name without the extension of its compression, if it has one."""
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in _COMPRESSION_SUFFIXES else name


@contextmanager
def open_bytes(file: DataFile) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed as its first bytes say: downloads are often misnamed."""
    with storage_errors(file.name), file.open() as raw:
        source = io.BufferedReader(raw, _BUFFER_BYTES)
        if source.peek().startswith(_LFS_POINTER):
            cause = f"{file.name} is a Git LFS pointer, not the data"
            raise TokextError("corrupt_data_file", cause, "Run `git lfs pull`, or download the file itself.")
        decompress = _DECOMPRESSORS.get(filetype.guess_extension(source.peek()))
        try:
            with io.BufferedReader(decompress(source), _BUFFER_BYTES) if decompress else source as stream:
                yield stream
        except (EOFError, OSError, lzma.LZMAError, xz.XZError, zlib.error, zstd.ZstdError) as error:
            if not decompress or getattr(error, "errno", None):  # the store's fault, not the file's
                raise
            raise records.corrupt(file.name, error) from None


class _Span(io.RawIOBase):
    """A range of another stream's bytes."""

    def __init__(self, stream: Any, start: int, stop: int) -> None:
        stream.seek(start)
        self._stream, self._left = stream, stop - start

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = int(self._stream.readinto(memoryview(buffer)[: self._left]))
        self._left -= count
        return count


@contextmanager
def _open_span(file: DataFile, start: int, stop: int) -> Iterator[io.BufferedReader]:
    with storage_errors(file.name), file.open() as raw:
        yield io.BufferedReader(_Span(raw, start, stop), _BUFFER_BYTES)


def is_plain_utf8(file: DataFile) -> bool:
    """Whether the file starts with neither a compression's signature nor the byte-order mark of another encoding."""
    with _open_span(file, 0, _BUFFER_BYTES) as stream:
        start = stream.peek()
    return filetype.guess_extension(start) not in _DECOMPRESSORS and identify_sig_or_bom(start)[0] in (None, "utf_8")


@dataclass(frozen=True)
class TextFile:
    """An open text file. `head` is a preview of its start, which `lines` still yields."""

    name: str
    head: str
    stream: TextIO

    def lines(self, piece_chars: int = 0) -> Iterator[tuple[int, str]]:
        """Numbered lines with their ends. With `piece_chars`, a longer line comes in pieces under one number."""
        number, limit = 1, records.MAX_DOCUMENT_SIZE
        try:
            for line in iter(partial(self.stream.readline, piece_chars or limit + 1), ""):
                if len(line) > limit:
                    raise records.too_large(f"{self.name}, line {number}")
                yield number, line
                if not piece_chars or line[-1] == "\n":
                    number += 1
        except UnicodeDecodeError as error:
            number += error.object[: error.start].decode(self.stream.encoding, "replace").count("\n")  # it reads ahead
            problem = f"the bytes are not valid {error.encoding.upper()}"
            raise _not_text(f"{self.name}, line {number}", problem) from None
        except UnicodeError as error:  # `utf-16` with no byte-order mark
            raise _not_text(self.name, str(error)) from None


@contextmanager
def open_text(file: DataFile, encoding: str | None, newline: str | None = None) -> Iterator[TextFile]:
    """The file as text, in the encoding that its byte-order mark names, else in `encoding`, else in UTF-8."""
    with _open_span(file, *file.span) if file.span else open_bytes(file) as data:
        start = b"" if file.is_later_span else data.peek()
        text = io.TextIOWrapper(data, identify_sig_or_bom(start)[0] or encoding or "utf-8", newline=newline)
        head = start.decode(text.encoding, "replace").removeprefix(BOM)
        # UTF-16 with no mark is often valid UTF-8 as well.
        position = head.find("\0", 0, 4096)
        if not encoding and position >= 0:
            line = head.count("\n", 0, position) + 1
            raise _not_text(f"{file.name}, line {line}", "a NUL byte, as in UTF-16 or a binary file")
        yield TextFile(file.name, head, text)


def _not_text(where: str, problem: str) -> TokextError:
    return TokextError(
        "invalid_encoding",
        f"{where}: {problem}",
        "Set `encoding` to the file's own, such as `cp1252`, `utf-16-le`, or `utf-8` if the text really has NULs. "
        "Unpack or export a zip archive or a spreadsheet.",
    )
