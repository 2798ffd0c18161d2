"""Sizing the fit for its device before the model is loaded."""

import logging
from dataclasses import dataclass, replace

import torch

from tokext.artifacts import ModelRef
from tokext.errors import TokextError
from tokext.inference.footprint import Activations, empty_model, gib, trace_activations
from tokext.inference.placement import Placement
from tokext.stages.init_embeddings.calibrated.fit import REPLAY_SLOTS, STEP_TOKENS

logger = logging.getLogger(__name__)

# For each side: the start, three kinds of piece, the parameters, their gradient, Adam's two moments and the rows.
_COPIES_PER_SIDE = 9
# The logits, and what the backward pass makes of them.
_LOGIT_COPIES = 4
# For what the allocator can't reuse, and the libraries' workspaces.
_HEADROOM, _WORKSPACE = 1.1, 2**29


@dataclass(frozen=True)
class FitSize:
    """What the fit's memory depends on, besides the model."""

    old_rows: int
    new_rows: int
    width: int
    tied: bool
    window: int
    step_tokens: int
    """The largest step that is wanted."""


@dataclass(frozen=True)
class MemoryPlan:
    """How the fit runs, and the bytes that it is expected to take at its peak."""

    step_tokens: int = STEP_TOKENS
    recompute: bool = False
    weights: float = 0
    fit: float = 0
    """The rows, the optimizer, the stored states and the logits, which are all on the first GPU."""
    activations: float = 0

    @property
    def peak(self) -> float:
        return self.weights + self.fit + self.activations

    @property
    def room(self) -> int:
        """The bytes to keep free of weights."""
        return int((self.fit + self.activations) * _HEADROOM + _WORKSPACE)

    def __str__(self) -> str:
        return (
            f"{gib(self.peak)}: {gib(self.weights)} of weights, {gib(self.fit)} for the fit and "
            f"{gib(self.activations)} of {'recomputed ' * self.recompute}activations, "
            f"in steps of {self.step_tokens:,} tokens"
        )


def place_fit(source: ModelRef, placement: Placement, size: FitSize) -> tuple[MemoryPlan, Placement]:
    """The plan, and a placement of the model that leaves the fit its room."""
    if not placement.on_cuda:
        return MemoryPlan(), placement
    free = placement.memory()
    plan = plan_memory(source, placement.dtype, size, list(free.values()))
    if plan.weights and plan.weights + plan.room <= free[first := next(iter(free))]:
        return plan, replace(placement, device=f"cuda:{first}")
    return plan, replace(placement, reserved=(plan.room, *[_later_room(plan)] * (len(free) - 1)))


def plan_memory(source: ModelRef, dtype: str, size: FitSize, free: list[int]) -> MemoryPlan:
    """The fastest plan that fits GPUs with `free` bytes each."""
    if (model := empty_model(source, dtype)) is None:
        return MemoryPlan(recompute=True)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    if getattr(model.config, "quantization_config", None):
        weights = 0  # that depends on the quantizer, so only loading can tell
    traced = trace_activations(model, size.window)
    steps = dict.fromkeys(max(size.step_tokens // part, STEP_TOKENS) for part in (1, 2, 4))
    plans = [_plan(size, weights, traced, tokens, recompute) for tokens in steps for recompute in (False, True)]
    for plan in plans if traced and weights else plans[-1:]:
        if plan.room <= free[0] and weights + plan.room + _later_room(plan) * (len(free) - 1) <= sum(free):
            logger.info("Planned GPU memory: %s.", plan)
            return plan
    raise TokextError(
        "oom_during_init",
        f"the smallest fit needs {plans[-1]}, or {gib(weights + plans[-1].room)} with headroom; "
        f"the GPUs have {' + '.join(map(gib, free))} free",
        "Use more or larger GPUs, fewer new tokens, or `method=subword`.",
    )


def _later_room(plan: MemoryPlan) -> int:
    return replace(plan, fit=0).room


def _plan(size: FitSize, weights: int, traced: Activations | None, tokens: int, recompute: bool) -> MemoryPlan:
    rows = size.old_rows + 2 * REPLAY_SLOTS + size.new_rows * _COPIES_PER_SIDE * (1 if size.tied else 2)
    logits = tokens * (_LOGIT_COPIES * size.old_rows + size.new_rows)
    activations = traced.total if traced else 0
    if traced and recompute:
        activations = traced.largest_layer + traced.layers * size.width * torch.float32.itemsize
    fit = (rows * size.width + logits) * torch.float32.itemsize
    return MemoryPlan(tokens, recompute, weights, fit, tokens * activations)
