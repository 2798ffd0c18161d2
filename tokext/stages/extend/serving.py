"""Keeping a result and llama.cpp in step: following `serve_with`, and making the converter refuse what it gets wrong.

The converter knows a tokenizer by the hash of a fixed text's ids. That hash must stay where the base's built-in pattern
still fits the result, and must change where it doesn't.
"""

import re
from collections.abc import Callable
from itertools import pairwise

from tokext.config.extend import ExtendOptions
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import ByteLevel, Metaspace, components
from tokext.tokenizer.llama_cpp import HASHED_TEXT, built_in_pattern, loses_marks, split_patterns
from tokext.tokenizer.pattern import JOINERS, guarded_pre_tokenizer

_HASHED_BYTES = HASHED_TEXT.encode()
ODD_RUN = "''''''```````\"\"\"\"......!!!!!!??????"
"""The part of the hashed text that no real text has."""
# The first byte of ZWJ and ZWNJ after anything but a space. Our repair keeps those in words, and llama.cpp's doesn't.
_INNER_JOINER = re.compile(rb"[^ ]\xe2")


def can_follow(bpe: Bpe, language: Language) -> bool:
    """Whether llama.cpp has a way to split the language, English and code as `bpe` does."""
    if isinstance(bpe.family, Metaspace):
        return not _is_edited(bpe)
    pattern = built_in_pattern(bpe, bool(language.marks_class))
    return pattern is not None and pattern.splits_code_alike


def check_runtime(options: ExtendOptions, base: Bpe, language: Language) -> None:
    """Raise `runtime_cannot_follow` if nothing that `options` could build from `base` would suit `serve_with`."""
    if not options.serve_with:
        return
    normalizers = {part["type"] for part in components(base.settings["normalizer"])} - {"NFC", "Prepend", "Replace"}
    if normalizers or not can_follow(base, language):
        cause = f"tokext knows no setting of llama.cpp that splits {language.name} text as this base does"
        raise TokextError("runtime_cannot_follow", cause, "Choose another base, or drop `serve_with`.")
    if options.multiword_fraction and isinstance(base.family, ByteLevel):
        cause = "no built-in pattern of llama.cpp lets this base's tokens cross spaces"
        raise TokextError("runtime_cannot_follow", cause, "Set `multiword_fraction=0`, or drop `serve_with`.")


def runtime_filter(base: Bpe, language: Language, options: ExtendOptions) -> Callable[[bytes], bool]:
    """A test of the tokens that may be learned on `base`, which has the result's pattern.

    One token inside the hashed text, such as a lone U+200D, is enough for the converter to refuse a model that it
    would get right. `replace` renumbers the ids anyway, and a language that occurs in the text needs its tokens.
    """
    if not isinstance(base.family, ByteLevel):
        return lambda token: True
    if _is_edited(base) or (language.marks_class and loses_marks(base)):
        return lambda token: not (options.serve_with and _INNER_JOINER.search(token))
    occurs = language.owns(bytes(byte for byte in _HASHED_BYTES if byte > 0x7F))  # a few ASCII words are no loss
    return lambda token: occurs or options.method == "replace" or token not in _HASHED_BYTES


def misleads_converter(base: Bpe, result: Bpe, language: Language, method: str) -> bool:
    """Whether the converter would take `result` for `base`, and give it a built-in pattern that doesn't fit."""
    if not isinstance(result.family, ByteLevel) or not _mismatches(result, language, method):
        return False
    return base.backend.encode(HASHED_TEXT).ids == result.backend.encode(HASHED_TEXT).ids


def with_guarded_pattern(bpe: Bpe, may_start_editing: bool) -> Bpe:
    """`bpe` with a pattern that splits the hashed text otherwise, and no real text, if its pattern may be edited."""
    if isinstance(bpe.family, ByteLevel) and (may_start_editing or _is_edited(bpe)):
        pre_tokenizer = bpe.settings["pre_tokenizer"]
        return bpe.with_settings(pre_tokenizer=guarded_pre_tokenizer(pre_tokenizer) or pre_tokenizer)
    return bpe


def guard_candidates(bpe: Bpe) -> list[str]:
    """The tokens that would join two of `bpe`'s in `ODD_RUN`, the least likely in real text first."""
    pieces = bpe.backend.encode(f" {ODD_RUN}", add_special_tokens=False).tokens
    unknown = [left + right for left, right in pairwise(pieces) if left + right not in bpe.ids]
    return sorted(unknown, key=lambda token: (-len(set(token)), -len(token)))


def runtime_warning(result: Bpe, language: Language, method: str) -> str | None:
    """Why llama.cpp can't serve `result` as its converter would write it, or None if no reason is known."""
    causes = _mismatches(result, language, method)
    if not causes:
        return None
    advice = "`tokext export` will refuse it too. To serve it there, set `serve_with=llama.cpp`."
    pattern = built_in_pattern(result, bool(language.marks_class))
    if method != "expand" and pattern:
        advice = "Convert it with `tokext export`."
        if not pattern.splits_code_alike:
            advice = (
                "`tokext export` can convert it for prose, but not for code, unless you set `serve_with=llama.cpp`."
            )
    return f"llama.cpp's own converter can't give this tokenizer's ids: {'; '.join(causes)}. {advice}"


def _mismatches(result: Bpe, language: Language, method: str) -> list[str]:
    causes = {
        "the split pattern differs from the original, and it uses a built-in one": _is_edited(result),
        "its built-in version of this split pattern cuts words at combining marks": (
            language.marks_class and loses_marks(result)
        ),
        "it matches the literal tokens of `expand` in another order": method == "expand",
    }
    return [cause for cause, holds in causes.items() if holds]


def _is_edited(bpe: Bpe) -> bool:
    return any(JOINERS in pattern for pattern in split_patterns(bpe))
