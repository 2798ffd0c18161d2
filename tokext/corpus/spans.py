"""Cutting one large file into spans that can be read apart: whole lines, or Parquet's row groups.

A compressed stream can't be entered in the middle, and in CSV or indented JSON a line break may lie inside a record.
"""

import codecs
import io
from dataclasses import replace
from itertools import pairwise

from tokext.config.corpus import CorpusConfig
from tokext.corpus.arrow_formats import read_parquet, row_group_sizes
from tokext.corpus.decoding import is_plain_utf8, open_text, without_compression
from tokext.corpus.files import DataFile, storage_errors
from tokext.corpus.formats import Reader
from tokext.corpus.records import Tally
from tokext.corpus.text_formats import read_json, read_text, spans_lines
from tokext.errors import TokextError

SPAN_BYTES = 2**24
# Each cut in a bucket costs a request.
_REMOTE_FACTOR = 8
_MOST_SPANS = 1024
_LONGEST_LINE_TO_CUT = 2**22


def cut_file(file: DataFile, read: Reader, config: CorpusConfig) -> list[DataFile]:
    """The file's spans, which together hold its documents. They depend on the file alone, never on the machine."""
    can_seek = "http" not in file.fs.protocol and without_compression(file.name) == file.name
    if not can_seek or read not in (read_json, read_text, read_parquet):
        return [file]
    with storage_errors(file.name):
        size = file.fs.size(file.path)
    step = max(SPAN_BYTES * (1 if file.is_local else _REMOTE_FACTOR), size // _MOST_SPANS)
    if size < 2 * step:
        return [file]
    try:
        cuts = _row_group_cuts(file, step) if read is read_parquet else _line_cuts(file, read, config, size, step)
        spans = [replace(file, span=span) for span in pairwise(cuts)]
        # Whether `text_field` is right is judged on a file's start, so the first span must settle that.
        if spans and any(text.strip() for text in read(spans[0], config, Tally())):
            return spans
    except TokextError:
        pass  # the reader of the whole file raises it again, if the selection reaches that far
    return [file]


def _line_cuts(file: DataFile, read: Reader, config: CorpusConfig, size: int, step: int) -> list[int]:
    if codecs.lookup(config.encoding or "utf-8").name not in ("utf-8", "utf-8-sig") or not is_plain_utf8(file):
        return []
    with open_text(file, config.encoding) as text:
        if read is read_json and spans_lines(text.head):
            return []
    cuts = {0, size}
    with storage_errors(file.name), file.open(block_size=2**16) as raw:
        stream = io.BufferedReader(raw)
        for offset in range(step, size - step + 1, step):
            stream.seek(offset)
            if stream.readline(_LONGEST_LINE_TO_CUT).endswith(b"\n"):
                cuts.add(stream.tell())
    return sorted(cuts)


def _row_group_cuts(file: DataFile, step: int) -> list[int]:
    sizes = row_group_sizes(file)
    cuts, held = [0], 0
    for index, size in enumerate(sizes, 1):
        held += size
        if held >= step or index == len(sizes):
            cuts.append(index)
            held = 0
    return cuts
