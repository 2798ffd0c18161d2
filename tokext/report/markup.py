"""Text and tokens as HTML that wraps between words. All text is escaped.

A token may end inside a syllable or a character, and a font can draw neither half, so such parts are spelled as codes.
"""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate, chain, groupby

from markupsafe import Markup, escape

from tokext.artifacts import Token

_JOINT = re.compile(r"(?<=[/.=:-])(?=[^/].{3})")
_WIDEST_NAME = 28
_PATH = re.compile(r"\w[/=]\w|\w{30}")
_DIGEST_GROUP = re.compile(r"([0-9a-f]{16})(?=[0-9a-f]{16})")
_QUOTED = re.compile(r"(?<![^\s(])`(\w[^`']*)`")
_FIRST_SENTENCE = re.compile(r"(?<=\.) ")
_ESCAPES = range(0xDC80, 0xDD00)  # what `surrogateescape` makes of the bytes of an incomplete character
# Unicode's bidirectional classes, as letters of either direction, digits, and signs within a number.
_BIDI_KINDS = {"L": "L", "R": "R", "AL": "R", "EN": "1", "AN": "1", "CS": ",", "NSM": "m"}
_OPPOSITE_RUN = {"rtl": re.compile(r"L(?:[^R]*[L1])?m*|1+(?:,1+)*"), "ltr": re.compile(r"R(?:[^L]*R)?m*")}
_OTHER = {"ltr": "rtl", "rtl": "ltr"}
_VISIBLE = {" ": "␣", "\n": "↵", "\t": "⇥"}


def code(text: str) -> Markup:
    """A key, a path or a command, each word of which stays on one line unless it is wider than the line."""
    return Markup("<code>{}</code>").format(Markup(" ").join(map(_whole, text.split(" "))))


def prose(text: str) -> Markup:
    """Sentences, with a key that stands in backticks set as code. Any other backtick, as in a quoted token, stays."""
    parts = _QUOTED.split(text)
    return Markup().join(code(part) if index % 2 else plain(part) for index, part in enumerate(parts))


def answer(text: str) -> Markup:
    """Sentences, the first of them in bold."""
    first, *rest = _FIRST_SENTENCE.split(text, maxsplit=1)
    return Markup("<b>{}</b> {}").format(prose(first), prose("".join(rest)))


def plain(text: str) -> Markup:
    """Text exactly as it is. A path in it may wrap at its joints."""
    return Markup(" ").join(_joints(word) if _PATH.search(word) else escape(word) for word in text.split(" "))


def _whole(word: str) -> Markup:
    return Markup("<span class=whole>{}</span>").format(_joints(word))


def _joints(word: str) -> Markup:
    names = (re.split("(?<=_)", part) if len(part) > _WIDEST_NAME else [part] for part in _JOINT.split(word))
    pieces = (group for part in chain(*names) for group in _DIGEST_GROUP.split(part) if group)
    return Markup("<wbr>").join(pieces)


def spelling(token: Token) -> list[tuple[str, bool]]:
    """A token on its own: runs of text, and a code (True) for what has no shape."""
    text = bytes.fromhex(token.hex).decode(errors="surrogateescape")
    runs = []
    for is_code, group in groupby(text, _has_no_shape):
        characters = "".join(group)
        if is_code:  # each apart, so that they follow the token's direction
            runs += [(_code(character), True) for character in characters]
        else:
            runs.append((f"◌{characters}" if unicodedata.category(characters[0])[0] == "M" else characters, False))
    return runs


def reads_right_to_left(text: str) -> bool:
    """Whether most of the text's letters are right-to-left. Browsers go by the first, which may be Latin."""
    kinds = [unicodedata.bidirectional(character) for character in text]
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


def directional_runs(tokens: Sequence[Token], direction: str) -> list[tuple[str, list[Token]]]:
    """A sentence's tokens in runs that each have one direction, as its characters have in running text.

    A token that stands alone takes the sentence's direction, so that its leading space faces the word before it.
    """
    data = [bytes.fromhex(token.hex) for token in tokens]
    characters = b"".join(data).decode(errors="surrogateescape")
    kinds = "".join(_BIDI_KINDS.get(unicodedata.bidirectional(character), " ") for character in characters)
    is_opposite = [False] * len(characters)
    for found in _OPPOSITE_RUN[direction].finditer(kinds):
        is_opposite[found.start() : found.end()] = [True] * len(found[0])
    by_byte = [
        flag for flag, each in zip(is_opposite, characters, strict=True) for _ in each.encode(errors="surrogateescape")
    ]
    flags = [any(by_byte[end - len(own) : end]) for own, end in zip(data, accumulate(map(len, data)), strict=True)]
    runs = []
    for flag, group in groupby(zip(tokens, flags, strict=True), lambda pair: pair[1]):
        run = [token for token, _ in group]
        runs.append((_OTHER[direction] if flag and len(run) > 1 else direction, run))
    return runs


def _has_no_shape(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp", "Zs")


def _code(character: str) -> str:
    if character in _VISIBLE:
        return _VISIBLE[character]
    return f"{ord(character) & 0xFF:02X}" if ord(character) in _ESCAPES else f"U+{ord(character):04X}"
