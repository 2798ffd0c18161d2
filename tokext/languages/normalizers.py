"""Clean-ups of training text. The tokenizer that comes out never applies them."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

from tokext.errors import TokextError, did_you_mean

CUT = "\0"
"""Marks a place in training text that no new token may hold or cross."""

# Soft hyphen, zero-width space, direction controls, invisible operators and BOM.
# ZWNJ and ZWJ (U+200C, U+200D) are spelling: they choose how a conjunct is drawn.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]")


NORMALIZERS: dict[str, Callable[[str], str]] = {
    "none": str,
    "nfc": partial(unicodedata.normalize, "NFC"),
    "nfkc": partial(unicodedata.normalize, "NFKC"),
    # The tokenizer will meet these characters, and letters in whichever form they were typed. Deleting the former or
    # composing the latter would teach it words that it never sees.
    "devanagari": partial(_INVISIBLE.sub, CUT),
}


def normalizer_name(given: str) -> str:
    """The key of `NORMALIZERS` that a user means by `given`."""
    name = given.strip().lower()
    if name not in NORMALIZERS:
        raise TokextError(
            "unknown_normalizer",
            f"`{given}` is not a normalizer",
            f"{did_you_mean(name, NORMALIZERS)}Set `script_normalizer` to one of: {', '.join(NORMALIZERS)}.",
        )
    return name
