"""The `subword` engine: a new row is a weighted mean of the rows of its token's pieces.

The weights are equal, follow the pieces' lengths, or follow their similarity to the token under an auxiliary model.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch.nn.functional import embedding_bag, normalize
from tqdm import tqdm

from tokext.artifacts import ModelRef
from tokext.checkpoint.model import open_model
from tokext.checkpoint.pretrained import load_pretrained
from tokext.config.engines import Averaging, SubwordOptions, revision_key
from tokext.errors import TokextError, first_line
from tokext.inference.placement import choose_placement
from tokext.stages.init_embeddings.context import InitContext, TokenMatrix
from tokext.storage.hub import fetch_model, remedy_for
from tokext.storage.urls import redact
from tokext.tokenizer.chunking import raw_encoder
from tokext.tokenizer.load import load_tokenizer

logger = logging.getLogger(__name__)

PieceWeights = list[list[float]]
"""For each new token, a weight for each of its pieces. They need not sum to one."""


def piece_weights(averaging: Averaging, context: InitContext, options: SubwordOptions) -> PieceWeights:
    """The weights that `averaging` gives to the pieces of each new token."""
    if averaging == "uniform":
        return [[1.0] * len(pieces) for pieces in context.pieces]
    # A fragment of a character counts as the replacement character that it decodes to.
    texts = {id_: context.base.token_bytes(id_).decode(errors="replace") for id_ in set().union(*context.pieces)}
    lengths = [[float(len(texts[id_])) for id_ in pieces] for pieces in context.pieces]
    if averaging == "char_weighted":
        return lengths
    if averaging == "max_char":
        return [[float(index == group.index(max(group))) for index in range(len(group))] for group in lengths]
    key = averaging.replace("weighted", "model")
    model_id = options.models(context.language)[key]
    source = ModelRef(model_id, getattr(options, revision_key(key)), context.trust_remote_code)
    model = AuxiliaryModel(key, source, options.device, options.batch_size)
    embed = model.pooled_states if averaging == "bert_weighted" else model.pooled_rows
    return _by_similarity(context, texts, embed, options.temperature)


class Subword:
    """The engine that gives a new token the weighted mean of its pieces' rows."""

    def __init__(self, options: SubwordOptions, context: InitContext) -> None:
        self._context = context
        self._keys = {
            "input": (options.input_averaging, options.input_norm_correction, options.input_target_norm),
            "output": (options.output_averaging, options.output_norm_correction, options.output_target_norm),
        }
        in_use = sorted({self._keys[side][0] for side in context.sides.values()})
        self._weights = {averaging: piece_weights(averaging, context, options) for averaging in in_use}

    def new_rows(self, matrix: TokenMatrix) -> torch.Tensor:
        averaging, correct, prefer_target = self._keys[matrix.side]
        rows = weighted_means(matrix, self._context.pieces, self._weights[averaging])
        if correct:
            matrix.correct_norms(rows, prefer_target)
        return rows


def weighted_means(matrix: TokenMatrix, ids: list[list[int]], weights: PieceWeights) -> torch.Tensor:
    """For each list of `ids`, the weighted mean of those rows; the mean row for an empty list."""
    owners = torch.tensor([row for row, group in enumerate(ids) for _ in group], dtype=torch.long)
    sources = torch.tensor([id_ for group in ids for id_ in group], dtype=torch.long)
    shares = []
    for group in weights:
        total = sum(group)
        shares += [weight / total for weight in group]
    return matrix.mix(len(ids), owners, sources, torch.tensor(shares))


def _by_similarity(
    context: InitContext, piece_texts: dict[int, str], embed: Callable[[list[str]], torch.Tensor], temperature: float
) -> PieceWeights:
    """softmax(cos(piece, token) / temperature). Each distinct text is embedded once."""
    tokens = [text.decode(errors="replace") for text in context.new_tokens]
    rows = {text: row for row, text in enumerate(sorted({*tokens, *piece_texts.values()}))}
    vectors = normalize(embed(list(rows)))
    weights = []
    for token, pieces in zip(tokens, context.pieces, strict=True):
        piece_vectors = vectors[[rows[piece_texts[id_]] for id_ in pieces]]
        cosines = piece_vectors @ vectors[rows[token]]
        weights.append((cosines / temperature).softmax(0).tolist())
    return weights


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

        placement = choose_placement(self.device, "float32")
        folder = fetch_model(self.source)
        with self._errors(), torch.no_grad():
            tokenizer = load_tokenizer(self.source.at(folder)).hf
            model, report = load_pretrained(
                AutoModel, self.source.at(folder), dtype=torch.float32, output_loading_info=True
            )
            # transformers fills them with random values. The pooler is not used, and masked models have none.
            missing = sorted(name for name in report["missing_keys"] if not name.startswith("pooler."))
            if missing:
                raise ValueError(f"it lacks {missing[0]}")
            model.to(placement.device).eval()
            lengths = torch.tensor([len(ids) for ids in tokenizer(texts, truncation=True).input_ids])
            order = lengths.argsort(stable=True)  # so that a batch needs little padding
            parts = []
            for batch in self._batches(order, placement.device):
                options = {"padding": True, "padding_side": "right", "truncation": True, "return_tensors": "pt"}
                inputs = tokenizer([texts[index] for index in batch], **options).to(placement.device)
                mask = inputs.attention_mask[..., None]
                sums = (model(**inputs).last_hidden_state * mask).sum(1)
                parts.append((sums / mask.sum(1).clamp(min=1)).cpu())
        del model
        placement.release()
        return torch.cat(parts)[order.argsort()]

    def pooled_rows(self, texts: list[str]) -> torch.Tensor:
        """The mean of a decoder's input rows over each text. Only those rows are read: the model is never loaded."""
        device = choose_placement(self.device).device
        folder = fetch_model(self.source)
        with self._errors():
            encode = raw_encoder(load_tokenizer(self.source.at(folder)))
            model = open_model(folder, self.source.trust_remote_code)
            matrix = model.weights.view(model.layout.input)
            parts = []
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
