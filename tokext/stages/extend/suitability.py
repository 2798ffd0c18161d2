"""Refusing input that would give a useless tokenizer.

That is a corpus whose tokens ordinary text of the configured language would never use, or a budget for `replace` that
doesn't make up for the tokens that it removes.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import accumulate

import regex

from tokext.artifacts import TrainingText
from tokext.config.extend import ExtendConfig
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.languages.census import Census, sample_words
from tokext.stages.extend.build import Extension
from tokext.stages.extend.mixture import Mixture
from tokext.stages.extend.pretokenizer import cuts_at
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.families import components

_DECOMPOSED_SHARE = 0.05
_VOWEL_E = "\u1031"
# Unicode stores this vowel after its consonant and medials, and Zawgyi before them, where it is drawn. Some Unicode
# keyboards leave a zero-width filler in front of it. U+103B and U+107E to U+1084 are Zawgyi's medial ra.
_MISPLACED_E = regex.compile(
    r"(?<![\p{L}\u1031\u103b-\u103e\u105e-\u1060\u1082][\u200b\u200c]?)\u1031[\u1000-\u1021\u103b\u107e-\u1084]"
)
_MISPLACED_SHARE = 0.05
# The vowel is about 5% of Burmese text, so below this a corpus only quotes some.
_BURMESE_E_SHARE = 0.005

_SAMPLED_WORDS = 50_000
_SAMPLED_CHARS = 300_000
# A token is learned because it is frequent in this very text. On held-out Hindi and Vietnamese news of the same length,
# each had one to three uses fewer.
_LUCKY_USES = 3
_ADVISED_SAVING = 0.05


class Suitability:
    """The tests of one language's training words, made on a sample of them."""

    def __init__(self, base: Bpe, language: Language, counts: Mapping[str, int]) -> None:
        self._base, self._language = base, language
        self._words = sample_words(counts)
        self._census = Census(language, self._words)
        self.warning = self._census.warning()

    def check(self, config: ExtendConfig) -> None:
        """Raise a named error for each doubt that `allow_text` doesn't settle."""
        if "zawgyi" not in config.allow_text:
            self._check_not_zawgyi()
        if "nfd" not in config.allow_text:
            self._check_composed()
        if "other_script" not in config.allow_text and self._census.is_another_language:
            self._check_script_is_unused(config)

    def _check_not_zawgyi(self) -> None:
        vowels = self._census.characters[_VOWEL_E]
        if vowels <= _BURMESE_E_SHARE * self._census.characters.total():
            return
        share = sum(len(_MISPLACED_E.findall(word)) * count for word, count in self._words.items()) / vowels
        if share >= _MISPLACED_SHARE:
            raise TokextError(
                "zawgyi_text",
                f"the corpus holds Burmese in the legacy Zawgyi encoding: {share:.0%} of its U+1031 stand before "
                "their consonant, so Unicode text would never use its tokens",
                "Convert it to Unicode, as ICU's `Zawgyi-my` transform does. To insist, set `allow_text=[zawgyi]`.",
            )

    def _check_composed(self) -> None:
        if any(part["type"].startswith("NF") for part in components(self._base.settings["normalizer"])):
            return
        # NFC also takes a few letters apart, such as U+09DF. People type those as they are.
        decomposed = [word for word in self._words if len(unicodedata.normalize("NFC", word)) < len(word)]
        share = sum(self._words[word] for word in decomposed) / self._words.total()
        if share >= _DECOMPOSED_SHARE:
            raise TokextError(
                "decomposed_text",
                f"{share:.0%} of the {self._language.name} corpus's words are decomposed (NFD). Keyboards give "
                "composed text (NFC), and this base doesn't normalize, so typed text would never use their tokens",
                "Convert the corpus to NFC, since the model is trained on it too. `script_normalizer=nfc` converts it "
                "for learning tokens alone. To insist, set `allow_text=[nfd]`.",
            )

    def _check_script_is_unused(self, config: ExtendConfig) -> None:
        """Where nothing depends on the script, the tokenizer is the one that the right language would give."""
        script, mark = self._language.target_script, self._census.foreign_mark
        if config.method == "replace":
            harm = f"`replace` would remove the base's {script} tokens"
        elif config.target_script_only or config.multiword_budget:
            harm = f"`target_script_only` and multiword tokens would serve only {script}"
        elif mark and config.pretokenizer != "keep" and cuts_at(self._base, mark):
            harm = "the base's split pattern would go on cutting its words at their combining marks"
        else:
            return
        setting = "is unset" if self._language.configured_name is None else f"is {self._language.name}"
        raise TokextError(
            "language_mismatch",
            f"`language` {setting}, but the corpus is not in the script {script}: {self._census.finding}. So {harm}",
            "Set `language` to the corpus's own, or `languages` for several. "
            "To insist, set `allow_text=[other_script]`.",
        )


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
        for id_ in extension.learned_ids:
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
    removed = len(base) + extension.tokens_spliced - len(extension.bpe)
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
