"""A causal model in two parts: all that comes before its output head, and the rest.

A hook on the head splits it without knowing how the model is laid out, which keeps it right for architectures that ship
their own code.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

# Wide enough for bfloat16.
_TOLERANCE = 0.03


class _HeadReached(Exception):
    pass


class SplitModel:
    """A causal model as two functions: ids to hidden `states`, and states to logits. Gradients flow through both."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.head = model.get_output_embeddings()
        self._sample_ids = torch.arange(1, 11, device=model.device).view(2, 5)
        with torch.no_grad():
            logits = self.logits(self._sample_ids)
            self.project = self._find_projection(logits)
            """From `states` to logits. It is `head` itself if nothing follows that, and None if there is no split."""
        self.rows: int = logits.shape[-1]

    def logits(self, inputs: Tensor) -> Tensor:
        """The whole model's logits, of shape (batch, positions, rows)."""
        # Padding is on the right, where no causal layer lets an earlier position see it, so nothing is masked.
        inputs = inputs.to(self.model.device)
        output = self.model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False)
        logits: Tensor = output[0]
        return logits

    def states(self, inputs: Tensor) -> Any:
        """The head's input, of shape (batch, positions, width); None if the model doesn't call its head with one."""
        seen: list[Any] = []

        def stop(_: Any, arguments: tuple[Any, ...]) -> None:
            seen.extend(arguments)
            raise _HeadReached

        with self.head.register_forward_pre_hook(stop), suppress(_HeadReached):
            self.logits(inputs)
        return seen[0] if len(seen) == 1 else None

    def is_linear(self, ids: Tensor) -> bool:
        """Whether the model can be split, and its head is the product with its `weight` plus its `bias`."""
        if self.project is None or not hasattr(self.head, "bias"):
            return False
        states = self.states(ids).to(self.head.weight.device)
        return agree(self.head(states).to(states.device), linear(states, self.head.weight, self.head.bias))

    def _find_projection(self, logits: Tensor) -> Callable[[Tensor], Tensor] | None:
        """The cheapest function from the head's input to the logits that gives what the model itself gives."""
        if self.head is None:
            return None
        states = self.states(self._sample_ids)
        if states is None or states.shape[:-1] != self._sample_ids.shape:
            return None
        states = states.flatten(0, 1)[None]
        try:
            replayed = self._through_model(states)
        except RuntimeError:  # the model reshapes the logits to match its input
            return None
        tolerance = 8 * torch.finfo(states.dtype).eps * float(logits.nan_to_num(0, 0, 0).abs().max())
        if replayed.shape != (1, states.shape[1], logits.shape[-1]):
            return None
        if not torch.allclose(replayed.view_as(logits), logits, rtol=0, atol=tolerance, equal_nan=True):
            return None
        # A soft cap barely moves small logits, so the test is on large ones.
        loud = states * 64
        bare = self.head(loud).float().to(logits.device)
        head_is_last = torch.equal(bare, self._through_model(loud).float())
        return self.head if head_is_last else self._through_model

    def _through_model(self, states: Tensor) -> Tensor:
        """Logits with whatever the model does after its head, at the cost of a forward pass over one token."""
        with self.head.register_forward_pre_hook(lambda *_: (states,)):
            return self.logits(self._sample_ids[:1, :1])


@dataclass(frozen=True)
class LogitRule:
    """The factor and the soft cap that some architectures put after the head."""

    scale: float = 1.0
    cap: float | None = None

    def __call__(self, raw: Tensor) -> Tensor:
        logits = raw if self.scale == 1 else raw * self.scale
        if self.cap:
            return torch.tanh(logits / self.cap) * self.cap
        return logits


def logit_rule(split: SplitModel, ids: Tensor) -> LogitRule | None:
    """The model's rule, found by trying values on the (1, positions) `ids`. None if it does more than scale and cap."""
    if split.project is split.head:
        return LogitRule()

    def response(value: float) -> float:
        with split.head.register_forward_hook(lambda _, __, output: torch.full_like(output, value)):
            return float(split.logits(ids)[0, -1, ids[0, 0]])

    small, large = 2.0**-4, 2.0**14
    scale = response(small) / small
    limit = response(large)
    cap = None if math.isclose(limit, scale * large, rel_tol=_TOLERANCE) else limit
    if cap and abs(scale * small) < cap:  # which has bent even the small value a little
        scale = cap * math.atanh(scale * small / cap) / small
    for logit in (-20, 5):
        expected = cap * math.tanh(logit / cap) if cap else logit
        if not (scale > 0 and math.isclose(response(logit / scale), expected, rel_tol=_TOLERANCE)):
            return None
    return LogitRule(scale, cap)


def input_scale(embed: Any, ids: Tensor, rows: Tensor) -> float | None:
    """The factor by which the embedding scales the `rows` of the (1, positions) `ids`. None if it does more."""
    embedded, rows = embed(ids)[0].float().cpu(), rows.float().cpu()
    scale = float(embedded.norm() / rows.norm())
    return scale if agree(embedded, rows * scale) else None


def agree(actual: Tensor, expected: Tensor) -> bool:
    """Whether two tensors are equal but for rounding."""
    return actual.shape == expected.shape and bool((actual - expected).norm() <= _TOLERANCE * expected.norm())
