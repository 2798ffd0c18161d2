"""Sets of characters, held as character classes of the `regex` library, which has Unicode's script data."""

import sys
import unicodedata
from array import array
from dataclasses import dataclass
from functools import cache
from itertools import groupby

import regex

LETTER = r"[\p{L}\p{M}]"
"""Marks count, since most vowels of the Indic scripts are marks."""
SHARED = r"[\p{Script=Common}\p{Script=Inherited}]"

# Line-break class SA is Thai, Lao, Khmer, Myanmar and the Tai scripts.
_UNSPACED = r"[\p{Line_Break=SA}\p{Han}\p{Hiragana}\p{Katakana}\p{Yi}\p{Tibetan}\p{Javanese}\p{Balinese}]"
# Values of the Script property that no language is written in, by name and by code.
_NOT_SCRIPTS = {"common", "zyyy", "inherited", "zinh", "qaai", "unknown", "zzzz", "katakanaorhiragana", "hrkt"}


@dataclass(frozen=True)
class Script:
    """A writing system's characters, as bodies of character classes."""

    name: str
    characters: str
    """What makes a token residual."""
    also: str = ""
    """The rest of the alphabet: letters that are too widely shared to prune."""
    repair_marks: bool = True
    """Whether real text holds the alphabet's combining marks, so that a pattern has to keep them in words."""

    @property
    def alphabet(self) -> str:
        """All of the script's characters."""
        return self.characters + self.also


ASCII = Script("ascii", "", also="A-Za-z")
"""The script of English and Swahili. No token is residual in it."""


@cache
def pattern(expression: str) -> regex.Pattern[str]:
    """`expression` compiled with set operations (`&&`, `--`) on."""
    return regex.compile(expression, regex.VERSION1)


def _is_valid(expression: str) -> bool:
    try:
        pattern(expression)
    except regex.error:
        return False
    return True


def unicode_script(name: str) -> Script | None:
    """The script that Unicode calls `name`, with the block of that name and without ASCII."""
    script, block = rf"\p{{Script={name}}}", rf"\p{{Block={name}}}"
    if not regex.fullmatch("[a-z_]+", name) or name.replace("_", "") in _NOT_SCRIPTS or not _is_valid(script):
        return None
    # The block adds signs that Unicode files under no script, such as ฿ and ー. They share lead bytes with letters.
    return Script(name, rf"[{script}{block if _is_valid(block) else ''}--\p{{ASCII}}]")


@cache
def _all_letters() -> str:
    code_points = array("I", range(sys.maxunicode + 1)).tobytes()
    everything = code_points.decode(f"utf-32-{sys.byteorder[0]}e", "ignore")
    return "".join(pattern(f"{LETTER}+").findall(everything))


@cache
def letters_in(body: str) -> str:
    """The letters and marks of a character class, in code point order."""
    return "".join(pattern(f"[{body}]+").findall(_all_letters()))


def as_ranges(characters: str) -> str:
    """The body of a character class for letters and marks, in the syntax that all regex engines share."""
    ordered = enumerate(sorted(set(characters)))
    runs = ([char for _, char in run] for _, run in groupby(ordered, lambda item: ord(item[1]) - item[0]))
    return "".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else "".join(run) for run in runs)


def completions(prefix: bytes) -> range:
    """The code points whose UTF-8 starts with `prefix`, an unfinished character."""
    if prefix[0] < 0xE0:
        length, first, last = 2, 0x80, 0x7FF
    elif prefix[0] < 0xF0:
        length, first, last = 3, 0x800, 0xFFFF
    else:
        length, first, last = 4, 0x10000, 0x10FFFF
    known = prefix[0] & (0x7F >> length)
    for byte in prefix[1:]:
        known = known << 6 | byte & 0x3F
    missing_bits = 6 * (length - len(prefix))
    return range(max(known << missing_bits, first), min((known + 1) << missing_bits, last + 1))


def script_name(letter: str) -> str:
    """The name of a letter's script, taken from the letter's own name, since `regex` can only test for a script."""
    words = unicodedata.name(letter, "").lower().split()
    for name in ("latin", "han", *("_".join(words[:count]) for count in (1, 2, 3))):
        script = unicode_script(name)
        if script and pattern(rf"\p{{Script={name}}}").match(letter):
            return name
    return "unidentified"


def lacks_spaces(text: str) -> bool:
    """Whether most letters of `text` are in scripts that put no spaces between words."""
    letters = "".join(pattern(f"{LETTER}+").findall(text))
    return 2 * sum(map(len, pattern(f"{_UNSPACED}+").findall(letters))) > len(letters)
