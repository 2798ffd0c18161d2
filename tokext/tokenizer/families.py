"""How each family of BPE tokenizers spells bytes in its vocabulary."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokext.errors import TokextError


class Family(ABC):
    """A scheme for spelling bytes in a BPE vocabulary."""

    @abstractmethod
    def token_bytes(self, token: str) -> bytes:
        """The text that a vocabulary entry stands for. It may hold part of a character."""

    @abstractmethod
    def spell(self, text: bytes) -> str:
        """`text` as the BPE model sees it."""

    def is_fallback(self, token: str) -> bool:
        """Whether the token is an escape for one byte, which no merge may use."""
        return False


def _byte_alphabet() -> dict[int, str]:
    """Printable Latin-1 bytes stand for themselves; the others take code points from U+0100 up."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: chr(byte) for byte in printable} | {byte: chr(0x100 + i) for i, byte in enumerate(others)}


_LETTER_OF_BYTE = _byte_alphabet()
_BYTE_OF_LETTER = {letter: byte for byte, letter in _LETTER_OF_BYTE.items()}
_BYTE_ESCAPE = re.compile(r"<0x([0-9A-F]{2})>")


@dataclass(frozen=True)
class ByteLevel(Family):
    """GPT-2's scheme: one printable letter per byte."""

    def token_bytes(self, token: str) -> bytes:
        try:
            return bytes(map(_BYTE_OF_LETTER.__getitem__, token))
        except KeyError:  # the ByteLevel decoder passes such a token through as it is
            return token.encode()

    def spell(self, text: bytes) -> str:
        return text.decode("latin-1").translate(_LETTER_OF_BYTE)


@dataclass(frozen=True)
class Metaspace(Family):
    """SentencePiece's scheme: characters, a marker for the space, and `<0xE0>` for bytes of unknown characters."""

    marker: str

    def token_bytes(self, token: str) -> bytes:
        escape = _BYTE_ESCAPE.fullmatch(token)
        return bytes.fromhex(escape[1]) if escape else token.replace(self.marker, " ").encode()

    def spell(self, text: bytes) -> str:
        return text.decode().replace(" ", self.marker)

    def is_fallback(self, token: str) -> bool:
        return _BYTE_ESCAPE.fullmatch(token) is not None


def components(node: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """The leaves of a normalizer, pre-tokenizer, post-processor or decoder, in order."""
    if node is None:
        return
    if node["type"] != "Sequence":
        yield node
        return
    for child in next(value for value in node.values() if isinstance(value, list)):
        yield from components(child)


def stage_settings(stage: Any) -> Any:
    """A backend's normalizer, pre-tokenizer, post-processor or decoder as `tokenizer.json` spells it, or None."""
    return None if stage is None else json.loads(stage.__getstate__())


def detect_family(spec: dict[str, Any]) -> Family:
    """The family of a parsed `tokenizer.json`. Raises `unsupported_tokenizer` if it can't spell every byte."""
    model = spec["model"]
    if model["type"] != "BPE":
        raise unsupported(f"the tokenizer is {model['type']}, not BPE")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise unsupported("the tokenizer marks word boundaries with a prefix or suffix")
    for part in [*components(spec["normalizer"]), *components(spec["pre_tokenizer"])]:
        if part["type"] == "ByteLevel":
            return ByteLevel()
        if model.get("byte_fallback") and part["type"] == "Metaspace":
            return Metaspace(part["replacement"])
        if model.get("byte_fallback") and part["type"] == "Replace" and part["pattern"] == {"String": " "}:
            return Metaspace(part["content"])
    raise unsupported("the tokenizer is BPE, but has no way to spell arbitrary bytes")


def unsupported(cause: str) -> TokextError:
    """The error for a tokenizer that can't be extended."""
    return TokextError(
        "unsupported_tokenizer", cause, "Use a byte-level BPE base, or a Metaspace one with byte fallback."
    )
