"""The faults that a changed vocabulary can cause in what a model writes."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

from tokext.languages.scripts import script_name

_SAMPLE_CHARS = 100_000
# A stretch of up to 40 characters that comes three times or more in a row, or a longer one that comes twice.
_REPEAT = re.compile(r"(.{1,40}?)\1{2,}|(.{41,}?)\2", re.DOTALL)
_LOOP_CHARS = 40
_ASCII = "ascii"
_MAIN_SHARE, _USED_SHARE, _KEPT_SHARE = 0.1, 0.001, 0.25
_FEWEST_LETTERS = 10


def is_broken(answer: str) -> bool:
    """Whether some of its bytes make no character."""
    return "\ufffd" in answer


def loops(answer: str) -> bool:
    """Whether 40 characters or more only repeat themselves. Runs of white space are the layout of code and tables."""
    return any(len(found[0]) >= _LOOP_CHARS for found in _REPEAT.finditer(" ".join(answer.split())))


class Alphabet:
    """The scripts that a text is written in. Latin letters with marks count as a script apart from ASCII."""

    def __init__(self, documents: Sequence[str]) -> None:
        letters = _letters_by_script("".join(documents)[:_SAMPLE_CHARS])
        shares = {script: count / letters.total() for script, count in letters.most_common()}
        self._used = {_ASCII, *(script for script, share in shares.items() if share >= _USED_SHARE)}
        self._main = next(
            (script for script, share in shares.items() if script != _ASCII and share >= _MAIN_SHARE), _ASCII
        )
        self._main_share = shares.get(self._main, 0)

    def is_left_by(self, answer: str) -> bool:
        """Whether the answer has less than a quarter of the text's share of its main script."""
        letters = _letters_by_script(answer)
        is_long_enough = letters.total() >= _FEWEST_LETTERS
        return is_long_enough and letters[self._main] < _KEPT_SHARE * self._main_share * letters.total()

    def is_strayed_from(self, answer: str) -> bool:
        """Whether the answer holds a letter of a script that the text doesn't use, as a leaked token does."""
        return not _letters_by_script(answer).keys() <= self._used


def _letters_by_script(text: str) -> Counter[str]:
    return Counter(map(_script, filter(str.isalpha, text)))


@cache
def _script(letter: str) -> str:
    return _ASCII if letter.isascii() else script_name(letter)
