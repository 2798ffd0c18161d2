"""The result's split pattern: whether to repair it, room for multiword tokens, and what llama.cpp makes of it.

llama.cpp never reads the pattern in `tokenizer.json`. Its converter encodes a fixed text, hashes the ids, and looks the
hash up to name one of its built-in patterns.
"""

import logging
from collections.abc import Callable

import regex

from tokext.artifacts import WordCounts
from tokext.errors import TokextError
from tokext.formats.summaries import PatternSummary
from tokext.languages import Language
from tokext.stages.extend.segment import count_pre_tokens, fertility_floor
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import ByteLevel, Metaspace, components
from tokext.tokenizer.pattern import JOINERS, phrase_pre_tokenizer, repair_pre_tokenizer

logger = logging.getLogger(__name__)


# A changed pattern costs compatibility, so `auto` wants the floor to fall by this share.
_MIN_GAIN = 0.02

# `chktxt` in llama.cpp's converter. Every hash that it knows depends on this text, so it doesn't change.
_HASHED_TEXT = (
    "\n \n\n \n\n\n \t \t\t \t\n  \n   \n    \n     \n🚀 (normal) 😶\u200d🌫\ufe0f (multiple emojis concatenated) "
    "✅ 🦙🦙 3 33 333 3333 33333 333333 3333333 33333333 3.3 3..3 3...3 កាន់តែពិសេសអាច😁 ?我想在apple工作1314151天～ "
    "------======= нещо на Български ''''''```````\"\"\"\"......!!!!!!?????? "
    "I've been 'told he's there, 'RE you sure? 'M not sure I'll make it, 'D you like some tea? We'Ve a'lL"
).encode()
# How the patterns of Tekken and o200k count marks as letters. llama.cpp's versions of them leave the marks out.
_CASED_LETTERS_AND_MARKS = r"\p{Lo}\p{M}]"


def choose_pattern(
    base: Bpe, words: WordCounts, language: Language, requested: str, survives_loading: Callable[[Bpe], bool]
) -> tuple[Bpe, PatternSummary]:
    """`base` with its split pattern kept or repaired, and the record of that decision.

    With nothing to repair the floor is left unset, since training measures it on the way.
    """
    base_floor = repaired_floor = None

    def decide(bpe: Bpe, reason: str, level: int = logging.INFO) -> tuple[Bpe, PatternSummary]:
        summary = PatternSummary(
            requested=requested,
            decision="kept" if bpe is base else "repaired",
            reason=reason,
            base_floor=base_floor,
            repaired_floor=repaired_floor,
            runtime_warning=None,
        )
        floor = base_floor if bpe is base else repaired_floor
        limit = f" Fertility can't go below {floor:.3f}." if floor else ""
        logger.log(level, "Split pattern %s: %s.%s", summary["decision"], reason, limit)
        return bpe, summary

    def give_up(reason: str) -> tuple[Bpe, PatternSummary]:
        if requested == "repair":
            raise TokextError("pretokenizer_not_repairable", reason, "Use `pretokenizer=keep`.")
        return decide(base, reason, logging.WARNING)

    if not _cuts_at_marks(base, language):
        return decide(base, "it doesn't cut this language's words, so there is nothing to repair")
    base_floor = fertility_floor(base, words)
    pre_tokenizer = repair_pre_tokenizer(base.settings["pre_tokenizer"], language.marks_class)
    repaired = base.with_settings(pre_tokenizer=pre_tokenizer)
    if pre_tokenizer is None or _cuts_at_marks(repaired, language):
        return give_up("the pre-tokenizer cuts words at combining marks, but has no pattern that can be edited")
    repaired_floor = fertility_floor(repaired, words)
    gains = repaired_floor <= (1 - _MIN_GAIN) * base_floor
    if requested != "repair" and not gains and not any(_gains(base, repaired, words, one) for one in language.members):
        return decide(base, "it cuts few of this corpus's words")
    if requested == "keep":
        reason = f"it cuts words at combining marks; `pretokenizer=auto` would lower the floor to {repaired_floor:.3f}"
        return decide(base, reason, logging.WARNING)
    if not survives_loading(repaired):
        return give_up(
            "the pattern cuts words at combining marks, but AutoTokenizer drops a repair for this model type"
        )
    return decide(repaired, f"the base's cut words at combining marks, for a floor of {base_floor:.3f}")


def _gains(base: Bpe, repaired: Bpe, words: WordCounts, language: Language) -> bool:
    """Whether the repair pays on one language's words alone, which the other languages' may outnumber."""
    has_letter = regex.compile(f"[{language.letters_class}]").search
    own = WordCounts({word: count for word, count in words.counts.items() if has_letter(word)}, words.stats)
    return bool(own.counts) and fertility_floor(repaired, own) <= (1 - _MIN_GAIN) * fertility_floor(base, own)


def _cuts_at_marks(bpe: Bpe, language: Language) -> bool:
    # The first mark of each block, since an earlier repair may cover one script of several.
    marks = {ord(mark) // 128: mark for mark in reversed(regex.findall(r"\p{M}", language.marks_class))}
    return any(cuts_at(bpe, mark) for mark in marks.values())


def cuts_at(bpe: Bpe, mark: str) -> bool:
    """Whether the split pattern cuts a word at this combining mark."""
    # No mark composes with this letter, so a normalizer leaves the text as it is.
    return count_pre_tokens(bpe, f" q{mark}q") > count_pre_tokens(bpe, " qq")


def with_phrases(bpe: Bpe, language: Language, max_words: int, survives_loading: Callable[[Bpe], bool]) -> Bpe:
    """`bpe` with a pattern that keeps runs of the language's words whole, so that tokens can cross spaces.

    A Metaspace base may need no edit.
    """
    edited = bpe
    if not isinstance(bpe.family, Metaspace):
        pre_tokenizer = phrase_pre_tokenizer(bpe.settings["pre_tokenizer"], language.letters_class, max_words)
        edited = bpe.with_settings(pre_tokenizer=pre_tokenizer or bpe.settings["pre_tokenizer"])
    letter = language.letters_class[0]
    if count_pre_tokens(edited, f" {letter} {letter}") > 1:
        cause = "the base splits at spaces in a way that can't be edited"
    elif edited is not bpe and not survives_loading(edited):
        cause = "AutoTokenizer drops an edited pattern for this model type"
    else:
        return edited
    raise TokextError("multiword_unsupported", cause, "Set `multiword_fraction=0`.")


def hash_keeping_filter(base: Bpe, language: Language, method: str) -> Callable[[bytes], bool] | None:
    """A test that only tokens outside the hashed text pass, or None where the hash can't or needn't be kept.

    One token inside it, such as a lone U+200D, is enough for the converter to refuse the model. Only byte-level
    tokenizers are hashed. `replace` renumbers the ids anyway, and a language that occurs in the text needs its tokens.
    """
    occurs = language.owns(bytes(byte for byte in _HASHED_TEXT if byte > 0x7F))  # a few ASCII words are no loss
    if not isinstance(base.family, ByteLevel) or method == "replace" or occurs:
        return None
    return lambda token: token not in _HASHED_TEXT


def runtime_warning(result: Bpe, language: Language, method: str) -> str | None:
    """Why llama.cpp may convert `result` without complaint and then give other ids, or None if no reason is known."""
    parts = components(result.settings["pre_tokenizer"])
    patterns = "".join(part["pattern"].get("Regex", "") for part in parts if part["type"] == "Split")
    causes = {
        "it ranks a Metaspace tokenizer's merges by the scores in a tokenizer.model, and the result has none": (
            isinstance(result.family, Metaspace)
        ),
        "the split pattern differs from the original, and it uses a built-in one": JOINERS in patterns,
        "its built-in version of this split pattern cuts words at combining marks": (
            language.marks_class and _CASED_LETTERS_AND_MARKS in patterns
        ),
        "it matches the literal tokens of `expand` in another order": method == "expand",
    }
    found = [cause for cause, holds in causes.items() if holds]
    if not found:
        return None
    return (
        f"llama.cpp can convert this tokenizer without complaint and then give other ids: {'; '.join(found)}. "
        "docs/runtimes.md says which results have a recipe."
    )
