"""Cutting chunks into pre-tokens by a known split pattern, with few calls to a regular expression.

A pattern can't tell apart two characters that fall in the same of its classes. With one stand-in for all such
characters, most words have one of a few thousand shapes, and each shape is matched only once.
"""

import re

import numpy as np
import regex
from numpy.typing import NDArray
from tokenizers import Regex, normalizers

from tokext.corpus.chunk_table import ChunkTable, with_room
from tokext.corpus.chunks import Chunks, Points

Flags = NDArray[np.bool_]

_CLASS = re.compile(r"\[[^\]]*\]|\\p\{\w+\}|\\s")
_CODE_POINTS = 0x110000
_UNSEEN, _DOUBTFUL = _CODE_POINTS, _CODE_POINTS + 1
_INSIDE, _STARTS, _UNMATCHED = range(3)
_MAX_SHAPE_CHARS = 2**22


class Splitter:
    """Finds where the `tokenizers` library would cut, for a pattern that `splits_at_spaces` accepts."""

    def __init__(self, pattern: str) -> None:
        self._pattern, self._literals = regex.compile(pattern), set(_CLASS.sub("", pattern))
        self._classes = [
            (regex.compile(class_), normalizers.Replace(Regex(class_), "")) for class_ in set(_CLASS.findall(pattern))
        ]
        self._stand_ins = np.full(_CODE_POINTS, _UNSEEN, np.uint32)
        self._first_of_kind: dict[tuple[bool | str, ...], int] = {}
        self._shapes, self._roles = ChunkTable(), np.empty(0, np.int8)

    def split(self, chunks: Chunks) -> tuple[Flags, Flags]:
        """For each character, whether a pre-token starts there, and whether the library might disagree."""
        if self._shapes.chars > _MAX_SHAPE_CHARS:
            self._shapes = ChunkTable()
        stand_ins = self._stand_ins_of(chunks.points)
        doubtful = stand_ins == _DOUBTFUL
        stand_ins[doubtful] = 0
        known, known_chars = len(self._shapes), self._shapes.chars
        shapes = self._shapes.merge(chunks._replace(points=stand_ins))
        self._roles = with_room(self._roles, self._shapes.chars)
        self._roles[known_chars : self._shapes.chars] = self._match(self._shapes.chunks(known))
        shifts = np.repeat(self._shapes.starts[shapes] - chunks.bounds[:-1], np.diff(chunks.bounds))
        roles = self._roles[np.arange(len(shifts)) + shifts]
        return roles != _INSIDE, doubtful | (roles == _UNMATCHED)

    def _match(self, shapes: Chunks) -> NDArray[np.int8]:
        """The role of each character of the shapes."""
        roles = bytearray()
        for text in shapes.texts():
            matched = b"".join([bytes([_STARTS]).ljust(len(word), b"\0") for word in self._pattern.findall(text)])
            roles += matched if len(matched) == len(text) else bytes([_UNMATCHED]) * len(text)
        return np.frombuffer(roles, np.int8)

    def _stand_ins_of(self, points: Points) -> Points:
        stand_ins = self._stand_ins.take(points)
        unseen = np.unique(points[stand_ins == _UNSEEN])
        if not len(unseen):
            return stand_ins
        self._stand_ins[unseen] = [self._stand_in(chr(point)) for point in unseen.tolist()]
        return self._stand_ins.take(points)

    def _stand_in(self, character: str) -> int:
        """The two engines know different versions of Unicode, and have their own rules for folding to ASCII."""
        if not character.isascii() and any(map(str.isascii, character.casefold() + character.upper())):
            return _DOUBTFUL
        classes = [bool(ours.match(character)) for ours, _ in self._classes]
        if classes != [not theirs.normalize_str(character) for _, theirs in self._classes]:
            return _DOUBTFUL
        spelled_out = character if character.lower() in self._literals else ""
        return self._first_of_kind.setdefault((*classes, spelled_out), ord(character))
