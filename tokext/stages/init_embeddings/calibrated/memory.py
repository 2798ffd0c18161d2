"""Sizing the fit for its device before the model is loaded."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import torch

from tokext.artifacts import ModelRef
from tokext.config.init_embeddings import InitOptions
from tokext.errors import TokextError
from tokext.inference.footprint import (
    Activations,
    MemoryNeed,
    context_of,
    empty_model,
    gib,
    layers_of,
    trace_activations,
    weight_bytes,
    with_headroom,
)
from tokext.inference.placement import Placement
from tokext.stages.init_embeddings.calibrated.fit import REPLAY_SLOTS, STEP_TOKENS, TARGET_WINDOW
from tokext.stages.init_embeddings.calibrated.retention import steps_kept

logger = logging.getLogger(__name__)

# For each side: the start, three kinds of piece, the parameters, their gradient, Adam's two moments and the rows.
_COPIES_PER_SIDE = 9
# The logits, and what the backward pass makes of them.
_LOGIT_COPIES = 4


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
    retention_corpora: int = 1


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
        return with_headroom(self.fit + self.activations)

    def __str__(self) -> str:
        activations = "recomputed activations" if self.recompute else "activations"
        return (
            f"{gib(self.peak)}: {gib(self.weights)} of weights, {gib(self.fit)} for the fit and "
            f"{gib(self.activations)} of {activations}, "
            f"in steps of {self.step_tokens:,} tokens"
        )


def fit_memory(source: ModelRef, options: InitOptions, new_tokens: int) -> MemoryNeed | None:
    """The GPU memory that `calibrated` needs, from the base's config alone. None if that can't tell."""
    dtype = options.calibrated.dtype.replace("auto", "bfloat16")
    model = empty_model(source, dtype)
    if model is None or not weight_bytes(model):
        return None
    table = model.get_input_embeddings().weight
    head = model.get_output_embeddings().weight
    window = min(TARGET_WINDOW, context_of(model.config) or TARGET_WINDOW)
    step_tokens = options.calibrated.budget(new_tokens, on_cuda=True)[1] * STEP_TOKENS
    tied = table is head and not options.untie
    corpora = 1 + len(options.calibrated.other_retention_corpora)
    plans = _plans(model, FitSize(len(head), new_tokens, head.shape[1], tied, window, step_tokens, corpora))
    fastest, smallest = plans[0], plans[-1]
    return MemoryNeed(least=smallest.weights + smallest.room, fastest=fastest.weights + fastest.room)


def place_fit(source: ModelRef, placement: Placement, size: FitSize) -> tuple[MemoryPlan, Placement]:
    """The plan, and a placement of the model that leaves the fit its room."""
    if not placement.on_cuda:
        return MemoryPlan(), placement
    free = placement.memory()
    plan = plan_memory(source, placement.dtype, size, list(free.values()))
    first = next(iter(free))
    if plan.weights and plan.weights + plan.room <= free[first]:
        return plan, replace(placement, device=f"cuda:{first}")
    return plan, replace(placement, reserved=_rooms(plan, len(free)))


def plan_memory(source: ModelRef, dtype: str, size: FitSize, free: list[int]) -> MemoryPlan:
    """The fastest plan that fits GPUs with `free` bytes each."""
    model = empty_model(source, dtype)
    if model is None:
        return MemoryPlan(recompute=True)
    # Sharding keeps each block whole, which can leave up to a block's size unused on each GPU.
    blocks = [*layers_of(model), model.get_input_embeddings()]
    unused = 0
    if weight_bytes(model):
        unused = max(sum(each.nbytes for each in block.parameters()) for block in blocks)
    for plan in _plans(model, size):
        rooms = _rooms(plan, len(free))
        shared = sum(max(has - room - unused, 0) for has, room in zip(free, rooms, strict=True))
        if plan.room <= free[0] and plan.weights <= max(free[0] - plan.room, shared):
            logger.info("Planned GPU memory: %s.", plan)
            return plan
    raise TokextError(
        "oom_during_init",
        f"the smallest fit needs {plan}, or {gib(plan.weights + plan.room)} with headroom; "
        f"the GPUs have {' + '.join(map(gib, free))} free",
        "Use more or larger GPUs, fewer new tokens, or `method=subword`.",
    )


def _plans(model: Any, size: FitSize) -> list[MemoryPlan]:
    """The plans from the fastest to the smallest; only the smallest, if the weights or activations are unknown."""
    weights = weight_bytes(model)
    traced = trace_activations(model, size.window)
    steps = dict.fromkeys(max(size.step_tokens // part, STEP_TOKENS) for part in (1, 2, 4))
    plans = [_plan(size, weights, traced, tokens, recompute) for tokens in steps for recompute in (False, True)]
    return plans if traced and weights else plans[-1:]


def _rooms(plan: MemoryPlan, gpus: int) -> tuple[int, ...]:
    """The bytes to keep free on each GPU. The later ones hold only activations."""
    later_room = replace(plan, fit=0).room
    return (plan.room,) + (later_room,) * (gpus - 1)


def _plan(size: FitSize, weights: int, traced: Activations | None, tokens: int, recompute: bool) -> MemoryPlan:
    """The plan for steps of `tokens` tokens, with or without recomputing activations."""
    sides = 1 if size.tied else 2
    rows = size.old_rows + 2 * REPLAY_SLOTS + size.new_rows * _COPIES_PER_SIDE * sides
    logits = tokens * (_LOGIT_COPIES * size.old_rows + size.new_rows)
    # The retention check comes last. It keeps its states, but takes no gradient through the logits.
    check = tokens * (steps_kept(size.retention_corpora) * size.width + _LOGIT_COPIES // 2 * size.old_rows)
    activations = traced.total if traced else 0
    if traced and recompute:
        activations = traced.largest_layer + traced.layers * size.width * torch.float32.itemsize
    fit = (rows * size.width + max(logits, check)) * torch.float32.itemsize
    return MemoryPlan(tokens, recompute, weights, fit, tokens * activations)
