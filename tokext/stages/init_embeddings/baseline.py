"""The `baseline` engine, whose new rows don't depend on their tokens."""

import logging
from dataclasses import dataclass

import torch

from tokext.config.engines import BaselineOptions
from tokext.errors import TokextError
from tokext.stages.init_embeddings.context import InitContext, TokenMatrix, block_rows

logger = logging.getLogger(__name__)

_COVARIANCE_SCALE = 1e-9  # as in `resize_token_embeddings`


@dataclass(frozen=True)
class Baseline:
    """The engine that gives every new token a mean row, or a Gaussian draw close to it."""

    options: BaselineOptions
    context: InitContext

    def __post_init__(self) -> None:
        if self.options.mode == "mean_target" and not len(self.context.target):
            raise TokextError(
                "no_target_rows",
                f"the base has no trained token in the script of {self.context.language.name} to take a mean of",
                "Use `baseline.mode=mean_all` or `method=subword`, or check `language`.",
            )

    def new_rows(self, matrix: TokenMatrix) -> torch.Tensor:
        mean = matrix.mean_of(matrix.target) if self.options.mode == "mean_target" else matrix.mean
        rows = mean.repeat(len(self.context.new_tokens), 1)
        if self.options.mode == "hf_default":
            self._add_noise(rows, matrix)
        if self.options.norm_correction and matrix.side == "input":
            matrix.correct_norms(rows, prefer_target=False)
        return rows

    def _add_noise(self, rows: torch.Tensor, matrix: TokenMatrix) -> None:
        """Make each row a draw from N(mean, 1e-9 × the covariance of the trained rows)."""
        covariance = torch.zeros(matrix.width, matrix.width)
        for block in matrix.blocks(matrix.trained):
            centered = block - matrix.mean
            covariance.addmm_(centered.T, centered, alpha=1 / len(matrix.trained))
        factor, not_definite = torch.linalg.cholesky_ex(covariance)
        if not_definite:
            logger.warning("The rows' covariance is singular, so new rows get their mean, as they do in transformers.")
            return
        seed = self.options.seed
        if matrix.side == "output":
            seed ^= 1  # so that the two sides get different noise
        generator = torch.Generator().manual_seed(seed)
        for block in rows.split(block_rows(matrix.width)):
            block.addmm_(torch.randn(block.shape, generator=generator), factor.T, alpha=_COVARIANCE_SCALE**0.5)
