"""What a person should know about a finished tokenizer before it is published.

That is which tokens may be junk or private, how many never occur in the training text, and how often a prompt's ids
change when the text goes on.
"""

import logging
import math
import random
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, compress, islice

import numpy as np
import regex

from tokext.compute.workers import parallel_map
from tokext.corpus.chunks import Chunks, batches
from tokext.formats.summaries import ReviewedToken
from tokext.languages import Language
from tokext.stages.extend.mixture import Mixture
from tokext.stages.extend.segment import word_backend, word_batches
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.plain_chunks import plain_encoder_of

logger = logging.getLogger(__name__)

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


UNSEEN_LIMIT = 0.05
"""The share of unseen new tokens above which `unseen_share` warns."""

_BATCH_TEXTS = 50_000
_PLAIN_BATCH_WORDS = 20_000
_BOUNDARY = re.compile(r"(?<=\S) (?=\S)")
_SAMPLED_BOUNDARIES = 2000
_CONTEXT_CHARS = 100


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

    def tokens(self, bpe: Bpe, ids: Sequence[int], counts: Mapping[str, int]) -> list[ReviewedToken]:
        """The tokens to review among `ids`. `counts` says how often training merged each spelling."""
        found = []
        for id_ in ids:
            token = bpe.token_bytes(id_)
            text = token.decode(errors="replace")
            applies = {
                "repeated_text": self._spikes and self._is_repeated(token, counts.get(bpe.family.spell(token))),
                "very_long": max(map(len, text.split()), default=len(text)) > _LONG_WORD_CHARS,
                "outside_language": self._foreign.search(text),
            }
            reasons = [reason for reason, holds in applies.items() if holds]
            if reasons:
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
        texts = sorted((each["token"] for each in tokens if reason in each["reasons"]), key=len, reverse=True)
        if texts:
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
    """By count, the words that share one with far more words than the counts around it lead one to expect.

    The words that occur only in a repeated passage all have exactly its count. In natural text the number of words
    with a given count varies smoothly, so such a spike stands out.
    """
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


def unseen_share(bpe: Bpe, new_ids: Sequence[int], counts: Mapping[str, int], running_text: Sequence[str]) -> float:
    """The share of new tokens that never occur in the training text, apart from steps to longer ones that do.

    Such a token's row is never trained. `running_text` is needed only for multiword tokens. Reading stops once every
    token is accounted for, which the frequent words usually achieve.
    """
    unseen = set(new_ids)
    steps = _steps(bpe, new_ids)
    for ids in _ids_in_batches(bpe, counts, running_text):
        found = unseen & ids
        while found:
            unseen -= found
            found = unseen.intersection(chain.from_iterable(steps.get(id_, ()) for id_ in found))
        if not unseen:
            return 0.0
    share = len(unseen) / len(new_ids)
    if share > UNSEEN_LIMIT:
        logger.warning(
            "%.0f%% of the new tokens, such as %r, never occur in their own training text, so their rows won't train.",
            100 * share,
            bpe.token_bytes(min(unseen)).decode(errors="replace"),
        )
    return share


def _steps(bpe: Bpe, new_ids: Sequence[int]) -> dict[int, Iterable[int]]:
    """For each new token, those that it was built from. A literal has no merge rule, so for it any part counts."""
    ids = {bpe.tokens[id_]: id_ for id_ in new_ids}
    parts: dict[str, Iterable[str]] = {left + right: (left, right) for left, right in bpe.merges if left + right in ids}
    for text in (token for token, id_ in ids.items() if id_ in bpe.added):
        substrings = (text[start:end] for end in range(len(text) + 1) for start in range(end))
        parts[text] = [part for part in substrings if part in ids]
    return {ids[token]: [ids[part] for part in own if part in ids] for token, own in parts.items()}


def _ids_in_batches(bpe: Bpe, counts: Mapping[str, int], running_text: Sequence[str]) -> Iterator[set[int]]:
    """The ids in each batch of the training text, from the most frequent words down.

    Plain words come first, since they need no backend, which takes a second to build.
    """
    words = sorted(counts, key=counts.__getitem__, reverse=True)
    plain = plain_encoder_of(bpe)
    if plain:

        def plain_ids(batch: list[str]) -> tuple[set[int], list[str]]:
            is_plain, encoded = plain.encode_plain(Chunks.once(batch))
            return set(np.flatnonzero(np.bincount(encoded.ids)).tolist()), list(compress(batch, ~is_plain))

        all_words, words = words, []
        for ids, others in parallel_map(plain_ids, batches(all_words, _PLAIN_BATCH_WORDS)):
            words += others
            yield ids
    yield from _library_ids(bpe, words, running_text)


def _library_ids(bpe: Bpe, words: list[str], running_text: Sequence[str]) -> Iterator[set[int]]:
    word_tokenizer, whole_tokenizer = word_backend(bpe), bpe.backend

    def tasks() -> Iterator[tuple[bool, list[str]]]:
        documents = batches(running_text, _BATCH_TEXTS)
        for batch in batches(words, _BATCH_TEXTS):
            yield from ((True, texts) for texts, _ in word_batches(bpe, dict.fromkeys(batch, 1)))
            yield from ((False, texts) for texts in islice(documents, 1))  # by turns: neither has all the tokens
        yield from ((False, texts) for texts in documents)

    def ids_in(task: tuple[bool, list[str]]) -> set[int]:
        are_words, texts = task
        return set(chain.from_iterable(encode(word_tokenizer if are_words else whole_tokenizer, texts)))

    return parallel_map(ids_in, tasks())


def unstable_boundary_share(bpe: Bpe, running_text: Sequence[str]) -> float | None:
    """The share of word boundaries at which a prompt's ids are no prefix of the longer text's, or None without any.

    It is estimated from a seeded sample, each boundary with the text around it.
    """
    spaces = [text.count(" ") for text in running_text]
    if not any(spaces):
        return None
    draw = random.Random(0)
    prompts, longer = [], []
    for text, times in Counter(draw.choices(running_text, spaces, k=_SAMPLED_BOUNDARIES)).items():
        boundaries = [match.start() for match in _BOUNDARY.finditer(text)]
        if not boundaries:
            continue
        for at in draw.choices(boundaries, k=times):
            start = max(0, at - _CONTEXT_CHARS)
            prompts.append(text[start:at])
            longer.append(text[start : at + _CONTEXT_CHARS])
    if not prompts:
        return None
    pairs = zip(encode(bpe.backend, prompts), encode(bpe.backend, longer), strict=True)
    share = sum(whole[: len(prompt)] != prompt for prompt, whole in pairs) / len(prompts)
    if share:
        logger.warning(
            "At %.1f%% of word boundaries a prompt's ids are no prefix of the longer text's. lm-evaluation-harness "
            "assumes that they are, and will score corrupted text or crash. To use it, set `multiword_fraction=0`.",
            100 * share,
        )
    return share
