"""A model's loss on a batch, with only a slice of the logits in memory at a time.

The logits of 8 windows of 2,048 tokens over 131,072 ids take 8.6 GB in float32. So the forward pass is stopped where
it reaches the output head, and the head then runs on the scored positions, a slice at a time.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from tokext.inference.head import SplitModel

logger = logging.getLogger(__name__)

_CPU_SLICE_LOGITS = 2**24
GPU_SLICE_LOGITS = 2**27
# Positions and ids in a tile: 4 MB of float32.
_TILE = 1024


def logits_per_slice(device: torch.device) -> int:
    """How many logits are held at a time."""
    return GPU_SLICE_LOGITS if device.type == "cuda" else _CPU_SLICE_LOGITS


class SlicedLoss:
    """A model's cross-entropy, computed from a slice of the logits at a time."""

    def __init__(self, model: Any) -> None:
        self._split = SplitModel(model)
        self._head, self._project = self._split.head, self._split.project
        self.on_gpu: bool = model.device.type == "cuda"
        self._slice = max(logits_per_slice(model.device) // self._split.rows, 1)
        self._tiled = self._project is self._head and _is_plain_cpu_linear(self._head)
        if self._project is None:
            logger.warning("%s has no separable output head, so it scores one window at a time.", type(model).__name__)

    # Not inference mode: a tensor that the model cached in it would break a later backward pass.
    @torch.no_grad()
    def nats(self, inputs: Tensor, scored: Tensor, targets: Tensor) -> list[float]:
        """Each row's summed negative log-likelihood of `targets`, at the positions where `scored` is true."""
        if self._project is None:
            rows = zip(inputs.split(1), scored.split(1), targets.split(1), strict=True)
            parts = [self._losses(torch.nn.Identity(), self._split.logits(ids), *rest) for ids, *rest in rows]
        elif self._tiled:
            tiles = zip(self._split.states(inputs)[scored].split(_TILE), targets[scored].split(_TILE), strict=True)
            parts = [_tiled_losses(self._head, states, expected) for states, expected in tiles]
        else:
            parts = [self._losses(self._project, self._split.states(inputs), scored, targets)]
        return [float(row.sum()) for row in torch.cat(parts).split(scored.sum(1).tolist())]

    def _losses(self, project: Callable[[Tensor], Tensor], states: Tensor, scored: Tensor, targets: Tensor) -> Tensor:
        states = states[scored.to(states.device)]
        losses = []
        for part, expected in zip(states.split(self._slice), targets[scored].split(self._slice), strict=True):
            logits = project(part[None])[0].float()
            losses.append(cross_entropy(logits, expected.to(logits.device), reduction="none"))
        return torch.cat(losses).cpu().double()


def _is_plain_cpu_linear(head: Any) -> bool:
    """Whether the head's weights alone say what it computes. An infinite bias could leave a tile with no peak."""
    if type(head) is not torch.nn.Linear or "forward" in vars(head) or head._forward_hooks or head._forward_pre_hooks:
        return False
    return head.weight.device.type == "cpu" and (head.bias is None or bool(head.bias.isfinite().all()))


def _tiled_losses(head: Any, states: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy from tiles of the logits that stay in the CPU's cache. Whole rows would go to memory and back."""
    log_totals, picked = [], torch.empty(len(states))
    tiles, columns = targets // _TILE, targets % _TILE
    for tile, start in enumerate(range(0, len(head.weight), _TILE)):
        ids = slice(start, start + _TILE)
        logits = linear(states, head.weight[ids], None if head.bias is None else head.bias[ids]).float()
        rows = (tiles == tile).nonzero().flatten()
        picked[rows] = logits[rows, columns[rows]]
        peaks = logits.amax(1, keepdim=True)
        log_totals.append(logits.sub_(peaks).exp_().sum(1).double().log_() + peaks[:, 0])
    return torch.stack(log_totals).logsumexp(0) - picked
