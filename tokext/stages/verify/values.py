"""Reading and comparing tensors' values in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from tokext.checkpoint.weights import Weights, raw_bytes

_BLOCK_VALUES = 1 << 22
# Tools differ in which rows they average. This is in units of a real row's typical distance from the mean.
_TOLERANCE = 0.1
_NEGLIGIBLE_NORM = 0.01


def flat_blocks(weights: Weights, name: str) -> Iterator[torch.Tensor]:
    """The values in storage order, a few at a time: one tensor of fused experts takes gigabytes."""
    stored = weights.tensors[name]
    count = math.prod(stored.shape)
    if stored.offset is None:
        flat = weights.read(name).reshape(-1)
        yield from (flat[start : start + _BLOCK_VALUES] for start in range(0, count, _BLOCK_VALUES))
        return
    with stored.file.open("rb") as source:
        source.seek(stored.offset)
        for start in range(0, count, _BLOCK_VALUES):
            block = torch.empty(min(_BLOCK_VALUES, count - start), dtype=stored.dtype)
            if source.readinto(raw_bytes(block)) != block.nbytes:
                raise OSError(f"{stored.file} is cut short")
            yield block


def read_rows(weights: Weights, name: str, axis: int = 0) -> torch.Tensor:
    """One row per id, in the stored dtype. A bias is one column."""
    tensor = weights.read(name).movedim(axis, 0)
    return tensor.reshape(len(tensor), -1)


def id_blocks(ids: torch.Tensor, rows: torch.Tensor) -> list[torch.Tensor]:
    """`ids` in blocks whose rows are few enough to convert to float32 at once."""
    return list(ids.split(max(1, _BLOCK_VALUES // rows.shape[1])))


def same_rows(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    """Whether each row has the same bits, once `before` is cast to the dtype of `after`."""
    if before.dtype == after.dtype:
        first, second = (np.asarray(raw_bytes(side)).reshape(len(side), side[:1].nbytes) for side in (before, after))
        return torch.from_numpy(np.equal(first, second).all(axis=1))
    if not (before.dtype.is_floating_point and after.dtype.is_floating_point):
        return (before.double() == after.double()).all(dim=1)
    cast = before.to(after.dtype)
    return ((cast == after) | (cast.isnan() & after.isnan())).all(dim=1)


def matching_rows(before: torch.Tensor, old: torch.Tensor, after: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """`same_rows` for rows `old` of one table and rows `new` of the other."""
    blocks = zip(id_blocks(old, after), id_blocks(new, after), strict=True)
    return torch.cat([same_rows(before[old_ids], after[new_ids]) for old_ids, new_ids in blocks])


@dataclass(frozen=True)
class MeanRow:
    """The mean of a matrix's rows, which is the one value known to be safe for a row that means nothing.

    Its logit is the mean logit, so it takes at most 1/V of the probability in any context. A zero row has no such
    bound: GPT-2's real logits are far below zero.
    """

    means: torch.Tensor
    """Of all the rows, and of those that training has touched."""
    radius: float

    @classmethod
    def of(cls, rows: torch.Tensor, ids: torch.Tensor) -> "MeanRow":
        """The mean of the finite rows among `ids`, with the distance within which a row counts as that mean."""
        norms = torch.cat([rows[block].float().norm(dim=1) for block in id_blocks(ids, rows)])
        ids, norms = ids[norms.isfinite()], norms[norms.isfinite()]
        trained = ids[norms >= _NEGLIGIBLE_NORM * norms.median()]
        means = torch.stack([_mean(rows, ids), _mean(rows, trained)])
        distances = torch.cat([(rows[block].float() - means[1]).norm(dim=1) for block in id_blocks(trained, rows)])
        return cls(means, _TOLERANCE * float(distances.median()))

    def holds(self, rows: torch.Tensor) -> torch.Tensor:
        """Whether each row is a mean, up to the tolerance and its dtype's rounding."""
        rounding = torch.finfo(rows.dtype).eps
        near = [(rows.float() - mean).norm(dim=1) <= self.radius + rounding * mean.norm() for mean in self.means]
        return torch.stack(near).any(dim=0)


def _mean(rows: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return torch.stack([rows[block].float().sum(dim=0) for block in id_blocks(ids, rows)]).sum(dim=0) / len(ids)
