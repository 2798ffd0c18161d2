"""Vectors for short texts, from a model other than the base."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch.nn.functional import embedding_bag
from tqdm import tqdm

from tokext.artifacts import ModelRef
from tokext.checkpoint.model import open_model
from tokext.checkpoint.pretrained import load_pretrained
from tokext.errors import TokextError, first_line
from tokext.inference.loading import remedy_for
from tokext.inference.placement import choose_placement
from tokext.storage.hub import fetch_model
from tokext.storage.urls import redact
from tokext.tokenizer.chunking import raw_encoder
from tokext.tokenizer.load import load_tokenizer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AuxiliaryModel:
    """An encoder or decoder that embeds texts, for `bert_weighted` and `gemma_weighted`."""

    key: str
    """The config key that names it."""
    source: ModelRef
    device: str
    batch_size: int

    def pooled_states(self, texts: list[str]) -> torch.Tensor:
        """The mean of an encoder's last hidden states over each text, its special tokens included."""
        from transformers import AutoModel  # seconds, which the other engines needn't wait for

        placement, folder = choose_placement(self.device, "float32"), fetch_model(self.source)
        with self._errors(), torch.no_grad():
            tokenizer = load_tokenizer(self.source.at(folder)).hf
            model, report = load_pretrained(
                AutoModel, self.source.at(folder), dtype=torch.float32, output_loading_info=True
            )
            # transformers fills them with random values. The pooler is not used, and masked models have none.
            if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
                raise ValueError(f"it lacks {missing[0]}")
            model.to(placement.device).eval()
            lengths = torch.tensor([len(ids) for ids in tokenizer(texts, truncation=True).input_ids])
            order, parts = lengths.argsort(stable=True), []  # so that a batch needs little padding
            for batch in self._batches(order, placement.device):
                options = {"padding": True, "padding_side": "right", "truncation": True, "return_tensors": "pt"}
                inputs = tokenizer([texts[index] for index in batch], **options).to(placement.device)
                mask = inputs.attention_mask[..., None]
                parts.append(((model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1).clamp(min=1)).cpu())
        del model
        placement.release()
        return torch.cat(parts)[order.argsort()]

    def pooled_rows(self, texts: list[str]) -> torch.Tensor:
        """The mean of a decoder's input rows over each text. Only those rows are read: the model is never loaded."""
        device, folder = choose_placement(self.device).device, fetch_model(self.source)
        with self._errors():
            encode = raw_encoder(load_tokenizer(self.source.at(folder)))
            model = open_model(folder, self.source.trust_remote_code)
            matrix, parts = model.weights.view(model.layout.input), []
            for batch in self._batches(torch.arange(len(texts)), device):
                encoded = encode([texts[index] for index in batch])
                rows = matrix[torch.tensor([id_ for ids in encoded for id_ in ids], dtype=torch.long)]
                starts = torch.tensor([0, *accumulate(map(len, encoded[:-1]))], device=device)
                positions = torch.arange(len(rows), device=device)
                parts.append(embedding_bag(positions, rows.to(device).float(), starts, mode="mean").cpu())
        return torch.cat(parts)

    def _batches(self, indices: torch.Tensor, device: str) -> Iterator[list[int]]:
        logger.info("Embedding %d texts with %s on %s.", len(indices), redact(self.source.model_id), device)
        for batch in tqdm(indices.split(self.batch_size), "Embedding", unit=" batches", disable=None, leave=False):
            yield batch.tolist()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        name = redact(self.source.model_id)
        try:
            yield
        except (torch.OutOfMemoryError, MemoryError):
            raise TokextError(
                "oom_during_init",
                f"{name} doesn't fit in memory",
                "Lower `subword.batch_size`, or use `subword.device=cpu`.",
            ) from None
        except Exception as error:  # safetensors and remote code raise types of their own
            cause = error.cause if isinstance(error, TokextError) else first_line(error)
            remedy = "Give a whole, unquantized model: an encoder as `bert_model`, a decoder as `gemma_model`."
            raise TokextError(
                "unusable_auxiliary_model",
                f"{name} can't serve as `subword.{self.key}` ({cause})",
                remedy_for(error, remedy),
            ) from None
