"""What training will take in memory, from a model's config alone, and the fastest way of running that fits."""

import math
from dataclasses import dataclass

import torch

from tokext.artifacts import ModelRef
from tokext.config.train import TrainOptions
from tokext.errors import TokextError
from tokext.inference.footprint import MemoryNeed, empty_model, gib, trace_activations, with_headroom
from tokext.inference.logits import logits_per_slice
from tokext.training.recipe import step_shape
from tokext.training.student import decoder_layers, free_layers

_FLOAT = torch.float32.itemsize
# A trained weight's gradient and Adam's two moments.
_TRAINING_COPIES = 3
# A row's own vector and that of about one ancestor, each with its three copies, and the change with its gradient.
_ROW_COPIES = 10
# The logits, the teacher's, and what the backward pass makes of them.
_LOGIT_COPIES = 6
_TRACED_WINDOW = 256
_LARGE_BUDGET = 10**9
# More than this in one pass gains no speed.
_PASS_TOKENS = {"cpu": 2048, "cuda": 16384}


@dataclass(frozen=True)
class TrainingPlan:
    """How each process runs, and the bytes that it is expected to need."""

    sequences_per_pass: int
    recompute: bool
    shard: bool
    need: int
    loading_need: int = 0
    """Of the machine's own memory, into which it first loads the whole model."""


def training_plans(
    source: ModelRef, options: TrainOptions, rows: int, length: int, batch_size: int, device: str
) -> list[TrainingPlan]:
    """The plans from the fastest to the smallest, for `rows` trained rows and steps of sequences of `length` tokens."""
    model = empty_model(source, "float32")
    if model is None:
        return [TrainingPlan(1, recompute=True, shard=False, need=0)]  # loading will say what is wrong
    free_layers(model, options.layers)
    weights = sum(each.nbytes for each in model.parameters())
    trained = sum(each.nbytes for each in model.parameters() if each.requires_grad)
    head = model.get_output_embeddings().weight
    sides = 1 if head is model.get_input_embeddings().weight else 2
    trained_rows = _ROW_COPIES * sides * rows * head[0].nbytes
    largest_layer = max((sum(each.nbytes for each in block.parameters()) for block in decoder_layers(model)), default=0)
    traced = trace_activations(model, min(length, _TRACED_WINDOW), frozen=False)
    on_cuda, has_teacher = device == "cuda", options.replay.share > 0

    def state(shard: bool, recompute: bool) -> float:
        if shard:  # the teacher is then a whole copy, and the tables and a layer or two are gathered in 16 bits
            spread = weights * (1 + has_teacher) + _TRAINING_COPIES * trained + trained_rows
            return spread / options.processes + sides * head.nbytes + largest_layer  # type: ignore[no-any-return]
        buckets = options.processes > 1
        # Autocast keeps a 16-bit copy of each weight that the backward pass needs.
        cast = on_cuda * (trained + head.nbytes if recompute else weights) / 2
        return weights + (_TRAINING_COPIES + has_teacher + buckets) * trained + trained_rows + cast  # type: ignore[no-any-return]

    def activations(tokens: int, recompute: bool) -> float:
        logits = _LOGIT_COPIES * _FLOAT * min(tokens * len(head), logits_per_slice(torch.device(device)))
        if not traced:
            return logits
        kept = traced.largest_layer + traced.layers * head[0].nbytes if recompute else traced.total
        return logits + tokens * kept

    sizes = [min(math.ceil(batch_size / options.processes), max(_PASS_TOKENS[device] // length, 1))]
    while sizes[-1] > 1:
        sizes.append(sizes[-1] // 2)
    plans = []
    for shard in (False, True) if on_cuda and options.processes > 1 else (False,):
        for recompute in (False, True):
            for size in sizes:
                need = int(state(shard, recompute)) + with_headroom(activations(size * length, recompute))
                plans.append(TrainingPlan(size, recompute, shard, need, weights * (1 + (shard and has_teacher))))
    return plans if traced else [plan for plan in plans if plan.recompute and plan.sequences_per_pass == 1]


def training_memory(base: ModelRef, options: TrainOptions, new_tokens: int) -> MemoryNeed | None:
    """The memory that a node's GPUs need together, before the corpus's size is known. None if the config can't tell."""
    length, batch_size = step_shape(options, options.tokens or _LARGE_BUDGET, _LARGE_BUDGET)
    needs = [plan.need * options.gpus for plan in training_plans(base, options, new_tokens, length, batch_size, "cuda")]
    return MemoryNeed(least=min(needs), fastest=needs[0]) if needs[0] else None


def first_that_fits(plans: list[TrainingPlan], free: int, options: TrainOptions, device: str) -> TrainingPlan:
    """The first plan that needs at most `free` bytes in each process. If there is none, the error says what helps."""
    for plan in plans:
        if plan.need <= free:
            return plan
    least = min(plan.need for plan in plans)
    remedies = [f"use {'GPUs' if device == 'cuda' else 'a machine'} with that much memory"]
    if device == "cuda":
        remedies.append(f"shard it over about {math.ceil(1.5 * options.processes * least / free)} GPUs with `gpus`")
    fewer_layers = {"all": "outer", "outer": "none"}.get(options.layers)
    if fewer_layers:
        remedies.append(f"set `layers={fewer_layers}`")
    cause = f"the smallest way to train needs {gib(least)} in each process, which has {gib(free)} free"
    raise TokextError("training_too_large", cause, f"Lower `sequence_length`, or {', or '.join(remedies)}.")
