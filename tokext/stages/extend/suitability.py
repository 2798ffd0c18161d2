"""Refusing a corpus whose tokens ordinary text of the configured language would never use."""

import unicodedata
from collections.abc import Mapping

import regex

from tokext.config.extend import ExtendConfig
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.languages.census import Census, sample_words
from tokext.stages.extend.pretokenizer import cuts_at
from tokext.tokenizer.bpe import Bpe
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
        script, mark = self._language.remove_script, self._census.foreign_mark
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
