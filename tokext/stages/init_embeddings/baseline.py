"""New rows that know nothing of their tokens: a mean row, or draws close to it."""

import logging
from dataclasses import dataclass

import torch

from tokext.config.engines import BaselineOptions
from tokext.errors import TokextError
from tokext.stages.init_embeddings.table import Table, block_rows
from tokext.stages.init_embeddings.task import Task

logger = logging.getLogger(__name__)

_COVARIANCE_SCALE = 1e-9  # as in `resize_token_embeddings`


@dataclass(frozen=True)
class Baseline:
    options: BaselineOptions
    task: Task

    def __post_init__(self) -> None:
        if self.options.mode == "mean_target" and not len(self.task.target):
            raise TokextError(
                "no_target_rows",
                f"the base has no trained token in the script of {self.task.language.name} to take a mean of",
                "Use `baseline.mode=mean_all` or `method=subword`, or check `language`.",
            )

    def new_rows(self, table: Table) -> torch.Tensor:
        mean = table.mean_of(table.target) if self.options.mode == "mean_target" else table.mean
        rows = mean.repeat(len(self.task.texts), 1)
        if self.options.mode == "hf_default":
            self._add_noise(rows, table)
        if self.options.norm_correction and table.side == "input":
            table.correct_norms(rows, prefer_target=False)
        return rows

    def _add_noise(self, rows: torch.Tensor, table: Table) -> None:
        """Make each row a draw from N(mean, 1e-9 × the covariance of the trained rows)."""
        covariance = torch.zeros(table.width, table.width)
        for block in table.blocks(table.trained):
            centered = block - table.mean
            covariance.addmm_(centered.T, centered, alpha=1 / len(table.trained))
        factor, not_definite = torch.linalg.cholesky_ex(covariance)
        if not_definite:
            logger.warning("The rows' covariance is singular, so new rows get their mean, as they do in transformers.")
            return
        generator = torch.Generator().manual_seed(self.options.seed ^ (table.side == "output"))
        for block in rows.split(block_rows(table.width)):
            block.addmm_(torch.randn(block.shape, generator=generator), factor.T, alpha=_COVARIANCE_SCALE**0.5)
