"""Text in further scripts, made by moving the bundled Hindi sample into another Indic Unicode block."""

import unicodedata
from pathlib import Path

HINDI = (Path(__file__).parents[1] / "tokext" / "samples" / "hindi.txt").read_text(encoding="utf-8")
_OFFSETS = {"hindi": 0, "bengali": 0x80, "gujarati": 0x180, "malayalam": 0x400}


def sample_in(language):
    moved = {code: chr(code + _OFFSETS[language]) for code in range(0x900, 0x964)}
    return HINDI.translate({code: char if unicodedata.name(char, "") else None for code, char in moved.items()})
