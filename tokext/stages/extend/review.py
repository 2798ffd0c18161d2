"""What a person should look at before a vocabulary is published.

Word counts know no lines, but a repeated passage leaves a mark on them: the words that occur only there all have
exactly its count. In natural text the number of words with a given count varies smoothly, so such a spike stands out.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate

import regex

from tokext.formats.summaries import ReviewedToken
from tokext.languages import Language
from tokext.stages.extend.mixture import Mixture
from tokext.tokenizer.bpe import Bpe

_LONG_WORD_CHARS = 30
_MIN_REPEATS = 5
# The Poisson probability below which so many words with one count are no accident.
_SPIKE_CHANCE = 1e-4
_MAX_REPEATED_WORDS = 2000
_REPEATED_SHARE = 0.9
_EXAMPLES = 5
# UTF-8 that was read as Windows-1252: a lead byte and a trail byte, or two trail bytes.
_MOJIBAKE = r"[\xc2-\xf4][\x80-\x9f\xa1-\xbf]|[\x80-\xbf][\x80-\xbf€‚„†‡‰‹›•™]"
_REASONS = {
    "repeated_text": "from a few repeated lines",
    "very_long": "very long",
    "outside_language": "outside the language",
}


class Review:
    """Tests that pick out learned tokens that may be junk or private, for one mixture of languages."""

    def __init__(self, mixture: Mixture) -> None:
        self._foreign = _foreign_text(mixture.language)
        self._spikes = [
            (count * scale, "\0".join(words).encode())
            for text, scale in zip(mixture.texts, mixture.scales, strict=True)
            for count, words in _repeated_words(text.words.counts).items()
        ]
        self._all_spikes = b"\0".join(words for _, words in self._spikes)
        self._repeated_words = {word for _, words in self._spikes for word in words.replace(b"\0", b" ").split()}

    def tokens(self, bpe: Bpe, first_id: int, counts: Mapping[str, int]) -> list[ReviewedToken]:
        """The tokens to review from `first_id` on. `counts` says how often training merged each spelling."""
        found = []
        for id_ in range(first_id, len(bpe)):
            token = bpe.token_bytes(id_)
            text = token.decode(errors="replace")
            applies = {
                "repeated_text": self._spikes and self._is_repeated(token, counts.get(bpe.family.spell(token))),
                "very_long": max(map(len, text.split()), default=len(text)) > _LONG_WORD_CHARS,
                "outside_language": self._foreign.search(text),
            }
            if reasons := [reason for reason, holds in applies.items() if holds]:
                found.append(ReviewedToken(id=id_, token=text, reasons=reasons))
        return found

    def _is_repeated(self, token: bytes, merges: int | None) -> bool:
        if merges is None:  # a multiword token
            return not self._repeated_words.isdisjoint(token.split())
        repeats = (count * words.count(token) for count, words in self._spikes if count <= merges)
        return token in self._all_spikes and sum(repeats) >= _REPEATED_SHARE * merges


def review_warning(tokens: Sequence[ReviewedToken]) -> str | None:
    """The one warning for all tokens to review, with the longest of each kind as examples."""
    kinds = []
    for reason, wording in _REASONS.items():
        if texts := sorted((each["token"] for each in tokens if reason in each["reasons"]), key=len, reverse=True):
            kinds.append(f"{len(texts):,} {wording} ({', '.join(map(repr, texts[:_EXAMPLES]))})")
    if not kinds:
        return None
    return (
        f"Review {len(tokens):,} of the new tokens before you publish this vocabulary: {'; '.join(kinds)}. "
        "`tokens_to_review` in summary.json lists them. Clean the corpus, or set `forbid` or `target_script_only`."
    )


def _foreign_text(language: Language) -> regex.Pattern[str]:
    # An alphabet leaves ASCII out, yet ASCII letters are at home in Vietnamese.
    own = language.letters_class + ("a-zA-Z" if regex.search(r"\p{Latin}", language.letters_class) else "")
    return regex.compile(rf"(?![{own}\p{{Common}}])\p{{L}}|{_MOJIBAKE}")


def _repeated_words(counts: Mapping[str, int]) -> dict[int, list[str]]:
    """By count, the words that share one with far more words than the counts around it lead one to expect."""
    spectrum = Counter(counts.values())
    ordered = sorted(spectrum)
    words_below = [0, *accumulate(spectrum[count] for count in ordered)]
    spikes: dict[int, list[str]] = {}
    room = _MAX_REPEATED_WORDS
    for count, words in sorted(spectrum.items(), reverse=True):
        if count < _MIN_REPEATS or not 1 < words <= room:
            continue
        reach = max(2, count // 4)
        first, last = bisect_left(ordered, count - reach), bisect_right(ordered, count + reach)
        around = words_below[last] - words_below[first] - words
        expected = (around + 1) / (2 * reach)
        log_chance = words * math.log(expected) - expected - math.lgamma(words + 1)
        if words > 2 * expected and log_chance < math.log(_SPIKE_CHANCE):
            spikes[count], room = [], room - words
    for word, count in counts.items():
        if count in spikes:
            spikes[count].append(word)
    return spikes
