"""From a base and word counts to an extended tokenizer, in memory.

`add` splices the learned tokens into the merge table. `replace` first prunes the base's target-script tokens.
`expand` adds them as literal text, with no merges.
"""

import copy
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, tee

import regex

from tokext.artifacts import IdRemap
from tokext.config.extend import ExtendConfig
from tokext.errors import TokextError
from tokext.stages.extend.mixture import Mixture
from tokext.stages.extend.pruning import with_only, without_script
from tokext.stages.extend.required import Required
from tokext.stages.extend.serving import ODD_RUN, guard_candidates, runtime_filter
from tokext.stages.extend.train import TokenFilter, learn_phrases, train
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.continued_bpe import splice
from tokext.tokenizer.families import components

# A literal, leading space included. `lstrip` would swallow whitespace.
_LITERAL = {"single_word": False, "lstrip": False, "rstrip": False, "special": False}


@dataclass
class Extension:
    """An extended tokenizer in memory, with the counts for its summary."""

    bpe: Bpe
    remap: IdRemap | None
    fertility_floor: float
    new_ids: list[int]
    """In the order in which their tokens were added."""
    required_tokens: int
    """How many of the first of those are special tokens, terms and the steps to them."""
    merge_counts: dict[str, int]
    new_candidates: int = 0
    multiword_tokens: int = 0
    splice_sec: float = 0
    has_guard_token: bool = False
    """Whether the last new token is there only so that llama.cpp's converter refuses the result."""

    @property
    def tokens_spliced(self) -> int:
        """How many tokens are new."""
        return len(self.new_ids)

    @property
    def learned_ids(self) -> list[int]:
        """The ids of the new tokens that come from the corpus."""
        return self.new_ids[self.required_tokens : self.tokens_spliced - self.has_guard_token]

    def grow(self, stream: Iterator[str], total: int, allowed: TokenFilter, literal: bool = False) -> int:
        """Add candidates until `total` tokens are new, and return how many this call added."""
        before = len(self.bpe)
        while self.tokens_spliced < total:
            room = total - self.tokens_spliced
            candidates = list(islice(stream, room))
            if not candidates:
                break
            started, size = time.perf_counter(), len(self.bpe)
            if literal:
                self.bpe = expand(self.bpe, candidates)
            else:
                self.bpe = splice(self.bpe, candidates, room, allowed)
            self.new_ids += range(size, len(self.bpe))
            self.splice_sec += time.perf_counter() - started
            self.new_candidates += len(candidates)
        return len(self.bpe) - before

    def with_guard_token(self, base: Bpe, literal: bool) -> "Extension":
        """A copy whose last learned token has made way for one that only llama.cpp's hashed text has."""
        if len(self.learned_ids) < 2:
            return self
        shorter = with_only(self.bpe, {id_: id_ for id_ in range(len(self.bpe) - 1)})
        shorter = replace(shorter, model_size=min(self.bpe.model_size, len(shorter)))
        if literal:
            guarded = expand(shorter, [ODD_RUN])
        else:
            # The base splits that text as the result does, and its backend is already built.
            grown = splice(base, guard_candidates(base), 1)
            guarded = shorter.with_tokens(grown.tokens[len(base) :], grown.merges[len(base.merges) :])
        return replace(self, bpe=guarded, has_guard_token=True)


class Candidates:
    """The tokens that one BPE training learns, best first. Any budget reads a prefix, so all budgets share it."""

    def __init__(self, base: Bpe, mixture: Mixture, required: Required, config: ExtendConfig) -> None:
        words, language = mixture.words, mixture.language
        self.remap: IdRemap | None = None
        kept = base
        if config.method == "replace":
            kept, self.remap = without_script(base, language)
        self.first_new_id = len(kept)
        self.start = required.deliver(kept)
        is_clean, suits_runtime = _clean_token_filter(config), runtime_filter(self.start, language, words, config)
        self.is_clean = is_clean

        def allowed(token: bytes) -> bool:
            return (not config.target_script_only or language.owns(token)) and suits_runtime(token) and is_clean(token)

        training = train(self.start, words, allowed, mixture.min_frequency)
        self.merge_counts = training.counts
        self.fertility_floor: float = training.pre_tokens / words.stats["words"]
        # These two are never advanced, so a copy of one starts at the first candidate.
        self._tokens, to_decode = tee(training.candidates)
        (self._surfaces,) = tee(required.leaves_terms_whole(self.start, usable_surfaces(self.start, to_decode)), 1)

    def tokens(self) -> Iterator[str]:
        """The candidates as the vocabulary spells them."""
        return copy.copy(self._tokens)

    def surfaces(self) -> Iterator[str]:
        """The candidates as literal text, for `expand`."""
        return copy.copy(self._surfaces)


def _clean_token_filter(config: ExtendConfig) -> TokenFilter:
    """A test of `max_token_chars` and `forbid`, on a token's text as a decoder shows it."""
    searches = [regex.compile(pattern).search for pattern in config.forbid]

    def is_clean(token: bytes) -> bool:
        text = token.decode(errors="replace")
        return len(text) <= config.max_token_chars and not any(search(text) for search in searches)

    return is_clean


def build_extension(
    candidates: Candidates, phrase_base: Bpe | None, mixture: Mixture, config: ExtendConfig
) -> Extension:
    """The base with the best candidates added, up to the budget.

    `phrase_base` is the base with the pattern for multiword tokens, if some of the budget is for them.
    """
    budget = config.extension_size
    start, tokens, is_clean = candidates.start, candidates.tokens(), candidates.is_clean
    required = list(range(candidates.first_new_id, len(start)))
    result = Extension(
        start, candidates.remap, candidates.fertility_floor, required, len(required), candidates.merge_counts
    )
    if result.tokens_spliced > budget:
        raise TokextError(
            "budget_too_small",
            f"`terms` and `special_tokens` take {result.tokens_spliced:,} ids, with the steps that build the terms",
            f"Raise `extension_size` from {budget:,} to at least that.",
        )
    if config.method == "expand":
        result.grow(candidates.surfaces(), budget, is_clean, literal=True)
    elif phrase_base:
        result.grow(tokens, budget - config.multiword_budget, is_clean)
        result.bpe = result.bpe.with_settings(pre_tokenizer=phrase_base.settings["pre_tokenizer"])
        texts, min_frequency = mixture.running_text
        phrases = learn_phrases(
            result.bpe, texts, mixture.language, config.multiword_max_words, is_clean, min_frequency
        )
        result.multiword_tokens = result.grow(phrases, budget, is_clean)
        result.grow(tokens, budget, is_clean)
    else:
        result.grow(tokens, budget, is_clean)
    if budget and not result.tokens_spliced:
        raise TokextError(
            "no_tokens_spliced",
            "the corpus yields no token that the base lacks",
            "Give more text in the target language, or relax `corpus.min_frequency`, `forbid` or `target_script_only`.",
        )
    return result


def usable_surfaces(base: Bpe, candidates: Iterable[str]) -> Iterator[str]:
    """The candidates' decoded text, where that is safe to match as a literal."""
    markers = _Markers([base.tokens[id_] for id_ in base.added if not base.tokens[id_].isspace()])
    texts = (base.token_bytes(id_).decode(errors="replace") for id_ in range(len(base)))
    suffixes = sorted({text[start:] for text in texts for start in range(len(text))})
    for candidate in candidates:
        text = base.family.token_bytes(candidate)
        try:
            surface = text.decode()
        except UnicodeDecodeError:
            continue
        # A literal is matched anywhere, so one that occurs inside a base token would break up each use of that token.
        at = bisect_left(suffixes, surface)
        if at < len(suffixes) and suffixes[at].startswith(surface):
            continue
        # The decoder reads `Bác` as the byte-level spelling of other bytes; with a space in front it can't.
        decodes_to_itself = base.family.token_bytes(surface) == text
        if decodes_to_itself and surface not in base.ids and not surface.isspace() and not markers.overlap(surface):
            yield surface


def expand(base: Bpe, surfaces: Sequence[str]) -> Bpe:
    """`base` with `surfaces` as added tokens, at the next ids."""
    # Matched before a base's NFC, a literal would part a letter from its accent. The other two only respell spaces.
    normalized = any(part["type"] not in ("Replace", "Prepend") for part in components(base.settings["normalizer"]))
    flags = {**_LITERAL, "normalized": normalized}
    added = {len(base) + offset: {"content": surface, **flags} for offset, surface in enumerate(surfaces)}
    return replace(base, tokens=[*base.tokens, *surfaces], added=base.added | added)


class _Markers:
    """The base's literal tokens. The leftmost match wins, so a new ` <` would break up ` <|endoftext|>`."""

    def __init__(self, contents: list[str]) -> None:
        # Those that start with a letter are words from an earlier `expand`, and mark nothing.
        contents = [content for content in contents if content.isascii() or not content.lstrip()[0].isalpha()]
        self._joined = "\0".join(contents)
        self._prefixes = {content[:end] for content in contents for end in range(1, len(content) + 1)}
        self._suffixes = {content[start:] for content in contents for start in range(len(content))}

    def overlap(self, surface: str) -> bool:
        return surface in self._joined or any(
            surface[cut:] in self._prefixes or surface[: cut + 1] in self._suffixes for cut in range(len(surface))
        )
