"""The result's split pattern: whether to repair it, and room for multiword tokens."""

import logging
from collections.abc import Callable

import regex

from tokext.artifacts import WordCounts
from tokext.config.extend import ExtendOptions
from tokext.errors import TokextError
from tokext.formats.summaries import PatternSummary
from tokext.languages import Language
from tokext.stages.extend.segment import count_pre_tokens, fertility_floor
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace
from tokext.tokenizer.llama_cpp import built_in_repair
from tokext.tokenizer.pattern import phrase_pre_tokenizer, repair_pre_tokenizer

logger = logging.getLogger(__name__)


# A changed pattern costs compatibility, so `auto` wants the floor to fall by this share.
_MIN_GAIN = 0.02


def choose_pattern(
    base: Bpe, words: WordCounts, language: Language, options: ExtendOptions, survives_loading: Callable[[Bpe], bool]
) -> tuple[Bpe, PatternSummary]:
    """`base` with its split pattern kept or repaired, and the record of that decision.

    With nothing to repair the floor is left unset, since training measures it on the way.
    """
    requested = options.pretokenizer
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

    if not options.extension_size:
        return decide(base, "no tokens are learned")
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
    reason = f"the base's cut words at combining marks, for a floor of {base_floor:.3f}"
    if options.serve_with:
        followed = built_in_repair(base)
        if followed is None:
            return give_up(f"the pattern cuts words at combining marks, but {options.serve_with} can't follow a repair")
        repaired, repaired_floor = followed, fertility_floor(followed, words)
        reason += f"; for {options.serve_with}, the marks of every script now stay in their words"
    if not survives_loading(repaired):
        return give_up(
            "the pattern cuts words at combining marks, but AutoTokenizer drops a repair for this model type"
        )
    return decide(repaired, reason)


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
