"""A model's loss on a batch, with only a slice of the logits in memory at a time.

The logits of 8 windows of 2,048 tokens over 131,072 ids take 8.6 GB in float32. So the forward pass is stopped where
it reaches the output head, and the head then runs on the scored positions, a slice at a time. A hook on the head does
this without knowing how the model is laid out, which keeps it right for architectures that ship their own code.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

logger = logging.getLogger(__name__)

_CPU_SLICE_LOGITS = 2**24
_GPU_SLICE_LOGITS = 2**27
# Positions and ids in a tile: 4 MB of float32.
_TILE = 1024


class _HeadReached(Exception):
    pass


class SlicedLoss:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._head = model.get_output_embeddings()
        self._probe = torch.arange(1, 11, device=model.device).view(2, 5)
        with torch.inference_mode():
            logits = self._forward(self._probe)
            self._project = self._find_projection(logits)
        budget = _GPU_SLICE_LOGITS if model.device.type == "cuda" else _CPU_SLICE_LOGITS
        self._slice = max(budget // logits.shape[-1], 1)
        self._tiled = self._project is self._head and _is_plain_cpu_linear(self._head)
        if self._project is None:
            logger.warning("%s has no separable output head, so it scores one window at a time.", type(model).__name__)

    @torch.inference_mode()
    def nats(self, inputs: Tensor, scored: Tensor, targets: Tensor) -> float:
        """The summed negative log-likelihood of `targets`, at the positions where `scored` is true."""
        inputs = inputs.to(self._model.device)
        if self._project is None:
            return sum(
                self._sum(lambda logits: logits, self._forward(inputs[row : row + 1])[0], scored[row], targets[row])
                for row in range(len(inputs))
            )
        states = self._head_input(inputs)
        if self._tiled:
            parts = zip(states[scored].split(_TILE), targets[scored].split(_TILE), strict=True)
            return sum(_tiled_nats(self._head, part, expected) for part, expected in parts)
        return self._sum(self._project, states, scored, targets)

    def _sum(self, project: Callable[[Tensor], Tensor], states: Tensor, scored: Tensor, targets: Tensor) -> float:
        states = states[scored.to(states.device)]
        losses = []
        for part, expected in zip(states.split(self._slice), targets[scored].split(self._slice), strict=True):
            logits = project(part[None])[0].float()
            losses.append(cross_entropy(logits, expected.to(logits.device), reduction="none"))
        return float(torch.cat(losses).cpu().double().sum())

    def _find_projection(self, logits: Tensor) -> Callable[[Tensor], Tensor] | None:
        """The cheapest function from the head's input to the logits that gives what the model itself gives."""
        if self._head is None:
            return None
        states = self._head_input(self._probe)
        if states is None or states.shape[:-1] != self._probe.shape:
            return None
        states = states.flatten(0, 1)[None]
        try:
            replayed = self._through_model(states)
        except RuntimeError:  # the model reshapes the logits to match its input
            return None
        tolerance = 8 * torch.finfo(states.dtype).eps * float(logits.nan_to_num(0, 0, 0).abs().max())
        if replayed.shape != (1, states.shape[1], logits.shape[-1]) or not torch.allclose(
            replayed.view_as(logits), logits, rtol=0, atol=tolerance, equal_nan=True
        ):
            return None
        # A soft cap barely moves small logits, so the test is on large ones.
        loud = states * 64
        bare = self._head(loud).float().to(logits.device)
        return self._head if torch.equal(bare, self._through_model(loud).float()) else self._through_model

    def _forward(self, inputs: Tensor) -> Tensor:
        # Padding is on the right, where no causal layer lets an earlier position see it, so nothing is masked.
        output = self._model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False)
        logits: Tensor = output[0]
        return logits

    def _head_input(self, inputs: Tensor) -> Any:
        """What the model feeds its head, or None if it doesn't call the head in the usual way."""
        seen: list[Any] = []

        def stop(_: Any, arguments: tuple[Any, ...]) -> None:
            seen.extend(arguments)
            raise _HeadReached

        with self._head.register_forward_pre_hook(stop), suppress(_HeadReached):
            self._forward(inputs)
        return seen[0] if len(seen) == 1 else None

    def _through_model(self, states: Tensor) -> Tensor:
        """Logits with whatever the model does after its head, at the cost of a forward pass over one token."""
        with self._head.register_forward_pre_hook(lambda *_: (states,)):
            return self._forward(self._probe[:1, :1])


def _is_plain_cpu_linear(head: Any) -> bool:
    """Whether the head's weights alone say what it computes. An infinite bias could leave a tile with no peak."""
    if type(head) is not torch.nn.Linear or "forward" in vars(head) or head._forward_hooks or head._forward_pre_hooks:
        return False
    return head.weight.device.type == "cpu" and (head.bias is None or bool(head.bias.isfinite().all()))


def _tiled_nats(head: Any, states: Tensor, targets: Tensor) -> float:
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
    return float((torch.stack(log_totals).logsumexp(0) - picked).sum())
