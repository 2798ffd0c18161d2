"""Plain text, with a document per line."""

import json
from collections.abc import Iterator

from tokext.config.corpus import CorpusConfig
from tokext.corpus.decoding import BOM, numbered_lines, utf8_blocks
from tokext.corpus.files import DataFile
from tokext.corpus.records import Tally
from tokext.errors import TokextError


def read_text(file: DataFile, config: CorpusConfig, tally: Tally) -> Iterator[str]:
    format_is_sure = config.format is not None
    for number, line in numbered_lines(utf8_blocks(file, config.encoding), file.name):
        if not format_is_sure and not line.isspace():
            if _is_json_object(line):
                raise TokextError(
                    "unknown_corpus_format",
                    f"{file.name}, line {number}: the file is named as plain text but holds JSON",
                    "Set `format` to `jsonl` or `text`.",
                )
            format_is_sure = True
        # Files joined with `cat` keep their byte-order marks.
        yield line.rstrip("\r\n").removeprefix(BOM)


def _is_json_object(line: str) -> bool:
    try:
        return line.lstrip().startswith('{"') and bool(json.loads(line))
    except (ValueError, RecursionError):
        return False
