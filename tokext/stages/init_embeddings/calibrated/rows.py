"""The new rows as functions of what is fitted.

Most tokens are too rare to be fitted alone. So each row is a mix of its pieces' rows, with weights that all tokens
share, plus a change of its own that moves more slowly the rarer the token is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tokext.stages.init_embeddings.subword import weighted_means
from tokext.stages.init_embeddings.table import Table

_SHARED_RATE = 0.02
_LEVEL_RATE = 0.03
# Divided by the root of the width, since a step moves a logit by a sum over all coordinates.
_OUTPUT_RATE = 0.14
# In units of the typical value in a row.
_INPUT_RATE = 0.1
# Added to the states' variances, in units of their median, so that no quiet direction is trusted too far.
_DAMPING = 0.1
# A quiet direction costs an output row nothing but can ruin an input row. So a tied row's step is at most this share of
# a typical value.
_TIED_STEP = 0.04


@dataclass(frozen=True)
class Ingredients:
    centre: Tensor
    """The mean trained row."""
    pieces: Tensor
    """The mean, the first and the last of each token's pieces' rows, less `centre`."""

    @classmethod
    def of(cls, table: Table, pieces: list[list[int]], device: torch.device) -> "Ingredients":
        choices = [pieces, [ids[:1] for ids in pieces], [ids[-1:] for ids in pieces]]
        rows = [weighted_means(table, ids, [[1.0] * len(group) for group in ids]) for ids in choices]
        return cls(table.mean.to(device), torch.stack(rows).sub_(table.mean).to(device))

    def mixed(self, weights: Sequence[float]) -> Tensor:
        return self.centre + _blend(self.pieces.new_tensor(weights), self.pieces)


def _blend(weights: Tensor, pieces: Tensor) -> Tensor:
    return torch.einsum("k,knd->nd", weights, pieces)


class InputRows(nn.Module):
    def __init__(self, start: Tensor, ingredients: Ingredients, pace: Tensor) -> None:
        super().__init__()
        self._start, self._pieces, self._pace = start, ingredients.pieces, pace
        self._unit = float(start.square().mean().sqrt())
        self.mix = nn.Parameter(start.new_zeros(len(self._pieces)))
        self.shift = nn.Parameter(torch.zeros_like(start[0]))
        self.own = nn.Parameter(torch.zeros_like(start))

    def forward(self) -> Tensor:
        changes = (self.own * self._pace + self.shift) * self._unit
        return self._start + _blend(self.mix, self._pieces) + changes

    def groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.own], "lr": _INPUT_RATE}, {"params": [self.mix, self.shift], "lr": _SHARED_RATE}]


class OutputRows(nn.Module):
    """Changes are made in whitened coordinates: a few directions hold nearly all of the states' variance."""

    def __init__(
        self,
        rows: Tensor,
        ingredients: Ingredients,
        pace: Tensor,
        states: Tensor,
        wanted: Tensor,
        log_shares: Tensor,
        tied: bool,
    ) -> None:
        """Starts from `rows`, moved by least squares so that a token's product with the `states` is about `wanted`
        plus the log of its share of the new tokens.
        """
        super().__init__()
        precise = states.cpu().double()
        variances, directions = torch.linalg.eigh(precise.T @ precise / len(precise))
        # The floor is for a sample too repetitive to span half of the directions.
        damping = _DAMPING * float(max(variances.median(), 1e-9 * variances.max()))
        self._rate = _OUTPUT_RATE / len(variances) ** 0.5
        if tied:
            damping = max(damping, (self._rate / _TIED_STEP) ** 2 / float(rows.square().mean()))
        whiten: Tensor = directions * (variances.clamp(min=0) + damping).rsqrt() @ directions.T

        def regress(values: Tensor) -> Tensor:
            return (whiten @ (whiten @ (precise.T @ values.cpu().double() / len(precise)))).to(rows)

        mean_state, centre = states.mean(0), ingredients.centre
        self._whiten, self._pace = whiten.to(rows), pace
        self._constant = regress(torch.ones(len(states)))
        levels = log_shares - (rows - centre) @ mean_state
        self._start = rows + regress(wanted - states @ centre) + levels[:, None] * self._constant
        self._pieces = ingredients.pieces - (ingredients.pieces @ mean_state)[..., None] * self._constant
        self.mix = nn.Parameter(rows.new_zeros(len(self._pieces)))
        self.shift = nn.Parameter(torch.zeros_like(rows[0]))
        self.level = nn.Parameter(torch.zeros_like(rows[:, :1]))
        self.own = nn.Parameter(torch.zeros_like(rows))

    def forward(self) -> Tensor:
        changes: Tensor = (self.own * self._pace + self.shift) @ self._whiten + self.level * self._constant
        return self._start + _blend(self.mix, self._pieces) + changes

    def groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [self.own], "lr": self._rate},
            {"params": [self.shift], "lr": 2 * self._rate},
            {"params": [self.mix], "lr": _SHARED_RATE},
            {"params": [self.level], "lr": _LEVEL_RATE},
        ]
