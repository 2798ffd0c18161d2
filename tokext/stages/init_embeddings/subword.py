"""New rows as weighted means of the rows of their tokens' pieces."""

from collections.abc import Callable

import torch
from torch.nn.functional import normalize

from tokext.artifacts import ModelRef
from tokext.config.engines import Averaging, SubwordOptions, revision_key
from tokext.stages.init_embeddings.auxiliary import AuxiliaryModel
from tokext.stages.init_embeddings.context import InitContext
from tokext.stages.init_embeddings.matrix import TokenMatrix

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
    source = ModelRef(
        options.models(context.language)[key], getattr(options, revision_key(key)), context.trust_remote_code
    )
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
        return matrix.correct_norms(rows, prefer_target) if correct else rows


def weighted_means(matrix: TokenMatrix, ids: list[list[int]], weights: PieceWeights) -> torch.Tensor:
    """For each list of `ids`, the weighted mean of those rows; the mean row for an empty list."""
    owners = torch.tensor([row for row, group in enumerate(ids) for _ in group], dtype=torch.long)
    sources = torch.tensor([id_ for group in ids for id_ in group], dtype=torch.long)
    shares = torch.tensor([weight / total for group in weights for total in [sum(group)] for weight in group])
    return matrix.mix(len(ids), owners, sources, shares)


def _by_similarity(
    context: InitContext, piece_texts: dict[int, str], embed: Callable[[list[str]], torch.Tensor], temperature: float
) -> PieceWeights:
    """softmax(cos(piece, token) / temperature). Each distinct text is embedded once."""
    tokens = [text.decode(errors="replace") for text in context.new_tokens]
    rows = {text: row for row, text in enumerate(sorted({*tokens, *piece_texts.values()}))}
    vectors = normalize(embed(list(rows)))
    return [
        (vectors[[rows[piece_texts[id_]] for id_ in pieces]] @ vectors[rows[token]] / temperature).softmax(0).tolist()
        for token, pieces in zip(tokens, context.pieces, strict=True)
    ]
