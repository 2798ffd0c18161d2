"""Plain text with a document per line, and JSON: JSON Lines, an array, or indented objects one after another."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import json_stream

from tokext.config.corpus import CorpusConfig
from tokext.corpus import records
from tokext.corpus.decoding import BOM, TextFile, open_text
from tokext.corpus.files import DataFile
from tokext.errors import TokextError, first_line

# The start of an object, of an array of objects or strings, or of an array of those arrays.
_JSON = re.compile(
    r'\s*(?:(?:\[\s*)*\{\s*"[^"\n]*"\s*:|(?:\[\s*)+"(?:[^"\\\n]|\\.)*"\s*,\s*(?=["\d\[{]).*[\],\[{"]\s*$)', re.MULTILINE
)
# Not strict: a raw tab inside a string can mean only one thing.
_DECODER = json.JSONDecoder(strict=False)
# An array or an indented object, but not a row of scalars on a line of its own with more lines below.
_SPANS_LINES = re.compile(r"\s*(\{[ \t]*[\r\n]|\[(?![ \t]*[^{\s][^\r\n]*\][ \t]*[\r\n]\s*\[))")
_SURROGATE = re.compile("[\ud800-\udfff]")
_PIECE_CHARS = 2**14


def read_text(file: DataFile, config: CorpusConfig, tally: records.Tally) -> Iterator[str]:
    """The lines of a text file. One that holds JSON is refused, unless `format` says that it is text."""
    with open_text(file, config.encoding) as text:
        if not config.format and _JSON.match(text.head):
            cause = f"{file.name} is named as plain text but holds JSON"
            raise TokextError("unknown_corpus_format", cause, "Set `format` to `jsonl` or `text`.")
        for _, line in text.lines():
            # Files joined with `cat` keep their byte-order marks.
            yield line.removesuffix("\n").removeprefix(BOM)


def read_json(file: DataFile, config: CorpusConfig, tally: records.Tally) -> Iterator[str]:
    """The texts of a JSON file's records. All three layouts occur under every extension."""
    with open_text(file, config.encoding) as source:
        values = _streamed_values(source) if spans_lines(source.head) else _line_values(source, tally)
        for text in records.texts_in(values, config.text_field, file.name, "line", tally, file.is_later_span):
            try:
                text.encode("utf-16")  # the quickest search for surrogates
            except UnicodeEncodeError:
                # Half of an emoji, left by a cut at a fixed length. No tokenizer accepts it.
                tally["lone_surrogates"] += 1
                text = records.with_each_part(text, partial(_SURROGATE.sub, "\ufffd"))
            yield text


def spans_lines(head: str) -> bool:
    """Whether a file that starts with `head` has values of more than one line."""
    return bool(_SPANS_LINES.match(head))


def _line_values(source: TextFile, tally: records.Tally) -> Iterator[tuple[int, Any]]:
    for number, line in source.lines():
        try:
            value = _json_value(line.removeprefix(BOM))
        except (ValueError, RecursionError) as error:
            if line.removeprefix(BOM).strip():
                raise _not_json(source.name, number, error) from None
            tally["blank"] += 1
        else:
            yield number, value


def _json_value(line: str) -> Any:
    """The value on a line. `decode` alone would spend a third of its time on looking for white space around it."""
    if line.startswith("{"):
        value, end = _DECODER.raw_decode(line)
        if line[end:] == "\n":
            return value
    return _DECODER.decode(line)


def _streamed_values(source: TextFile) -> Iterator[tuple[int, Any]]:
    """Each top-level object, or each item of a top-level array, with one in memory at a time."""
    line = record_chars = 0
    failure: BaseException | None = None

    def pieces() -> Iterator[str]:
        nonlocal line, record_chars, failure
        try:
            for number, piece in source.lines(_PIECE_CHARS):
                starts_line = number != line
                line = number
                record_chars += len(piece)
                if record_chars > records.MAX_DOCUMENT_SIZE:
                    raise records.too_large(f"{source.name}, line {line}")
                yield piece.removeprefix(BOM) if starts_line else piece
        except BaseException as error:  # the parser would turn it into a string
            failure = error

    try:
        for count, top in enumerate(json_stream.load_many(pieces(), buffering=4 * _PIECE_CHARS, correct_cursor=False)):
            for value in top if isinstance(top, Sequence) and not isinstance(top, str) else [top]:
                if count and not isinstance(value, Mapping):
                    raise ValueError("several arrays must hold objects")  # strings would be the cells of rows
                yield line, json_stream.to_standard_types(value)
                record_chars = 0
    except (ValueError, OSError, RecursionError) as error:
        raise failure or _not_json(source.name, line, error) from None
    if failure:
        raise failure


def _not_json(name: str, line: int, error: Exception) -> TokextError:
    problem = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else first_line(error)
    return records.malformed(
        f"{name}, line {line}", f"not valid JSON ({problem})", "Mend the file there, or set `format` if it isn't JSON."
    )
