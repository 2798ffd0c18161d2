"""Tokens that cross spaces. Once words are single tokens, only these can shorten the text."""

from collections.abc import Callable

from tokext.errors import TokextError
from tokext.languages import Language
from tokext.stages.extend.segment import count_pre_tokens
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace
from tokext.tokenizer.pattern import phrase_pre_tokenizer


def with_phrases(bpe: Bpe, language: Language, max_words: int, survives_loading: Callable[[Bpe], bool]) -> Bpe:
    """`bpe` with a pattern that keeps runs of the language's words whole. A Metaspace base may need none."""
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
