"""Plain text, with a document per line."""

import re
from collections.abc import Iterator

from tokext.config.corpus import CorpusConfig
from tokext.corpus.decoding import BOM, open_text
from tokext.corpus.files import DataFile
from tokext.corpus.records import Tally
from tokext.errors import TokextError

# The start of an object, of an array of objects or strings, or of an array of those arrays.
_JSON = re.compile(
    r'\s*(?:(?:\[\s*)*\{\s*"[^"\n]*"\s*:|(?:\[\s*)+"(?:[^"\\\n]|\\.)*"\s*,\s*(?=["\d\[{]).*[\],\[{"]\s*$)', re.MULTILINE
)


def read_text(file: DataFile, config: CorpusConfig, tally: Tally) -> Iterator[str]:
    """The lines of a text file. One that holds JSON is refused, unless `format` says that it is text."""
    with open_text(file, config.encoding) as text:
        if not config.format and _JSON.match(text.head):
            cause = f"{file.name} is named as plain text but holds JSON"
            raise TokextError("unknown_corpus_format", cause, "Set `format` to `jsonl` or `text`.")
        for _, line in text.lines():
            # Files joined with `cat` keep their byte-order marks.
            yield line.removesuffix("\n").removeprefix(BOM)
