"""From a base and word counts to an extended tokenizer, in memory."""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, tee

import regex

from tokext.artifacts import IdRemap
from tokext.config.extend import ExtendConfig
from tokext.errors import TokextError
from tokext.stages.extend.expand import expand, usable_surfaces
from tokext.stages.extend.llama_cpp import hash_keeping_filter
from tokext.stages.extend.mixture import Mixture
from tokext.stages.extend.prune import prune
from tokext.stages.extend.required import Required
from tokext.stages.extend.train import TokenFilter, learn_phrases, train
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.continued_bpe import splice


@dataclass
class Extension:
    """An extended tokenizer in memory, with the counts for its summary."""

    bpe: Bpe
    remap: IdRemap | None
    fertility_floor: float
    first_new_id: int
    first_learned_id: int
    """The new tokens before this one are the special tokens, the terms, and the steps to those."""
    merge_counts: dict[str, int]
    new_candidates: int = 0
    multiword_tokens: int = 0
    splice_sec: float = 0

    @property
    def tokens_spliced(self) -> int:
        """How many tokens are new."""
        return len(self.bpe) - self.first_new_id

    def grow(self, stream: Iterator[str], total: int, allowed: TokenFilter, literal: bool = False) -> int:
        """Add candidates until `total` tokens are new, and return how many this call added."""
        before = len(self.bpe)
        while (room := total - self.tokens_spliced) > 0 and (candidates := list(islice(stream, room))):
            started = time.perf_counter()
            self.bpe = expand(self.bpe, candidates) if literal else splice(self.bpe, candidates, room, allowed)
            self.splice_sec += time.perf_counter() - started
            self.new_candidates += len(candidates)
        return len(self.bpe) - before


class Candidates:
    """The tokens that one BPE training learns, best first. Any budget reads a prefix, so all budgets share it."""

    def __init__(self, base: Bpe, mixture: Mixture, required: Required, config: ExtendConfig) -> None:
        words, language = mixture.words, mixture.language
        self.remap: IdRemap | None
        kept, self.remap = prune(base, language) if config.method == "replace" else (base, None)
        self.start, self.first_new_id = required.deliver(kept), len(kept)
        self.is_clean = is_clean = _clean_token_filter(config)
        # No token of the language is in the hashed text when that is guarded, so the first test covers the second.
        fits = language.owns if config.target_script_only else hash_keeping_filter(base, language, config.method)
        allowed = (lambda token: fits(token) and is_clean(token)) if fits else is_clean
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
    searches, most = [regex.compile(pattern).search for pattern in config.forbid], config.max_token_chars

    def is_clean(token: bytes) -> bool:
        text = token.decode(errors="replace")
        return len(text) <= most and not (searches and any(search(text) for search in searches))

    return is_clean


def build_extension(
    candidates: Candidates, phrase_base: Bpe | None, mixture: Mixture, config: ExtendConfig
) -> Extension:
    """The base with the best candidates added, up to the budget.

    `phrase_base` is the base with the pattern for multiword tokens, if some of the budget is for them.
    """
    budget = config.extension_size
    start, tokens, is_clean = candidates.start, candidates.tokens(), candidates.is_clean
    result = Extension(
        start,
        candidates.remap,
        candidates.fertility_floor,
        candidates.first_new_id,
        len(start),
        candidates.merge_counts,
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
    if not result.tokens_spliced:
        raise TokextError(
            "no_tokens_spliced",
            "the corpus yields no token that the base lacks",
            "Give more text in the target language, or relax `corpus.min_frequency`, `forbid` or `target_script_only`.",
        )
    return result
