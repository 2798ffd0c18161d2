"""Spelling a token for a reader. It may end inside a syllable or a character, and a font can draw neither half."""

import unicodedata
from itertools import groupby

from tokext.artifacts import Token

_ESCAPES = range(0xDC80, 0xDD00)  # what `surrogateescape` makes of the bytes of an incomplete character
_VISIBLE = {" ": "␣", "\n": "↵", "\t": "⇥"}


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
