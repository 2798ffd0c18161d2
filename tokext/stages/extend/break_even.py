"""Refusing a `replace` whose budget doesn't make up for the tokens that it removes."""

from collections import Counter
from collections.abc import Callable
from itertools import accumulate

from tokext.artifacts import TrainingText
from tokext.config.extend import ExtendConfig
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.languages.census import sample_words
from tokext.stages.extend.build import Extension
from tokext.stages.extend.mixture import Mixture
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode

_SAMPLED_WORDS = 50_000
_SAMPLED_CHARS = 300_000
# A token is learned because it is frequent in this very text. On held-out Hindi and Vietnamese news of the same length,
# each had one to three uses fewer.
_LUCKY_USES = 3
_ADVISED_SAVING = 0.05


class _Sample:
    """Some of one language's training text, on which to estimate how the length of other text changes."""

    def __init__(self, base: Bpe, language: Language, text: TrainingText, scale: int, multiword: bool) -> None:
        self.language, self._scale = language, scale
        texts = _some_documents(text.running_text) if multiword else sample_words(text.words.counts, _SAMPLED_WORDS)
        words = sum(len(each.split()) * count for each, count in texts.items())
        self._share = words / int(text.words.stats["words"])
        # What English words save must not hide what the language's own lose.
        self._texts = {each: count for each, count in texts.items() if language.owns(each.encode())}
        self._base_tokens = self._count_tokens(base)

    def growth(self, extension: Extension) -> float:
        """The share by which text takes more tokens than under the base. It is negative for a saving."""
        if not self._base_tokens:
            return 0
        bpe, luck = extension.bpe, 0.0
        for id_ in range(extension.first_learned_id, len(bpe)):
            if self.language.owns(bpe.token_bytes(id_)):
                # Multiword tokens have no count.
                uses = extension.merge_counts.get(bpe.tokens[id_], _LUCKY_USES * self._scale) / self._scale
                luck += min(uses, _LUCKY_USES)
        return (self._count_tokens(bpe) + luck * self._share) / self._base_tokens - 1

    def _count_tokens(self, bpe: Bpe) -> int:
        encoded = encode(bpe.backend, list(self._texts))
        return sum(len(ids) * count for ids, count in zip(encoded, self._texts.values(), strict=True))


def check_break_even(
    base: Bpe, extension: Extension, mixture: Mixture, config: ExtendConfig, build: Callable[[ExtendConfig], Extension]
) -> None:
    """Raise `budget_too_small` if a language's text would take more tokens under `extension` than under `base`.

    The error names a budget that is enough, which is found by trying larger ones with `build`.
    """
    parts = zip(mixture.languages, mixture.texts, mixture.scales, strict=True)
    samples = [_Sample(base, *part, multiword=bool(config.multiword_budget)) for part in parts]
    growths = {sample: sample.growth(extension) for sample in samples}
    longer = [sample for sample, growth in growths.items() if growth > 0]
    if not longer:
        return
    removed = len(base) - extension.first_new_id
    cause = (
        f"`replace` removes {removed:,} tokens and adds {extension.tokens_spliced:,}, which would make "
        f"{longer[0].language.name} text about {growths[longer[0]]:.1%} longer than under the base"
    )
    budget = config.extension_size
    while extension.tokens_spliced == budget:
        budget = max(budget * 3 // 2, budget + 1, removed)
        extension = build(config.model_copy(update={"extension_size": budget}))
        if all(sample.growth(extension) <= -_ADVISED_SAVING for sample in longer):
            remedy = f"Set `extension_size={extension.tokens_spliced}` or more, or use `method=add`."
            raise TokextError("budget_too_small", cause, remedy)
    remedy = "With this corpus no budget saves much. Use `method=add`, or give more text."
    raise TokextError("budget_too_small", cause, remedy)


def _some_documents(documents: list[str]) -> Counter[str]:
    chars_before = accumulate(map(len, documents), initial=0)
    return Counter(text for text, chars in zip(documents, chars_before, strict=False) if chars < _SAMPLED_CHARS)
