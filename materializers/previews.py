"""The HTML page that shows an artifact in ZenML's dashboard."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import regex
from markupsafe import Markup, escape

from tokext.artifacts import Token
from tokext.report.markup import reads_right_to_left, spelling

Table = tuple[str, Iterable[Sequence[Any] | Mapping[str, Any]]]
"""A heading, and rows. The keys of rows that are mappings head the columns."""

PREVIEW_ROWS = 50
_OPENING = regex.compile(r"\X{,150}")
_PAGE = Markup("""<!doctype html><meta charset="utf-8">
<style>
body {{ font: 14px/1.5 sans-serif; color: #1c2128; background: #fff; overflow-wrap: anywhere }}
td:first-child:not(:last-child), th {{ overflow-wrap: normal }}
th, td {{ padding: 2px 16px 2px 0; text-align: start; vertical-align: top; unicode-bidi: plaintext }}
code {{ color: #555; font-size: 85%; margin: 0 2px }}
bdi {{ display: inline-block; margin: 1px; padding: 0 3px; border: 1px solid #999; border-radius: 3px }}
</style>
<p>{}</p>{}""")


def preview_page(lead: str, tables: Iterable[Table]) -> str:
    """A page of one opening paragraph and the tables that have rows. Cells hold corpus text, so they are escaped."""
    filled = ((title, listed) for title, rows in tables if (listed := list(rows)))
    return str(_PAGE.format(lead, Markup().join(_table(title, rows) for title, rows in filled)))


def boxed(tokens: Sequence[Token]) -> Markup:
    """Tokens in boxes, spelled as in the report: a part of a character shows as its bytes."""
    text = b"".join(bytes.fromhex(token.hex) for token in tokens).decode(errors="ignore")
    boxes = Markup().join(Markup("<bdi>{}</bdi>").format(_spelled(token)) for token in tokens)
    return Markup('<span dir="{}">{}</span>').format("rtl" if reads_right_to_left(text) else "ltr", boxes)


def boxed_bytes(text: bytes) -> Markup:
    """`boxed` for one token or word."""
    return boxed([Token(hex=text.hex(), new=False)])


def frequent_words(counts: Mapping[str, int]) -> Table:
    """The table of the most frequent words. A word is counted apart with and without its leading space."""
    words = heapq.nlargest(PREVIEW_ROWS, counts, key=counts.__getitem__)
    return "Most frequent words", [{"Word": boxed_bytes(word.encode()), "Count": counts[word]} for word in words]


def opening(text: str) -> str:
    """The start of a document, cut between grapheme clusters."""
    start = text[: _OPENING.match(text).end()]  # type: ignore[union-attr]  # it matches any text
    return start if start == text else f"{start}…"


def _spelled(token: Token) -> Markup:
    return Markup().join(
        Markup('<code dir="ltr">{}</code>').format(run) if code else run for run, code in spelling(token)
    )


def _table(title: str, rows: list[Any]) -> Markup:
    lines = [_row("td", row.values() if isinstance(row, Mapping) else row) for row in rows]
    head = _row("th", rows[0]) if isinstance(rows[0], Mapping) else ""
    return Markup("<h3>{}</h3><table>{}{}</table>").format(title, head, Markup("\n").join(lines))


def _row(tag: str, values: Iterable[Any]) -> Markup:
    cells = (Markup("<{0}>{1}</{0}>").format(tag, _cell(value)) for value in values)
    return Markup("<tr>{}</tr>").format(Markup().join(cells))


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.5g}"
    if isinstance(value, list):
        return Markup(", ").join(map(_cell, value))
    return escape(value)
