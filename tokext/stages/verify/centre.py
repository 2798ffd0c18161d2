"""The mean of a matrix's rows, which is the one value known to be safe for a row that means nothing.

The mean row's logit is the mean logit, so it takes at most 1/V of the probability in any context. A zero row has no
such bound: GPT-2's real logits are far below zero.
"""

from dataclasses import dataclass

import torch

from tokext.stages.verify.values import id_blocks

# Tools differ in which rows they average. This is in units of a real row's typical distance from the mean.
_TOLERANCE = 0.1
_NEGLIGIBLE_NORM = 0.01


@dataclass(frozen=True)
class Centre:
    means: torch.Tensor
    """Of all the rows, and of those that training has touched."""
    radius: float

    @classmethod
    def of(cls, rows: torch.Tensor, ids: torch.Tensor) -> "Centre":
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
