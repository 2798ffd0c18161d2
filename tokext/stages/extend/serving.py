"""Keeping a result and llama.cpp in step: following `serve_with`, and making the converter refuse what it gets wrong.

The converter knows a tokenizer by the hash of a fixed text's ids. That hash must stay where the base's built-in pattern
still fits the result, and must change where it doesn't.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from tokext.artifacts import WordCounts
from tokext.config.extend import ExtendOptions
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.languages.census import sample_words
from tokext.stages.extend.pruning import with_only
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import ByteLevel, Metaspace, components
from tokext.tokenizer.llama_cpp import HASHED_TEXT, built_in_patterns, loses_marks, split_patterns
from tokext.tokenizer.pattern import JOINERS, guarded_pre_tokenizer, unguarded

_HASHED_BYTES = HASHED_TEXT.encode()
ODD_RUN = "''''''```````\"\"\"\"......!!!!!!??????"
"""The part of the hashed text that no real text has."""
_ODD_CHARS = 6
# ZWJ or ZWNJ, or the start of one, after anything but a space. A repair keeps those in words, and llama.cpp doesn't.
_INNER_JOINER = re.compile(rb"[^ ]\xe2(\x80[\x8c\x8d]|\x80?\Z)")
# With joiners in under this share of words, tokens that hold one save next to nothing: 0.14% in Malayalam, with 2%.
_FEW_JOINERS = 0.03


def _can_follow(bpe: Bpe) -> bool:
    if isinstance(bpe.family, Metaspace):
        return not _is_edited(bpe)
    return any(not pattern.differs_on for pattern in built_in_patterns(bpe))


def check_runtime(options: ExtendOptions, base: Bpe) -> None:
    """Raise `runtime_cannot_follow` if nothing that `options` could build from `base` would suit `serve_with`."""
    if not options.serve_with:
        return
    normalizers = {part["type"] for part in components(base.settings["normalizer"])} - {"NFC", "Prepend", "Replace"}
    if normalizers or not _can_follow(base):
        cause = "tokext knows no setting of llama.cpp that splits text as this base does"
        raise TokextError("runtime_cannot_follow", cause, "Choose another base, or drop `serve_with`.")
    if options.multiword_fraction and isinstance(base.family, ByteLevel):
        cause = "no built-in pattern of llama.cpp lets this base's tokens cross spaces"
        raise TokextError("runtime_cannot_follow", cause, "Set `multiword_fraction=0`, or drop `serve_with`.")


def runtime_filter(base: Bpe, language: Language, words: WordCounts, options: ExtendOptions) -> Callable[[bytes], bool]:
    """A test of the tokens that may be learned on `base`, which has the result's pattern.

    One token inside the hashed text, such as a lone U+200D, is enough for the converter to refuse a model that it
    would get right. `replace` renumbers the ids anyway, and a language that occurs in the text needs its tokens.
    """
    if not isinstance(base.family, ByteLevel):
        return lambda token: True
    if _is_edited(base):
        splits_at_joiners = _is_approximated(base) and _joiner_share(words) < _FEW_JOINERS
        return lambda token: not (splits_at_joiners and _INNER_JOINER.search(token))
    occurs = language.owns(bytes(byte for byte in _HASHED_BYTES if byte > 0x7F))  # a few ASCII words are no loss
    return lambda token: occurs or options.method == "replace" or token not in _HASHED_BYTES


def _is_approximated(bpe: Bpe) -> bool:
    return any(pattern.differs_on for pattern in built_in_patterns(bpe))


def _joiner_share(words: WordCounts) -> float:
    sample = sample_words(words.counts)
    return sum(count for word, count in sample.items() if not set(JOINERS).isdisjoint(word)) / max(sample.total(), 1)


def misleads_converter(base: Bpe, result: Bpe, language: Language, method: str) -> bool:
    """Whether the converter would take `result`, whose pattern is unedited, for `base`, and then get it wrong."""
    if not isinstance(result.family, ByteLevel) or _is_edited(result) or not _mismatches(result, language, method):
        return False
    if ODD_RUN in base.ids:  # the guard of an earlier `expand`
        return False
    # Every vocabulary that the converter knows has tokens for runs of punctuation.
    return bool(guard_candidates(base)) and _keeps_hash(base, result)


def _keeps_hash(base: Bpe, result: Bpe) -> bool:
    """Whether both give the hashed text the same ids. Only the tokens in that text are loaded, which saves a second."""
    expected = base.backend.encode(HASHED_TEXT, add_special_tokens=False)
    spelling = "".join(expected.tokens)
    ids = [id_ for id_, token in enumerate(result.tokens) if token in spelling or id_ in result.added]
    bare = result.with_settings(padding=None, post_processor=None)
    few = with_only(bare, {old: new for new, old in enumerate(ids)})
    return bool(expected.ids == [ids[id_] for id_ in few.backend.encode(HASHED_TEXT).ids])


def with_guarded_pattern(bpe: Bpe, may_start_editing: bool) -> Bpe:
    """`bpe` with a pattern that splits the hashed text otherwise, and no real text, if its pattern may be edited."""
    if isinstance(bpe.family, ByteLevel) and (may_start_editing or _is_edited(bpe)):
        pre_tokenizer = bpe.settings["pre_tokenizer"]
        return bpe.with_settings(pre_tokenizer=guarded_pre_tokenizer(pre_tokenizer) or pre_tokenizer)
    return bpe


def guard_candidates(bpe: Bpe) -> list[str]:
    """The tokens that would join two of `bpe`'s in `ODD_RUN`, the least likely in real text first."""
    pieces = bpe.backend.encode(f" {ODD_RUN}", add_special_tokens=False).tokens
    joined = (left + right for left, right in pairwise(pieces))
    odd = [token for token in joined if token not in bpe.ids and len(token) >= _ODD_CHARS]
    return sorted(odd, key=lambda token: (-len(set(token)), -len(token)))


def runtime_warning(result: Bpe, new_ids: Sequence[int], language: Language, options: ExtendOptions) -> str | None:
    """Why llama.cpp's own converter can't serve for `result`, and what can. None if no reason is known."""
    causes = _mismatches(result, language, options.method)
    if not causes:
        return None
    warning = f"llama.cpp's own converter can't be trusted to give this tokenizer's ids: {'; '.join(causes)}."
    patterns, to_be_sure = built_in_patterns(result), "To be sure of llama.cpp, set `serve_with=llama.cpp`."
    if options.method == "expand" or not patterns:
        return f"{warning} `tokext export` is likely to refuse it. {to_be_sure}"
    if not _is_approximated(result):
        return f"{warning} Use `tokext export`."
    has_joiners = any(_INNER_JOINER.search(result.token_bytes(id_)) for id_ in new_ids)
    exceptions = f"{patterns[0].differs_on}{', or for text with zero-width joiners' * has_joiners}"
    return f"{warning} `tokext export` can, but not for {exceptions}. {to_be_sure}"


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
    return any(JOINERS in pattern or pattern != unguarded(pattern) for pattern in split_patterns(bpe))
