"""From a base and word counts to an extended tokenizer, in memory."""

import copy
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, tee

from tokext.artifacts import IdRemap
from tokext.config.extend import ExtendConfig
from tokext.errors import TokextError
from tokext.stages.extend.expand import expand, usable_surfaces
from tokext.stages.extend.llama_cpp import hash_keeping_filter
from tokext.stages.extend.mixture import Mixture
from tokext.stages.extend.prune import prune
from tokext.stages.extend.train import learn_phrases, train
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.continued_bpe import splice

logger = logging.getLogger(__name__)


@dataclass
class Extension:
    """An extended tokenizer in memory, with the counts for its summary."""

    bpe: Bpe
    remap: IdRemap | None
    fertility_floor: float
    first_new_id: int = field(init=False)
    new_candidates: int = 0
    multiword_tokens: int = 0
    splice_sec: float = 0

    def __post_init__(self) -> None:
        self.first_new_id = len(self.bpe)

    @property
    def tokens_spliced(self) -> int:
        """How many tokens are new."""
        return len(self.bpe) - self.first_new_id

    def grow(self, stream: Iterator[str], total: int, literal: bool = False) -> int:
        """Add candidates until `total` tokens are new, and return how many this call added."""
        before = len(self.bpe)
        candidates = list(islice(stream, total - self.tokens_spliced))
        started = time.perf_counter()
        if candidates:
            self.bpe = expand(self.bpe, candidates) if literal else splice(self.bpe, candidates, len(candidates))
        self.splice_sec += time.perf_counter() - started
        self.new_candidates += len(candidates)
        return len(self.bpe) - before


class Candidates:
    """The tokens that one BPE training learns, best first. Any budget reads a prefix, so all budgets share it."""

    def __init__(self, base: Bpe, mixture: Mixture, config: ExtendConfig) -> None:
        words, language = mixture.words, mixture.language
        self.remap: IdRemap | None
        self.start, self.remap = prune(base, language) if config.method == "replace" else (base, None)
        # No token of the language is in the hashed text when that is guarded, so the first test covers the second.
        allowed = language.owns if config.target_script_only else hash_keeping_filter(base, language, config.method)
        training = train(self.start, words, allowed, mixture.min_frequency)
        self.fertility_floor: float = training.pre_tokens / words.stats["words"]
        # These two are never advanced, so a copy of one starts at the first candidate.
        self._tokens, to_decode = tee(training.candidates)
        (self._surfaces,) = tee(usable_surfaces(base, to_decode), 1)

    def tokens(self) -> Iterator[str]:
        """The candidates as the vocabulary spells them."""
        return copy.copy(self._tokens)

    def surfaces(self) -> Iterator[str]:
        """The candidates as literal text, for `expand`."""
        return copy.copy(self._surfaces)


def build_extension(
    candidates: Candidates, phrase_base: Bpe | None, mixture: Mixture, config: ExtendConfig
) -> Extension:
    """The base with the best candidates added, up to the budget.

    `phrase_base` is the base with the pattern for multiword tokens, if some of the budget is for them.
    """
    budget = config.extension_size
    result, tokens = Extension(candidates.start, candidates.remap, candidates.fertility_floor), candidates.tokens()
    if config.method == "expand":
        result.grow(candidates.surfaces(), budget, literal=True)
    elif phrase_base:
        result.grow(tokens, budget - config.multiword_budget)
        result.bpe = result.bpe.with_settings(pre_tokenizer=phrase_base.settings["pre_tokenizer"])
        texts, min_frequency = mixture.running_text
        phrases = learn_phrases(result.bpe, texts, mixture.language, config.multiword_max_words, min_frequency)
        result.multiword_tokens = result.grow(phrases, budget)
        if result.multiword_tokens < config.multiword_budget:
            logger.warning("The corpus supplies only %s multiword tokens.", f"{result.multiword_tokens:,}")
        result.grow(tokens, budget)
    else:
        result.grow(tokens, budget)
    if not result.tokens_spliced:
        raise TokextError(
            "no_tokens_spliced",
            "the corpus yields no token that the base lacks",
            "Give more text in the target language, or relax `corpus.min_frequency` or `target_script_only`.",
        )
    if result.tokens_spliced < budget:
        delivered = f"{result.tokens_spliced:,}"
        logger.warning("The corpus supplies only %s of the %s tokens asked for.", delivered, f"{budget:,}")
    return result
