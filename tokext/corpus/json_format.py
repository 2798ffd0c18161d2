"""JSON Lines, a JSON array, or indented objects one after another. The first bytes say which."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from tokext.config.corpus import CorpusConfig
from tokext.corpus import records
from tokext.corpus.decoding import BOM, count_line_ends, decode_blocks, numbered_lines, utf8_blocks
from tokext.corpus.files import DataFile
from tokext.errors import TokextError, first_line

# Not strict: a raw tab inside a string can mean only one thing.
_DECODER = json.JSONDecoder(strict=False)
_SPANS_LINES = re.compile(rb"\s*(\[|\{[ \t]*[\r\n])")
_SPACE = re.compile(rf"[ \t\r\n{BOM}]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_json(file: DataFile, config: CorpusConfig, tally: records.Tally) -> Iterator[str]:
    blocks = utf8_blocks(file, config.encoding)
    head = next(blocks, b"")
    blocks = chain([head], blocks)
    if _SPANS_LINES.match(head):
        values = _Scanner(decode_blocks(blocks, "utf-8", file.name), file.name).values()
    else:
        values = _line_values(blocks, file.name, tally)
    for text in records.texts_in(values, config.text_field, file.name, "line", tally):
        try:
            text.encode("utf-16-le")  # the quickest search for surrogates
        except UnicodeEncodeError:
            # Half of an emoji, left by a cut at a fixed length. No tokenizer accepts it.
            tally["lone_surrogates"] += 1
            text = _SURROGATE.sub("\ufffd", text)
        yield text


def _line_values(blocks: Iterator[bytes], name: str, tally: records.Tally) -> Iterator[tuple[int, Any]]:
    for number, line in numbered_lines(blocks, name):
        try:
            value = _DECODER.decode(line.removeprefix(BOM))
        except (ValueError, RecursionError) as error:
            if line.removeprefix(BOM).strip():
                raise _not_json(name, number, error) from None
            tally["blank"] += 1
        else:
            yield number, value


def _not_json(name: str, line: int, error: Exception) -> TokextError:
    problem = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else first_line(error)
    return records.malformed(
        f"{name}, line {line}", f"not valid JSON ({problem})", "Mend the file there, or set `format` if it isn't JSON."
    )


class _Scanner:
    """Takes values from a stream one at a time, so an array of any size fits in memory."""

    def __init__(self, chunks: Iterator[str], name: str) -> None:
        self._chunks = chunks
        self._name = name
        self._text = ""
        self._position = 0
        self._line = 1

    def values(self) -> Iterator[tuple[int, Any]]:
        while mark := self._peek():
            if mark == "[":
                yield from self._array()
            else:
                yield self._value()

    def _array(self) -> Iterator[tuple[int, Any]]:
        self._position += 1
        while self._peek() != "]":
            yield self._value()
            if (mark := self._peek()) == ",":
                self._position += 1
            elif mark != "]":
                problem = "Expecting ',' or ']'" if mark else "the array has no end"
                raise _not_json(self._name, self._line, ValueError(problem))
        self._position += 1

    def _peek(self) -> str:
        """The next character that isn't white space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space
            if space.end() < len(self._text) or not self._read_more():
                self._advance_to(space.end())
                return self._text[self._position : self._position + 1]

    def _value(self) -> tuple[int, Any]:
        line = self._line
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if not (may_go_on and self._read_more()):
                    self._advance_to(error.pos)
                    raise _not_json(self._name, self._line, error) from None
            except (ValueError, RecursionError) as error:
                raise _not_json(self._name, line, error) from None
            else:
                self._advance_to(end)
                return line, value

    def _advance_to(self, position: int) -> None:
        self._line += count_line_ends(self._text[self._position : position])
        self._position = position

    def _read_more(self) -> bool:
        """Doubles what is unread, so that a long value is parsed only a few times."""
        unread = len(self._text) - self._position
        if unread > records.MAX_DOCUMENT_SIZE:
            raise records.too_large(f"{self._name}, line {self._line}")
        parts, size = [], 0
        for chunk in self._chunks:
            parts.append(chunk)
            size += len(chunk)
            if size >= unread or size + unread > records.MAX_DOCUMENT_SIZE:
                break
        if parts:
            self._text = "".join([self._text[self._position :], *parts])
            self._position = 0
        return bool(parts)
