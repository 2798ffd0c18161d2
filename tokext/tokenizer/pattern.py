r"""Repairing a split pattern that cuts words at combining marks.

GPT-2's and Llama 3's patterns take a word to be `\p{L}+`. Vowel signs are `\p{M}`, so `हिन्दी` falls into three
pre-tokens, and no merge may join them. The repair puts one alternative in front, for a word that holds one of the
target script's marks. It can't match text without such a mark, so that text splits exactly as before.
"""

import copy
import re
from typing import Any

from tokext.tokenizer.families import components

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
"""What `ByteLevel(use_regex=True)` applies."""

_WIDE_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_SPACE_PREFIX = " ?"
_JOINERS = "\u200c\u200d"
_REPAIR = re.compile(
    rf"^(?:(?:{re.escape(_WIDE_PREFIX)}|{re.escape(_SPACE_PREFIX)})"
    rf"\\p\{{L\}}\*\[([^\]\s\\^]+)\]\[\\p\{{L\}}\1{_JOINERS}\]\*\|)+"
)


def unrepaired(pattern: str) -> str:
    """`pattern` without the alternatives that repairs have put in front of it."""
    return _REPAIR.sub("", pattern)


def repair_pre_tokenizer(pre_tokenizer: dict[str, Any] | None, marks_class: str) -> dict[str, Any] | None:
    """The pre-tokenizer with words kept whole across `marks_class`, or None if it has no pattern to edit."""
    parts = [part for original in components(copy.deepcopy(pre_tokenizer)) for part in _with_explicit_pattern(original)]
    word_splits = [
        part
        for part in parts
        if part["type"] == "Split" and r"\p{L}" in part["pattern"].get("Regex", "") and _keeps_matches_whole(part)
    ]
    if not word_splits:
        return None
    for split in word_splits:
        pattern = split["pattern"]["Regex"]
        prefix = _WIDE_PREFIX if _WIDE_PREFIX in pattern else _SPACE_PREFIX
        split["pattern"]["Regex"] = rf"{prefix}\p{{L}}*[{marks_class}][\p{{L}}{marks_class}{_JOINERS}]*|{pattern}"
    return {"type": "Sequence", "pretokenizers": parts}


def _keeps_matches_whole(split: dict[str, Any]) -> bool:
    return (split["behavior"], split["invert"]) in (("Isolated", False), ("Removed", True))


def _with_explicit_pattern(part: dict[str, Any]) -> list[dict[str, Any]]:
    # After a Split, `add_prefix_space` would put a space before every pre-token.
    if part["type"] != "ByteLevel" or not part["use_regex"] or part["add_prefix_space"]:
        return [part]
    return [split_on(GPT2_PATTERN), {**part, "use_regex": False}]


def split_on(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
