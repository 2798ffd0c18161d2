"""Adding candidates as literal text with no merges, for `expand`."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import components

# A literal, leading space included. `lstrip` would swallow whitespace.
_LITERAL = {"single_word": False, "lstrip": False, "rstrip": False, "special": False}


def usable_surfaces(base: Bpe, candidates: Iterable[str]) -> Iterator[str]:
    """The candidates' decoded text, where that is safe to match as a literal."""
    markers = _Markers([base.tokens[id_] for id_ in base.added if not base.tokens[id_].isspace()])
    texts = (base.token_bytes(id_).decode(errors="replace") for id_ in range(len(base)))
    suffixes = sorted({text[start:] for text in texts for start in range(len(text))})
    for candidate in candidates:
        text = base.family.token_bytes(candidate)
        try:
            surface = text.decode()
        except UnicodeDecodeError:
            continue
        # A literal is matched anywhere, so one that occurs inside a base token would break up each use of that token.
        if (at := bisect_left(suffixes, surface)) < len(suffixes) and suffixes[at].startswith(surface):
            continue
        # The decoder reads `Bác` as the byte-level spelling of other bytes; with a space in front it can't.
        decodes_to_itself = base.family.token_bytes(surface) == text
        if decodes_to_itself and surface not in base.ids and not surface.isspace() and not markers.overlap(surface):
            yield surface


def expand(base: Bpe, surfaces: Sequence[str]) -> Bpe:
    """`base` with `surfaces` as added tokens, at the next ids."""
    # Matched before a base's NFC, a literal would part a letter from its accent. The other two only respell spaces.
    normalized = any(part["type"] not in ("Replace", "Prepend") for part in components(base.settings["normalizer"]))
    flags = {**_LITERAL, "normalized": normalized}
    added = {len(base) + offset: {"content": surface, **flags} for offset, surface in enumerate(surfaces)}
    return replace(base, tokens=[*base.tokens, *surfaces], added=base.added | added)


class _Markers:
    """The base's literal tokens. The leftmost match wins, so a new ` <` would break up ` <|endoftext|>`."""

    def __init__(self, contents: list[str]) -> None:
        # Those that start with a letter are words from an earlier `expand`, and mark nothing.
        contents = [content for content in contents if content.isascii() or not content.lstrip()[0].isalpha()]
        self._joined = "\0".join(contents)
        self._prefixes = {content[:end] for content in contents for end in range(1, len(content) + 1)}
        self._suffixes = {content[start:] for content in contents for start in range(len(content))}

    def overlap(self, surface: str) -> bool:
        return surface in self._joined or any(
            surface[cut:] in self._prefixes or surface[: cut + 1] in self._suffixes for cut in range(len(surface))
        )
