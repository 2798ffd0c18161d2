"""The memory that scoring and the probe need, from a model's config alone."""

import torch

from tokext.artifacts import ModelRef
from tokext.compute.memory import available_bytes
from tokext.config.eval_init import ScoringOptions
from tokext.errors import TokextError
from tokext.inference.footprint import (
    MemoryNeed,
    context_of,
    empty_model,
    gib,
    trace_activations,
    weight_bytes,
    with_headroom,
)
from tokext.inference.logits import GPU_SLICE_LOGITS
from tokext.inference.placement import Placement
from tokext.stages.eval_init.probe_text import passages_per_pass
from tokext.stages.eval_init.scoring import GPU_BATCH_TOKENS
from tokext.storage.urls import redact

# The weight, its gradient and Adam's two moments, in float32.
_BYTES_PER_PARAMETER = 16
# A logit, its log-probability, and its gradient or its copy in the model's dtype.
_BYTES_PER_LOGIT = 3 * torch.float32.itemsize
# Activations grow in step with the tokens, so a short window tells their size.
_TRACED_WINDOW = 256


def scoring_memory(source: ModelRef, options: ScoringOptions, new_tokens: int = 0) -> MemoryNeed | None:
    """The GPU memory that scoring and any probe need once the model has `new_tokens`. None if its config can't tell."""
    dtype = "bfloat16" if options.model_dtype == "auto" else options.model_dtype
    if (model := empty_model(source, dtype)) is None or not (weights := weight_bytes(model)):
        return None
    table = model.get_input_embeddings().weight
    weights += new_tokens * table[0].nbytes * (1 if model.get_output_embeddings().weight is table else 2)
    window = min(options.max_length, context_of(model.config) or options.max_length)
    traced = trace_activations(model, min(window, _TRACED_WINDOW), frozen=not options.probe_steps)
    if options.probe_steps:
        tokens = passages_per_pass(options) * options.probe_passage_bytes
        logits = min(tokens * (len(table) + new_tokens), GPU_SLICE_LOGITS) * _BYTES_PER_LOGIT
        activations = tokens * (traced.total if traced else 0)
        need = weights // table.itemsize * _BYTES_PER_PARAMETER + with_headroom(activations + logits)
        return MemoryNeed(need, need)

    def scoring(tokens: int) -> int:
        """With no backward pass, only one layer's activations or one slice of the logits are held at a time."""
        logits = min(tokens * (len(table) + new_tokens), GPU_SLICE_LOGITS) * _BYTES_PER_LOGIT
        return int(weights) + with_headroom(max(tokens * traced.largest_layer if traced else 0, logits))

    batch = options.batch_size * window if options.batch_size else max(GPU_BATCH_TOKENS, window)
    return MemoryNeed(scoring(window), scoring(batch))


def check_probe_fits(source: ModelRef, placement: Placement) -> None:
    """Refuse, from its config alone, a model whose training state is larger than the device's free memory."""
    if (model := empty_model(source, "float32")) is None:
        return
    count = sum(parameter.numel() for parameter in model.parameters())
    room = sum(placement.memory().values()) if placement.on_cuda else available_bytes()
    if count * _BYTES_PER_PARAMETER > room:
        raise TokextError(
            "oom_during_probe",
            f"to train the {count:,} parameters of {redact(source.model_id)}, the probe needs "
            f"{gib(count * _BYTES_PER_PARAMETER)} besides activations, and `{placement.device}` has {gib(room)} free",
            "Use `device=cuda` with more GPUs visible, or set `probe_steps=0`.",
        )
