"""The probe: a short spell of continued pretraining, in memory only, on the same text for every model."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from tokext.artifacts import Documents
from tokext.config.eval_init import ALL, ScoringOptions
from tokext.corpus.holdout import unscored_documents
from tokext.corpus.passages import sample_passages
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.inference.loading import CheckedModel
from tokext.stages.eval_init.windows import Window, encode_text, pad

_BETAS = (0.9, 0.95)
_MAX_GRADIENT_NORM = 1.0
# A pass holds whole logits and their gradient, so a larger step is summed over several.
TOKENS_PER_PASS = 2048


def sample_probe_text(corpus: Corpus, options: ScoringOptions, scored: Sequence[Documents]) -> Documents:
    """The passages that the probe trains on, in order, drawn from the documents that are not in `scored`."""
    needed = options.probe_steps * options.probe_batch_size
    documents = unscored_documents(corpus, scored)
    passages = sample_passages(documents, needed, options.probe_passage_bytes, options.probe_seed)
    if len(passages) < needed:
        raise TokextError(
            "probe_corpus_too_small",
            f"the probe needs {needed:,} passages, but {corpus.label} has {len(passages):,} besides the scored text",
            "Give a larger `probe_corpus`, or lower `probe_steps` or `probe_batch_size`.",
        )
    return Documents(passages, corpus.config.as_configured())


def train_probe(
    model: Any, checked: CheckedModel, passages: Sequence[str], options: ScoringOptions, label: str
) -> Iterator[int]:
    """Train `model` in place with Adam, yielding the number of steps taken whenever it should be scored.

    The model stays in evaluation mode: dropout would give each tokenizer different noise.
    """
    optimizer = torch.optim.AdamW(_parameter_groups(model, options), betas=_BETAS, weight_decay=0, fused=True)
    size = options.probe_batch_size
    for step in tqdm(range(1, options.probe_steps + 1), f"Probing {label}", unit=" steps", disable=None, leave=False):
        text = encode_text(checked.tokenizer, passages[(step - 1) * size : step * size], checked.start_id, ALL)
        try:
            for batch in _micro_batches(text.windows(options.max_length, options.max_length)):
                (_nats(model, batch) / text.num_tokens).backward()
            if not torch.nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM).isfinite():
                raise TokextError(
                    "non_finite_loss",
                    f"{label} has a gradient that is infinite or NaN at step {step} of the probe",
                    "Lower `probe_backbone_lr` and `probe_embedding_lr`, or check its weights.",
                )
            optimizer.step()
        except torch.OutOfMemoryError:
            raise TokextError(
                "oom_during_probe",
                f"{label} doesn't fit in memory with its gradients and optimizer state: 16 bytes a parameter in all",
                "Use `device=cuda` with more GPUs visible, lower `probe_passage_bytes`, or set `probe_steps=0`.",
            ) from None
        optimizer.zero_grad()
        if step % options.probe_eval_every == 0 or step == options.probe_steps:
            yield step


def _parameter_groups(model: Any, options: ScoringOptions) -> list[dict[str, Any]]:
    inputs = model.get_input_embeddings()
    # Some architectures have further tables indexed by token.
    tables = [
        module
        for module in model.modules()
        if isinstance(module, torch.nn.Embedding) and len(module.weight) == len(inputs.weight)
    ]
    modules = filter(None, (inputs, model.get_output_embeddings(), *tables))
    by_token = {id(parameter) for module in modules for parameter in module.parameters()}
    return [
        {"params": [each for each in model.parameters() if (id(each) in by_token) == wanted], "lr": rate}
        for wanted, rate in ((True, options.probe_embedding_lr), (False, options.probe_backbone_lr))
    ]


def _micro_batches(windows: list[Window]) -> Iterator[list[Window]]:
    while windows:
        count = max(TOKENS_PER_PASS // windows[0].length, 1)
        yield windows[:count]
        windows = windows[count:]


def _nats(model: Any, batch: list[Window]) -> torch.Tensor:
    inputs, scored, targets = pad(batch)
    inputs = inputs.to(model.device)
    logits = model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False)[0]
    targets = targets.masked_fill(~scored, -1).to(logits.device)
    return cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=-1, reduction="sum")
