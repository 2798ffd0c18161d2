"""Which scripts a corpus is written in, judged from a sample of its words."""

from collections import Counter
from collections.abc import Mapping

from tokext.languages.language import Language
from tokext.languages.scripts import LETTER, SHARED, pattern, script_name

_SAMPLED_WORDS = 20_000
# Even French, German and Hausa have more letters of their own than this share.
_TRACE = 0.001
# Fewer foreign letters or marks than this share are names and quotations.
_NOTABLE = 0.01


def sample_words(counts: Mapping[str, int], size: int = _SAMPLED_WORDS) -> Counter[str]:
    """About `size` words, taken at even steps through the counts, so that frequent words keep their weight."""
    step = max(1, sum(counts.values()) // size)
    sample = Counter[str]()
    carried = 0
    for word, count in counts.items():
        carried += count
        if carried >= step:
            sample[word], carried = divmod(carried, step)
    return sample


def count_characters(words: Mapping[str, int]) -> Counter[str]:
    """How often each character occurs in the counted words."""
    characters = Counter[str]()
    for word, count in words.items():
        for char, repeats in Counter(word).items():
            characters[char] += count * repeats
    return characters


class Census:
    """The letters of some counted words, sorted into a language's own, foreign ones, and the ASCII of any corpus."""

    def __init__(self, language: Language, words: Mapping[str, int]) -> None:
        self._language = language
        self.characters = count_characters(words)
        is_letter, is_own = pattern(f"[{LETTER}--{SHARED}]").match, pattern(f"[{language.letters_class}]").match
        self._own, self._ascii, self._foreign = Counter[str](), Counter[str](), Counter[str]()
        for char, count in self.characters.items():
            if is_own(char):
                self._own[char] = count
            elif is_letter(char) and char.isascii():
                self._ascii[char] = count
            elif is_letter(char):
                self._foreign[char] = count
        self._total = self._own.total() + self._ascii.total() + self._foreign.total()

    @property
    def is_another_language(self) -> bool:
        """Whether the language's own letters are all but absent, or outnumbered by foreign ones."""
        return self._own.total() < _TRACE * self._total or self._is_outnumbered

    @property
    def foreign_mark(self) -> str | None:
        """The commonest foreign combining mark, if the text has a notable share of them."""
        marks = Counter({char: count for char, count in self._foreign.items() if pattern(r"\p{M}").match(char)})
        return marks.most_common(1)[0][0] if marks.total() > _NOTABLE * self._total else None

    @property
    def finding(self) -> str:
        """What the text is written in instead, as a clause."""
        others = self._foreign if self._is_outnumbered else self._foreign + self._ascii
        scripts = Counter[str]()
        for char, count in others.items():
            scripts[script_name(char)] += count
        script, count = scripts.most_common(1)[0]
        share = f"{count / self._total:.0%} of its letters are"
        if script == "latin" and self._is_outnumbered:
            return f"{share} of another alphabet, such as {', '.join(char for char, _ in others.most_common(3))}"
        if script == "latin" and self._is_latin:
            return f"{share} plain Latin ones"
        return f"{share} {script.replace('_', ' ').title()}"

    def warning(self) -> str | None:
        """A warning if the text seems to be in another language, or most of its letters are in other scripts."""
        # An alphabet leaves ASCII out, yet ASCII letters are at home in Vietnamese.
        native = self._own.total() + (self._ascii.total() if self._is_latin else 0)
        if not self.is_another_language and 2 * native >= self._total:
            return None
        return (
            f"The corpus is mostly not in the script that is set ({self._language.target_script}): {self.finding}. "
            "Check `language` and `corpus`."
        )

    @property
    def _is_outnumbered(self) -> bool:
        return self._foreign.total() > max(self._own.total(), _NOTABLE * self._total)

    @property
    def _is_latin(self) -> bool:
        return pattern(r"\p{Latin}").search(self._language.letters_class) is not None
