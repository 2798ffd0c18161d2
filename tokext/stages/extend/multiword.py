"""Tokens that cross spaces. Once words are single tokens, only these can shorten the text."""

from collections import Counter
from collections.abc import Callable, Iterator

from tokext.errors import TokextError
from tokext.languages import Language
from tokext.stages.extend.segment import count_pre_tokens, segment
from tokext.stages.extend.train import learn_merges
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


def learn_phrases(bpe: Bpe, texts: list[str], language: Language, max_words: int, min_frequency: int) -> Iterator[str]:
    """Multiword tokens, best first, from continuing BPE on running text with only merges across spaces."""

    def allowed(token: bytes) -> bool:
        # Without the test of language, pairs of plain Latin words would be learned, and English would change ids.
        return 2 <= len(token.split()) <= max_words and not token.endswith(b" ") and language.owns(token)

    if not (counts := Counter(filter(None, map(language.normalize, texts)))):
        return iter(())
    segmentation = segment(bpe, counts, phrases=True)
    return (token for _, token in learn_merges(bpe, segmentation, allowed, min_frequency))
