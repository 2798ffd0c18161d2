r"""Reading and editing split patterns.

GPT-2's and Llama 3's patterns take a word to be `\p{L}+`. Vowel signs are `\p{M}`, so `हिन्दी` falls into three
pre-tokens, and no merge may join them. The repair puts one alternative in front, for a word that holds one of the
target script's marks. It can't match text without such a mark, so that text splits exactly as before.
Multiword tokens get their room in the same way.
"""

import copy
import re
from collections.abc import Callable
from typing import Any

from tokext.tokenizer.families import components

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
"""What `ByteLevel(use_regex=True)` applies."""
TEKKEN_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""Mistral's and Nemotron's, which is also what `fix_mistral_regex` puts in."""
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2_PATTERN = LLAMA3_PATTERN.replace("{1,3}", "")
QWEN35_PATTERN = QWEN2_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
JOINERS = "\u200c\u200d"
"""ZWNJ and ZWJ. Each alternative that tokext adds for words has them, so they also show an edited pattern."""

# In each of these a space can only start a match or follow whitespace, nothing looks behind, and the one lookahead
# follows whitespace. So no match crosses a cut or sees across one. The same holds for a repair's alternative.
_SAFE_PATTERNS = {
    GPT2_PATTERN,
    # Llama 3 and Qwen 2, each also with marks counted as letters
    *(
        rf"{contractions}[^\r\n\p{{L}}\p{{N}}]?{letter}+|{digits}| ?[^\s{word}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        for contractions in ("", "(?i:'s|'t|'re|'ve|'m|'ll|'d)|")
        for letter in (r"\p{L}", r"[\p{L}\p{M}]")
        for word in (r"\p{L}", r"\p{L}\p{M}")
        for digits in (r"\p{N}", r"\p{N}{1,3}")
    ),
    TEKKEN_PATTERN,
}
# It sets apart the space before a run that only llama.cpp's hashed text has, so that the converter's hash changes.
_GUARD = " (?=''''''```````)|"
_WIDE_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_SPACE_PREFIX = " ?"
_REPAIR = re.compile(
    rf"^(?:(?:{re.escape(_WIDE_PREFIX)}|{re.escape(_SPACE_PREFIX)})"
    rf"\\p\{{L\}}\*\[([^\]\s\\^]+)\]\[\\p\{{L\}}\1{JOINERS}\]\*\|)+"
)
_LETTER = rf"[\p{{L}}\p{{M}}{JOINERS}]"
_PHRASE_END = r"(?:\p{P}(?![^ ]))?"
# Text in another script fails a phrase's alternative at every start. Unbounded, each try scans its whole unspaced run.
_MAX_LETTERS = 32


def unrepaired(pattern: str) -> str:
    """`pattern` without the alternatives that repairs have put in front of it."""
    return _REPAIR.sub("", unguarded(pattern))


def unguarded(pattern: str) -> str:
    """`pattern` without the alternative that `guarded_pre_tokenizer` adds."""
    return pattern.replace(_GUARD, "")


def guarded_pre_tokenizer(pre_tokenizer: dict[str, Any] | None) -> dict[str, Any] | None:
    """The pre-tokenizer, edited so that llama.cpp's converter doesn't take it for the original. None if it can't be."""
    return _with_edited_pattern(pre_tokenizer, lambda pattern, _: _GUARD + unguarded(pattern))


def splits_at_spaces(parts: list[dict[str, Any]]) -> bool:
    """Whether these pre-tokenizers are known to treat the text before and after a single space apart."""
    # Digits looks at one character at a time. After the first real split, a stage sees only one side of any cut.
    rest = [part for part in parts if part["type"] != "Digits"]
    return bool(rest) and _splits_at_cuts(rest[0]) and all(part["type"] in ("Split", "ByteLevel") for part in rest)


def _splits_at_cuts(part: dict[str, Any]) -> bool:
    # `add_prefix_space` adds nothing to a chunk that starts with a space, as all but a document's first do.
    if part["type"] == "ByteLevel":
        return bool(part["use_regex"])
    isolates = part["type"] == "Split" and part["behavior"] == "Isolated" and not part["invert"]
    return isolates and unrepaired(part["pattern"].get("Regex", "")) in _SAFE_PATTERNS


def repair_pre_tokenizer(pre_tokenizer: dict[str, Any] | None, marks_class: str) -> dict[str, Any] | None:
    """The pre-tokenizer with words kept whole across `marks_class`, or None if it has no pattern to edit."""
    word = rf"\p{{L}}*[{marks_class}][\p{{L}}{marks_class}{JOINERS}]*"

    def edit(pattern: str, prefix: str) -> str:
        # In front of an earlier run's phrases, it would match their first words and so break them all up.
        phrases, end, rest = pattern.rpartition(f"{_PHRASE_END}|")
        return f"{phrases}{end}{prefix}{word}|{rest}"

    return _with_edited_pattern(pre_tokenizer, edit)


def phrase_pre_tokenizer(
    pre_tokenizer: dict[str, Any] | None, letters_class: str, max_words: int
) -> dict[str, Any] | None:
    """The pre-tokenizer with runs of words that hold one of `letters_class` kept whole, or None if it has no pattern.

    A run starts at most `max_words - 1` words before the first such letter, since no token of `max_words` words that
    holds one starts earlier. A lone punctuation mark after it goes with it: the commonest phrases end sentences.
    """
    word, start = f"(?:{_LETTER}{{1,{_MAX_LETTERS}}} )", f"{_LETTER}{{0,{_MAX_LETTERS}}}["
    phrase = f"{word}{{0,{max_words - 1}}}{start}{letters_class}]{_LETTER}*(?: {_LETTER}+)*{_PHRASE_END}"

    def edit(pattern: str, prefix: str) -> str:
        # A base from an earlier release has the two runs unbounded.
        pattern = pattern.replace(f"(?:{_LETTER}+ )", word).replace(f"{_LETTER}*[", start)
        alternative = f"{prefix}{phrase}|"
        return alternative + pattern.replace(alternative, "")

    return _with_edited_pattern(pre_tokenizer, edit)


def _with_edited_pattern(
    pre_tokenizer: dict[str, Any] | None, edit: Callable[[str, str], str]
) -> dict[str, Any] | None:
    """`edit` gets each pattern for words, and what that lets stand before a word. None if there is no such pattern."""
    parts = [part for original in components(copy.deepcopy(pre_tokenizer)) for part in _with_explicit_pattern(original)]
    word_splits = [
        part
        for part in parts
        if part["type"] == "Split" and r"\p{L}" in part["pattern"].get("Regex", "") and keeps_matches_whole(part)
    ]
    if not word_splits:
        return None
    for split in word_splits:
        pattern = split["pattern"]["Regex"]
        prefix = _WIDE_PREFIX if _WIDE_PREFIX in pattern else _SPACE_PREFIX
        split["pattern"]["Regex"] = edit(pattern, prefix)
    return {"type": "Sequence", "pretokenizers": parts}


def keeps_matches_whole(split: dict[str, Any]) -> bool:
    """Whether a `Split` pre-tokenizer makes each match of its pattern one pre-token."""
    return (split["behavior"], split["invert"]) in (("Isolated", False), ("Removed", True))


def _with_explicit_pattern(part: dict[str, Any]) -> list[dict[str, Any]]:
    # After a Split, `add_prefix_space` would put a space before every pre-token.
    if part["type"] != "ByteLevel" or not part["use_regex"] or part["add_prefix_space"]:
        return [part]
    return [split_on(GPT2_PATTERN), {**part, "use_regex": False}]


def split_on(pattern: str) -> dict[str, Any]:
    """The settings of a pre-tokenizer that makes each match of `pattern` a pre-token."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
