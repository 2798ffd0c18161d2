"""The new rows as functions of the fitted parameters, for n new tokens and a model of width d.

Most tokens are too rare to be fitted alone. So each row is a mix of its pieces' rows, with weights that all tokens
share, plus a change of its own, which `step_scale` (n, 1) shrinks for rare tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tokext.stages.init_embeddings.context import TokenMatrix
from tokext.stages.init_embeddings.subword import weighted_means

_SHARED_RATE = 0.02
_LEVEL_RATE = 0.03
# Divided by the root of the width, since a step moves a logit by a sum over all coordinates.
_OUTPUT_RATE = 0.14
# In units of the typical value in a row.
_INPUT_RATE = 0.1
# The ridge penalty λ. It is added to the states' variances, in units of their median, so that no quiet direction is
# trusted too far.
_DAMPING = 0.1
# A quiet direction costs an output row nothing but can ruin an input row. So a tied row's step is at most this share of
# a typical value.
_TIED_STEP = 0.04


@dataclass(frozen=True)
class PieceRows:
    """The base rows from which the new rows start."""

    centre: Tensor
    """(d,): the mean trained row."""
    pieces: Tensor
    """(3, n, d): the mean, the first and the last of each token's pieces' rows, less `centre`."""

    @classmethod
    def of(cls, matrix: TokenMatrix, pieces: list[list[int]], device: torch.device) -> "PieceRows":
        choices = [pieces, [ids[:1] for ids in pieces], [ids[-1:] for ids in pieces]]
        rows = [weighted_means(matrix, ids, [[1.0] * len(group) for group in ids]) for ids in choices]
        return cls(matrix.mean.to(device), torch.stack(rows).sub_(matrix.mean).to(device))

    def mixed(self, weights: Sequence[float]) -> Tensor:
        """The (n, d) rows `centre` + Σ weights[k] × pieces[k]."""
        return self.centre + _blend(self.pieces.new_tensor(weights), self.pieces)


def _blend(weights: Tensor, pieces: Tensor) -> Tensor:
    if pieces.is_cuda:  # as a matrix product, the gradient is three very long sums, which a GPU does badly
        return weights[0] * pieces[0] + weights[1] * pieces[1] + weights[2] * pieces[2]
    return torch.einsum("k,knd->nd", weights, pieces)


class InputRows(nn.Module):
    """The (n, d) input rows: start + Σ mix[k] × pieces[k] + (own × step_scale + shift) × the RMS of start."""

    def __init__(self, start: Tensor, piece_rows: PieceRows, step_scale: Tensor) -> None:
        super().__init__()
        self._start, self._pieces, self._step_scale = start, piece_rows.pieces, step_scale
        self._unit = float(start.square().mean().sqrt())
        self.mix = nn.Parameter(start.new_zeros(len(self._pieces)))
        self.shift = nn.Parameter(torch.zeros_like(start[0]))
        self.own = nn.Parameter(torch.zeros_like(start))

    def forward(self) -> Tensor:
        changes = (self.own * self._step_scale + self.shift) * self._unit
        return self._start + _blend(self.mix, self._pieces) + changes

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.own], "lr": _INPUT_RATE}, {"params": [self.mix, self.shift], "lr": _SHARED_RATE}]


class OutputRows(nn.Module):
    """The (n, d) output rows, started by ridge regression on hidden states and fitted in whitened coordinates.

    With the m hidden states H (m, d) and their second moment C = HᵀH / m (d, d):

        whitening          W = (C + λI)^(-1/2)                              (d, d)
        ridge regression   r(y) = W² Hᵀy / m = argmin |Hw - y|² / m + λ|w|²   (m,) -> (d,)
        the rows           start + Σ mix[k] × pieces[k] + (own × step_scale + shift) W + level × r(1)

    The product of r(1) with any state is about 1, so it stands in for a bias. A few directions hold nearly all of the
    states' variance; after whitening, a step moves the logits about as far in any direction.
    """

    def __init__(
        self,
        rows: Tensor,
        piece_rows: PieceRows,
        step_scale: Tensor,
        states: Tensor,
        wanted: Tensor,
        log_shares: Tensor,
        tied: bool,
    ) -> None:
        """Move `rows` so that their products with `states` (m, d) are about `wanted` (m,) plus `log_shares` (n,)."""
        super().__init__()
        precise = states.to(states.device if states.is_cuda else "cpu").double()
        variances, directions = torch.linalg.eigh(precise.T @ precise / len(precise))
        # The floor is for a sample too repetitive to span half of the directions.
        damping = _DAMPING * float(max(variances.median(), 1e-9 * variances.max()))
        self._rate = _OUTPUT_RATE / len(variances) ** 0.5
        if tied:
            damping = max(damping, (self._rate / _TIED_STEP) ** 2 / float(rows.square().mean()))
        whiten: Tensor = directions * (variances.clamp(min=0) + damping).rsqrt() @ directions.T

        def ridge(values: Tensor) -> Tensor:
            return (whiten @ (whiten @ (precise.T @ values.to(precise.device).double() / len(precise)))).to(rows)

        mean_state, centre = states.mean(0), piece_rows.centre
        self.whiten, self._step_scale = whiten.to(rows), step_scale
        self._constant = ridge(torch.ones(len(states)))
        levels = log_shares - (rows - centre) @ mean_state
        self._start = rows + ridge(wanted - states @ centre) + levels[:, None] * self._constant
        self._pieces = piece_rows.pieces - (piece_rows.pieces @ mean_state)[..., None] * self._constant
        self.mix = nn.Parameter(rows.new_zeros(len(self._pieces)))
        self.shift = nn.Parameter(torch.zeros_like(rows[0]))
        self.level = nn.Parameter(torch.zeros_like(rows[:, :1]))
        self.own = nn.Parameter(torch.zeros_like(rows))

    def forward(self) -> Tensor:
        changes: Tensor = (self.own * self._step_scale + self.shift) @ self.whiten + self.level * self._constant
        return self._start + _blend(self.mix, self._pieces) + changes

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [self.own], "lr": self._rate},
            {"params": [self.shift], "lr": 2 * self._rate},
            {"params": [self.mix], "lr": _SHARED_RATE},
            {"params": [self.level], "lr": _LEVEL_RATE},
        ]
