"""CSV and TSV. The header is the first row with a cell named `text_field`, and that row shows the delimiter."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from tokext.config.corpus import CorpusConfig
from tokext.corpus import records
from tokext.corpus.decoding import BOM, open_text
from tokext.corpus.files import DataFile

_DELIMITERS = ",;\t|"
# For a table of one column, whose writer had no reason to quote other people's delimiters.
_NO_DELIMITER = "\ud800"
_HEADER_LINES = 50
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]*', re.IGNORECASE)
_QUOTING_REMEDY = "Mend the quotes there, or set `quoting` to false if the file doesn't quote its cells."


@dataclass(frozen=True)
class _Header:
    index: int
    delimiter: str
    cells: list[str]


def read_csv(file: DataFile, config: CorpusConfig, tally: records.Tally) -> Iterator[str]:
    """The cells of a table's `text_field` column."""
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_DOCUMENT_SIZE))
    with open_text(file, config.encoding, newline="") as text:
        yield from _cells(text.lines(), file.name, config, tally)


def _cells(numbered: Iterator[tuple[int, str]], name: str, config: CorpusConfig, tally: records.Tally) -> Iterator[str]:
    for start, first in numbered:  # noqa: B007
        first = first.removeprefix(BOM)
        if first.strip():
            break
        tally["blank"] += 1
    else:
        return
    lines = (line for _, line in numbered)
    top = [first, *islice(lines, _HEADER_LINES - 1)]
    header = _find_header(top, config.text_field, name)
    tally["title_rows"] += header.index
    names = _trimmed(header.cells)
    matches = _matching(names, config.text_field)
    if len(matches) > 1:
        raise records.malformed(f"{name}, line {start + header.index}", f"two columns are named `{config.text_field}`")
    column = matches[0]
    rows = csv.reader(
        chain(top[header.index + 1 :], lines),
        delimiter=header.delimiter,
        quoting=csv.QUOTE_MINIMAL if config.quoting else csv.QUOTE_NONE,
        skipinitialspace=f"{header.delimiter} " in top[header.index],
        strict=True,
    )
    line = first_row = start + header.index + 1
    try:
        for row in rows:
            if len(row) != len(names) and not _is_blank_or_padded(row, len(names)):
                raise records.malformed(
                    f"{name}, line {line}",
                    f"the row's width is {len(row)} and the header's is {len(names)}",
                    "Quote texts that hold a delimiter or a line break, and remove rows that aren't data.",
                )
            text = row[column] if column < len(row) else ""
            if len(names) > 1 and names[column] in text and _trimmed(row) == names:
                tally["repeated_headers"] += 1
            else:
                yield text
            line = first_row + rows.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise records.too_large(f"{name}, line {line}") from None
        problem = "a quote is never closed" if "end of data" in str(error) else "a quoted cell has a stray quote"
        raise records.malformed(f"{name}, line {line}", problem, _QUOTING_REMEDY) from None


def _is_blank_or_padded(row: list[str], width: int) -> bool:
    """Whether the row has no text, or has `width` cells and then only empty ones."""
    used = len(_trimmed(row))
    return used == 0 or used <= width <= len(row)


def _find_header(top: list[str], field: str, name: str) -> _Header:
    stated = _SEP_LINE.fullmatch(top[0])
    delimiters = stated[1] if stated else _DELIMITERS
    candidates = [
        _Header(index, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for index, line in enumerate(top)
        if index or not stated
        for delimiter in delimiters
    ]
    for header in candidates:
        names = _trimmed(header.cells)
        if not _matching(names, field):
            continue
        above = [row for row in candidates if row.index < header.index and row.delimiter == header.delimiter]
        # Below a row as wide as itself, it is data that happens to hold the word.
        if any(len(_trimmed(row.cells)) >= max(len(names), 2) for row in above):
            break
        widest = max((row for row in candidates if row.index == header.index), key=lambda row: len(row.cells))
        if len(header.cells) > 1 or len(widest.cells) == 1:
            return header if len(header.cells) > 1 else _Header(header.index, _NO_DELIMITER, names)
    raise records.wrong_field(name, field, filter(None, _likely_header(candidates)))


def _matching(names: list[str], field: str) -> list[int]:
    """The indices of the columns named `field`. Case counts only where it tells two columns apart."""
    exact = [index for index, name in enumerate(names) if name == field]
    return exact or [index for index, name in enumerate(names) if name.casefold() == field.casefold()]


def _likely_header(candidates: list[_Header]) -> list[str]:
    """Of the rows near the top, the first whose width the next row shares."""
    rows = {(row.index, row.delimiter): _trimmed(row.cells) for row in candidates}
    for (index, delimiter), names in rows.items():
        if index < 10 and 1 < len(names) == len(rows.get((index + 1, delimiter), [])):
            return names
    first = next((index for (index, _), names in rows.items() if names), None)
    return max((names for (index, _), names in rows.items() if index == first), key=len, default=[])


def _trimmed(cells: Iterable[str]) -> list[str]:
    """Without the padding that spreadsheets and people add."""
    trimmed = [cell.removeprefix(BOM).strip() for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed
