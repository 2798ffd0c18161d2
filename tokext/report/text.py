"""Laying tokens over text without harming the text.

A token may end inside a syllable or inside a character, and a font can draw neither half. So a sentence is cut only
between grapheme clusters, and a cluster that holds parts of several tokens gets a stripe for each.
"""

import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import regex

from tokext.artifacts import Token

_ESCAPES = range(0xDC80, 0xDD00)  # what `surrogateescape` makes of the bytes of an incomplete character
_VISIBLE = {" ": "␣", "\n": "↵", "\t": "⇥"}


@dataclass(frozen=True)
class Stretch:
    """A run of whole grapheme clusters that belong to the same tokens."""

    text: str
    tokens: range
    """The positions of the tokens that it holds some of."""


def stretches(tokens: Sequence[Token]) -> list[Stretch]:
    """A tokenized sentence cut between grapheme clusters, with the tokens that each piece overlaps."""
    parts = [bytes.fromhex(token.hex) for token in tokens]
    ends = list(accumulate(map(len, parts)))
    clusters, start = [], 0
    for cluster in regex.findall(r"\X", b"".join(parts).decode(errors="surrogateescape")):
        raw = cluster.encode(errors="surrogateescape")
        held = range(bisect_right(ends, start), bisect_right(ends, start + len(raw) - 1) + 1)
        clusters.append((held, raw.decode(errors="replace")))
        start += len(raw)
    return [Stretch("".join(text for _, text in run), held) for held, run in groupby(clusters, lambda pair: pair[0])]


def spelling(token: Token) -> list[tuple[str, bool]]:
    """A token on its own: runs of text, and of codes (True) for what has no shape."""
    text = bytes.fromhex(token.hex).decode(errors="surrogateescape")
    runs = []
    for is_code, group in groupby(text, _has_no_shape):
        characters = "".join(group)
        run = " ".join(map(_code, characters)) if is_code else characters
        runs.append((f"◌{run}" if unicodedata.category(run[0]).startswith("M") else run, is_code))
    return runs


def reads_right_to_left(text: str) -> bool:
    """Whether most of the text's letters are right-to-left. Browsers go by the first, which may be Latin."""
    kinds = [unicodedata.bidirectional(character) for character in text]
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


def _has_no_shape(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp", "Zs")


def _code(character: str) -> str:
    if character in _VISIBLE:
        return _VISIBLE[character]
    return f"{ord(character) & 0xFF:02X}" if ord(character) in _ESCAPES else f"U+{ord(character):04X}"
