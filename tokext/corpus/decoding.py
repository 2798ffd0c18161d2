"""Bytes in any encoding to text and numbered lines."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

from tokext.corpus import records
from tokext.corpus.compression import read_blocks
from tokext.corpus.files import DataFile
from tokext.errors import TokextError

BOM = "\ufeff"

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_ARCHIVES = {b"PK\x03\x04": "a zip archive or a spreadsheet", b"PAR1\x15": "Parquet"}


def utf8_blocks(file: DataFile, encoding: str | None) -> Iterator[bytes]:
    """The file as UTF-8 with no byte-order mark. What is UTF-8 already is left for the caller to check."""
    blocks = read_blocks(file)
    head = next(blocks, b"")
    if kind := next((kind for magic, kind in _ARCHIVES.items() if head.startswith(magic)), None):
        raise TokextError("unknown_corpus_format", f"{file.name} is {kind}", "Unpack or export it, or set `format`.")
    bom = next((bom for bom in _BOMS if head.startswith(bom)), b"")
    encoding = _BOMS.get(bom, encoding)
    # UTF-16 with no mark is often valid UTF-8 as well.
    if encoding is None and (position := head.find(b"\0", 0, 4096)) >= 0:
        raise TokextError(
            "invalid_encoding",
            f"{file.name}, line {len(head[: position + 1].splitlines())}: a NUL byte, as in UTF-16 or a binary file",
            "Set `encoding` to `utf-16-le` or `utf-16-be`, or to `utf-8` if the text really has NULs.",
        )
    blocks = chain([head.removeprefix(bom)], blocks)
    if encoding is None or codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return blocks
    return (text.encode() for text in decode_blocks(blocks, encoding, file.name))


def decode_blocks(blocks: Iterable[bytes], encoding: str, name: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for block in blocks:
            if text := decoder.decode(block):
                line += count_line_ends(text)
                yield text
        if text := decoder.decode(b"", final=True):
            yield text
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += count_line_ends(error.object[: error.start].decode(encoding, "replace"))
        raise _undecodable(name, line, encoding) from None


def count_line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def numbered_lines(blocks: Iterable[bytes], name: str) -> Iterator[tuple[int, str]]:
    """Lines with their ends. They are split as bytes, since `str.splitlines` also breaks at U+2028 and the like."""
    number = 0
    try:
        for number, line in enumerate(chain.from_iterable(_lines_by_block(blocks, name)), 1):
            yield number, line.decode()
    except UnicodeDecodeError:
        raise _undecodable(name, number, "utf-8") from None


def _lines_by_block(blocks: Iterable[bytes], name: str) -> Iterator[list[bytes]]:
    pending = bytearray()
    done = 0
    for block in blocks:
        if b"\n" in block or b"\r" in block or pending.endswith((b"\n", b"\r")):
            # The last line waits even if it is whole: its `\r` may be half of a `\r\n`.
            *lines, last = b"".join((pending, block)).splitlines(keepends=True)
            if lines and len(lines[0]) > records.MAX_DOCUMENT_SIZE:
                raise records.too_large(f"{name}, line {done + 1}")
            pending = bytearray(last)
            done += len(lines)
            yield lines
        else:
            pending += block
        if len(pending) > records.MAX_DOCUMENT_SIZE:
            raise records.too_large(f"{name}, line {done + 1}")
    if pending:
        yield [bytes(pending)]


def _undecodable(name: str, line: int, encoding: str) -> TokextError:
    return TokextError(
        "invalid_encoding",
        f"{name}, line {line}: the bytes are not valid {encoding.upper()}",
        "Save the file as UTF-8, or set `encoding` to the one that it uses.",
    )
