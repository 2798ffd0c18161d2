"""Bits per byte of one model on one text."""

import logging
import math
import sys
from typing import Protocol

import torch
from tqdm import tqdm

from tokext.artifacts import BpbResult
from tokext.config.eval_init import ScoringOptions
from tokext.errors import TokextError
from tokext.inference.windows import EncodedText, pad

logger = logging.getLogger(__name__)

_CPU_BATCH_TOKENS = 2048
GPU_BATCH_TOKENS = 16384


class Loss(Protocol):
    """A model's loss on batches, as `SlicedLoss` gives it."""

    on_gpu: bool

    def nats(self, inputs: torch.Tensor, scored: torch.Tensor, targets: torch.Tensor) -> list[float]:
        """Each row's summed negative log-likelihood of `targets`, at the positions where `scored` is true."""


def document_bits(loss: Loss, text: EncodedText, options: ScoringOptions, label: str) -> list[float]:
    """The model's negative log-likelihood of each document, in bits. Batches halve when memory runs out."""
    queue, size = text.windows(options.max_length, options.stride), options.batch_size
    budget = GPU_BATCH_TOKENS if loss.on_gpu else _CPU_BATCH_TOKENS
    if size:
        budget = size * queue[0].length
    bits, done = [0.0] * text.num_docs, 0
    with tqdm(total=text.num_tokens, desc=f"Scoring {label}", unit=" tokens", disable=None, leave=False) as progress:
        while done < len(queue):
            length = queue[done].length
            batch = queue[done : done + min(max(budget // length, 1), size or len(queue))]
            try:
                nats = loss.nats(*pad(batch))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise TokextError(
                        "oom_during_scoring",
                        f"one window of {length} tokens doesn't fit in memory beside {label}",
                        "Lower `max_length`, use `dtype=bfloat16`, or make more GPUs visible.",
                    ) from None
                budget = len(batch) // 2 * length
                logger.warning("Out of memory; going on with batches of at most %d tokens.", budget)
                continue
            if not math.isfinite(sum(nats)):
                remedy = "Try `dtype=float32`; if that fails too, its weights hold NaN or infinity."
                raise TokextError("non_finite_loss", f"{label} gives a loss of {sum(nats)}", remedy)
            for window, own in zip(batch, nats, strict=True):
                bits[window.document] += own / math.log(2)
            done += len(batch)
            progress.update(sum(window.scored for window in batch))
    return bits


def bpb_result(text: EncodedText, bits: list[float]) -> BpbResult:
    """The loss per token and per byte of a text whose documents take these bits."""
    mean = sum(bits) * math.log(2) / text.num_tokens
    return BpbResult(
        loss=mean,
        perplexity=math.exp(mean) if mean < math.log(sys.float_info.max) else sys.float_info.max,  # JSON has no inf
        bpb=sum(bits) / text.num_bytes,
        num_tokens=text.num_tokens,
        num_bytes=text.num_bytes,
        num_docs=text.num_docs,
    )
