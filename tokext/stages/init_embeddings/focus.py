"""FOCUS: a new row is a sparse mean of the rows of the base tokens that lie nearest to it in fastText space."""

import logging

import torch

from tokext.config.engines import FocusOptions
from tokext.errors import TokextError
from tokext.stages.init_embeddings.context import InitContext, printable
from tokext.stages.init_embeddings.fasttext_vectors import fasttext_vectors, unit_vectors
from tokext.stages.init_embeddings.matrix import TokenMatrix

logger = logging.getLogger(__name__)

_BLOCK_SCORES = 1 << 24


class Focus:
    """The engine that mixes base rows by sparsemax(cosine / temperature) of the tokens' fastText vectors."""

    def __init__(self, options: FocusOptions, context: InitContext) -> None:
        self._context = context
        candidates = context.target if options.candidate_pool == "target" else context.trained
        pool = torch.tensor([id_ for id_ in candidates.tolist() if not context.base.is_special(id_)], dtype=torch.long)
        if not len(pool):  # before what may be a long download
            raise TokextError(
                "no_target_rows",
                f"the base has no trained token in the script of {context.language.name} to draw on",
                "Use `focus.candidate_pool=all`, or check `language`.",
            )
        vectors = fasttext_vectors(options, context)
        pool_vectors = unit_vectors(vectors, [context.base.token_bytes(id_) for id_ in pool.tolist()])
        new_vectors = unit_vectors(vectors, context.new_tokens)
        usable, placed = pool_vectors.any(1), new_vectors.any(1).nonzero().flatten()
        pool, pool_vectors = pool[usable], pool_vectors[usable]
        if not len(pool) or not len(placed):
            raise TokextError(
                "no_fasttext_vectors",
                f"fastText has no vector for any {'new token' if len(pool) else 'token of the pool'}",
                "Use vectors of this language that have character n-grams, or set `focus.corpus`.",
            )
        if missing := len(context.new_tokens) - len(placed):
            logger.warning("%d new tokens have no fastText vector, and get the mean row.", missing)

        parts = []
        for block in placed.split(max(_BLOCK_SCORES // len(pool), 1)):
            rows, columns, shares = sparsemax(new_vectors[block] @ pool_vectors.T / options.sparsemax_temperature)
            parts.append((block[rows], pool[columns], shares))
        self._owners, self._sources, self._shares = map(torch.cat, zip(*parts, strict=True))
        if options.top_contributors:
            for index in placed[: options.num_samples].tolist():
                self._log_contributors(index, options.top_contributors)

    def new_rows(self, matrix: TokenMatrix) -> torch.Tensor:
        return matrix.mix(len(self._context.new_tokens), self._owners, self._sources, self._shares)

    def _log_contributors(self, index: int, count: int) -> None:
        own = self._owners == index
        pairs = zip(self._sources[own][:count].tolist(), self._shares[own][:count].tolist(), strict=True)
        top = ", ".join(f"{printable(self._context.base.token_bytes(id_))} {share:.2f}" for id_, share in pairs)
        logger.info("%s draws on %d rows: %s", printable(self._context.new_tokens[index]), own.sum(), top)


def sparsemax(scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each row's nearest point of the simplex, as the rows, columns and values of its nonzero entries, largest first.

    That point is max(score - t, 0), for the t that makes it sum to 1. No weight exceeds 1, so only the scores within 1
    of the best can pass t, and the others needn't be sorted.
    """
    scores = scores - scores.amax(1, keepdim=True)
    top, columns = scores.topk(max(int((scores > -1).sum(1).max()), 1))
    # If the best k are the support, t is (their sum - 1) / k. That grows with k as long as it is true.
    threshold = ((top.cumsum(1) - 1) / torch.arange(1, top.shape[1] + 1)).amax(1, keepdim=True)
    support = ~(top <= threshold)  # a NaN stays in, for the writer to refuse
    return support.nonzero()[:, 0], columns[support], (top - threshold)[support]
