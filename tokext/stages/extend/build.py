"""From a base and word counts to an extended tokenizer, in memory."""

import logging
import time
from dataclasses import dataclass
from itertools import islice

from tokext.artifacts import IdRemap, WordCounts
from tokext.config.extend import ExtendOptions
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.stages.extend.expand import expand, usable_surfaces
from tokext.stages.extend.prune import prune
from tokext.stages.extend.train import learn_candidates
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.continued_bpe import find_rank_dead_tokens, splice

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extension:
    bpe: Bpe
    remap: IdRemap | None
    new_candidates: int
    tokens_spliced: int
    train_sec: float


def build_extension(
    base: Bpe, words: WordCounts, language: Language, options: ExtendOptions, min_frequency: int
) -> Extension:
    budget = options.extension_size
    kept, remap = prune(base, language) if options.method == "replace" else (base, None)
    started = time.perf_counter()
    stream = learn_candidates(kept, words, language.owns if options.target_script_only else None, min_frequency)
    candidates = list(islice(usable_surfaces(kept, stream) if options.method == "expand" else stream, budget))
    train_sec = time.perf_counter() - started
    extended = expand(kept, candidates) if options.method == "expand" else splice(kept, candidates, budget)
    spliced = len(extended) - len(kept)
    if not spliced:
        raise TokextError(
            "no_tokens_spliced",
            "the corpus yields no token that the base lacks",
            "Give more text in the target language, or relax `corpus.min_frequency` or `target_script_only`.",
        )
    if spliced < budget:
        logger.warning("The corpus supplies only %s of the %s tokens asked for.", f"{spliced:,}", f"{budget:,}")
    if dead := find_rank_dead_tokens(extended, first_id=len(kept)):
        raise TokextError(
            "rank_dead_tokens",
            f"{len(dead)} new tokens can never be produced, such as {dead[0]!r}",
            "Nothing was written. Report this to tokext's maintainers, with the base's name.",
        )
    return Extension(extended, remap, len(candidates), spliced, train_sec)
