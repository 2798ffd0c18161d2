"""Plain text as HTML that wraps between words. All text is escaped."""

import re
from itertools import chain

from markupsafe import Markup, escape

_JOINT = re.compile(r"(?<=[/.=:-])(?=[^/].{3})")
_WIDEST_NAME = 28
_PATH = re.compile(r"\w[/=]\w|\w{30}")
_DIGEST_GROUP = re.compile(r"([0-9a-f]{16})(?=[0-9a-f]{16})")
_QUOTED = re.compile(r"(?<![^\s(])`(\w[^`']*)`")
_FIRST_SENTENCE = re.compile(r"(?<=\.) ")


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
