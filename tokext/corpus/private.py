"""Finding e-mail addresses, URLs and key-like strings, which no token may be learned from.

A vocabulary is published with its model, and a footer that a corpus repeats would end up in it letter for letter.
A false alarm costs little, since the text is only left out of the counts.
"""

import re
from itertools import pairwise

import regex

from tokext.languages.normalizers import CUT

# Nothing that is looked for is without one of these, and most words of a corpus have neither.
_SUSPECT = re.compile(r"@|[!-~]{5}")
# An address may be in any script, so it reaches as far as the next space or punctuation mark outside ASCII.
_WORD = regex.compile(r"[\w!-~]{3,}")
_ADDRESS = regex.compile(r"\w@\w|\w://|(?<![a-z])www\.\w", regex.IGNORECASE)
_ASCII_RUN = re.compile(r"[!-~]{5,}")
_DOMAIN = re.compile(r"[A-Za-z0-9]\.(?:(?:com|org|net|edu|gov|info|biz|io|(?:co|ac|nic)\.[a-z]{2})\b|[a-z]{2,}/)")
_STATED_KEY = re.compile(
    r"(?i:key|token|secret|password|passwd|pwd)[\"']?[=:][!-~]{6}"
    r"|\b(?:[spr]k|hf|gh[pousr]|glpat|xox[a-z])[-_][\w-]{16}"
    r"|\b(?:AKIA|ASIA|AIza)[\w-]{16}"
)
_KEY_CHARACTERS = re.compile(r"[A-Za-z0-9+/_-]{10,}")
_LONG_STRETCH = re.compile(r"[A-Za-z0-9]{16,}")
_LONGEST_WORD_CHARS = 23


def without_private_strings(text: str) -> str:
    """`text` with `CUT` in place of each address, URL and key. No match holds white space."""
    if not _SUSPECT.search(text):
        return text
    if _ADDRESS.search(text):
        text = _WORD.sub(lambda word: CUT if _ADDRESS.search(word[0]) else word[0], text)
    return _ASCII_RUN.sub(lambda run: CUT if _is_private(run[0]) else run[0], text)


def _is_private(run: str) -> bool:
    if _DOMAIN.search(run) or _STATED_KEY.search(run):
        return True
    if not all(map(_may_be_a_word, _LONG_STRETCH.findall(run))):
        return True
    return any(map(_mixes_letters_and_digits, _KEY_CHARACTERS.findall(run)))


def _mixes_letters_and_digits(text: str) -> bool:
    """Whether letters and digits meet more often than in a name such as `convert_utf8_to_utf16`."""
    seams = sum((left + right).isalnum() and left.isdigit() != right.isdigit() for left, right in pairwise(text))
    return seams >= 3


def _may_be_a_word(stretch: str) -> bool:
    """Whether a long stretch of letters and digits is cased as a word or as `getElementsByTagName` is."""
    if len(stretch) > _LONGEST_WORD_CHARS or not stretch.isalpha():
        return False
    capitals = sum(map(str.isupper, stretch))
    return stretch.isupper() or 4 * capitals <= len(stretch)
