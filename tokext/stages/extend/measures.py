"""What a finished tokenizer does with its own training text. Each measure logs a warning when its figure is bad."""

import logging
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, islice

import numpy as np

from tokext.compute.workers import parallel_map
from tokext.corpus.chunks import Chunks, batches
from tokext.stages.extend.segment import word_backend, word_batches
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.plain_chunks import plain_encoder_of

logger = logging.getLogger(__name__)

UNSEEN_LIMIT = 0.05
"""The share of unseen new tokens above which `unseen_share` warns."""

_BATCH_TEXTS = 50_000
_PLAIN_BATCH_WORDS = 20_000
_BOUNDARY = re.compile(r"(?<=\S) (?=\S)")
_SAMPLED_BOUNDARIES = 2000
_CONTEXT_CHARS = 100


def unseen_share(bpe: Bpe, first_new_id: int, counts: Mapping[str, int], running_text: Sequence[str]) -> float:
    """The share of new tokens that never occur in the training text, apart from steps to longer ones that do.

    Such a token's row is never trained. `running_text` is needed only for multiword tokens. Reading stops once every
    token is accounted for, which the frequent words usually achieve.
    """
    unseen = set(range(first_new_id, len(bpe)))
    steps = _steps(bpe, first_new_id)
    for ids in _ids_in_batches(bpe, counts, running_text):
        found = unseen & ids
        while found:
            unseen -= found
            found = unseen.intersection(chain.from_iterable(steps.get(id_, ()) for id_ in found))
        if not unseen:
            return 0.0
    share = len(unseen) / (len(bpe) - first_new_id)
    if share > UNSEEN_LIMIT:
        logger.warning(
            "%.0f%% of the new tokens, such as %r, never occur in their own training text, so their rows won't train.",
            100 * share,
            bpe.token_bytes(min(unseen)).decode(errors="replace"),
        )
    return share


def _steps(bpe: Bpe, first_new_id: int) -> dict[int, Iterable[int]]:
    """For each new token, those that it was built from. A literal has no merge rule, so for it any part counts."""
    ids = {token: id_ for id_, token in enumerate(bpe.tokens[first_new_id:], first_new_id)}
    parts: dict[str, Iterable[str]] = {left + right: (left, right) for left, right in bpe.merges if left + right in ids}
    for text in (token for token, id_ in ids.items() if id_ in bpe.added):
        parts[text] = [part for end in range(len(text) + 1) for at in range(end) if (part := text[at:end]) in ids]
    return {ids[token]: [ids[part] for part in own if part in ids] for token, own in parts.items()}


def _ids_in_batches(bpe: Bpe, counts: Mapping[str, int], running_text: Sequence[str]) -> Iterator[set[int]]:
    """The ids in each batch of the training text, from the most frequent words down.

    Plain words come first, since they need no backend, which takes a second to build.
    """
    words = sorted(counts, key=counts.__getitem__, reverse=True)
    if plain := plain_encoder_of(bpe):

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
    if not any(spaces := [text.count(" ") for text in running_text]):
        return None
    draw = random.Random(0)
    prompts, longer = [], []
    for text, times in Counter(draw.choices(running_text, spaces, k=_SAMPLED_BOUNDARIES)).items():
        boundaries = [match.start() for match in _BOUNDARY.finditer(text)]
        for at in draw.choices(boundaries, k=times) if boundaries else ():
            start = max(0, at - _CONTEXT_CHARS)
            prompts.append(text[start:at])
            longer.append(text[start : at + _CONTEXT_CHARS])
    if not prompts:
        return None
    pairs = zip(encode(bpe.backend, prompts), encode(bpe.backend, longer), strict=True)
    if share := sum(whole[: len(prompt)] != prompt for prompt, whole in pairs) / len(prompts):
        logger.warning(
            "At %.1f%% of word boundaries a prompt's ids are no prefix of the longer text's. lm-evaluation-harness "
            "assumes that they are, and will score corrupted text or crash. To use it, set `multiword_fraction=0`.",
            100 * share,
        )
    return share
