"""Scoring windows in batches, and turning the total into bits per byte."""

import logging
import math
import sys
from collections.abc import Iterable, Sequence

import torch
from tqdm import tqdm

from tokext.artifacts import BpbResult
from tokext.errors import TokextError
from tokext.inference.logits import SlicedLoss
from tokext.stages.eval_init.windows import EncodedText, Window

logger = logging.getLogger(__name__)

_CPU_BATCH_TOKENS = 2048
_GPU_BATCH_TOKENS = 16384


def total_nats(loss: SlicedLoss, windows: Iterable[Window], batch_size: int | None, on_gpu: bool, label: str) -> float:
    # Longest first: a batch needs little padding, and memory that will run out does so at once.
    queue = sorted(windows, key=lambda window: -window.length)
    budget = batch_size * queue[0].length if batch_size else _GPU_BATCH_TOKENS if on_gpu else _CPU_BATCH_TOKENS
    nats, done = 0.0, 0
    tokens = sum(window.scored for window in queue)
    with tqdm(total=tokens, desc=f"Scoring {label}", unit=" tokens", disable=None, leave=False) as progress:
        while done < len(queue):
            length = queue[done].length
            batch = queue[done : done + min(max(budget // length, 1), batch_size or len(queue))]
            try:
                nats += loss.nats(*pad(batch))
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
            if not math.isfinite(nats):
                raise TokextError(
                    "non_finite_loss",
                    f"{label} gives a loss of {nats}",
                    "Try `dtype=float32`; if that fails too, its weights hold NaN or infinity.",
                )
            done += len(batch)
            progress.update(sum(window.scored for window in batch))
    return nats


def pad(batch: Sequence[Window]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Inputs, which positions are scored, and targets. A state-space layer would read padding on the left."""
    ids = torch.zeros(len(batch), batch[0].length + 1, dtype=torch.long)
    scored = torch.zeros(len(batch), batch[0].length, dtype=torch.bool)
    for row, window in enumerate(batch):
        ids[row, : window.length + 1] = torch.from_numpy(window.ids)
        scored[row, window.length - window.scored : window.length] = True
    return ids[:, :-1].contiguous(), scored, ids[:, 1:]


def summarize(nats: float, text: EncodedText) -> BpbResult:
    loss = nats / text.num_tokens
    return BpbResult(
        loss=loss,
        # JSON has no infinity.
        perplexity=math.exp(loss) if loss < math.log(sys.float_info.max) else sys.float_info.max,
        bpb=nats / (text.num_bytes * math.log(2)),
        num_tokens=text.num_tokens,
        num_bytes=text.num_bytes,
        num_docs=text.num_docs,
    )
