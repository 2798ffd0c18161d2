"""One tensor that is indexed by token id, and the statistics of its trained rows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tokext.checkpoint.layout import Side

# Rows that training never touched decay towards zero: Pythia's are 0.05% of the median, and its next smallest 50%.
NEGLIGIBLE_NORM = 0.01
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class TokenMatrix:
    """A tensor of the base as an (ids, width) matrix, with statistics of its trained rows."""

    rows: torch.Tensor
    """The base's values in their stored dtype, with one row per id. A bias is one column."""
    side: Side
    trained: torch.Tensor
    """The ids that statistics may use."""
    target: torch.Tensor
    """Those of them that are in the target script."""

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @cached_property
    def mean(self) -> torch.Tensor:
        return self.mean_of(self.trained)

    def mean_of(self, ids: torch.Tensor) -> torch.Tensor:
        """The float32 mean of the rows `ids`."""
        # Into one tensor: small results, allocated between the blocks, would keep the heap from reusing their space.
        sums = torch.empty(math.ceil(len(ids) / block_rows(self.width)), self.width)
        for block, total in zip(self.blocks(ids), sums, strict=False):
            torch.sum(block, 0, out=total)
        return sums.sum(0) / len(ids)

    def blocks(self, ids: torch.Tensor) -> Iterator[torch.Tensor]:
        """The rows in float32, a few at a time: a whole copy would triple the memory."""
        return (self.rows.index_select(0, part).float() for part in ids.split(block_rows(self.width)))

    def mix(self, count: int, owners: torch.Tensor, sources: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """`count` rows, where row `owners[i]` takes `shares[i]` of row `sources[i]`. With none, it is the mean."""
        rows, step = torch.zeros(count, self.width), block_rows(self.width)
        for owner, share, block in zip(owners.split(step), shares.split(step), self.blocks(sources), strict=True):
            rows.index_add_(0, owner, block.mul_(share[:, None]))
        if (empty := owners.bincount(minlength=count) == 0).any():
            rows[empty] = self.mean
        return rows

    def correct_norms(self, new_rows: torch.Tensor, prefer_target: bool) -> torch.Tensor:
        """Rescale `new_rows`, in place, to the median norm of the base's rows."""
        if self.width == 1:  # a bias has no direction to keep
            return new_rows
        ids = self.target if prefer_target and len(self.target) else self.trained
        median = _median(_norms(self.rows, ids))
        norms = new_rows.norm(dim=1, keepdim=True)
        return new_rows.mul_(torch.where(norms > 0, median / norms, 1.0))


@contextmanager
def one_thread() -> Iterator[None]:
    """A context in which torch uses one thread: more would spin between small operations, and starve the file copy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def block_rows(width: int) -> int:
    """How many rows of this width make a block of about a million values."""
    return max(1, _BLOCK_VALUES // width)


def looks_trained(rows: torch.Tensor) -> torch.Tensor:
    """Whether each row is finite, and has more than a negligible norm."""
    norms = _norms(rows, torch.arange(len(rows)))
    usable = norms.isfinite() & (norms > 0)
    return usable & (norms > NEGLIGIBLE_NORM * _median(norms[usable])) if usable.any() else usable


def _norms(rows: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    norms, step = torch.empty(len(ids)), block_rows(rows.shape[1])
    for part, result in zip(ids.split(step), norms.split(step), strict=True):
        result.copy_(rows.index_select(0, part).float().norm(dim=1))
    return norms


def _median(values: torch.Tensor) -> float:
    return float(np.median(values.numpy()))  # torch's takes the lower of the middle two
