"""New rows as weighted means of the rows of their tokens' pieces."""

from collections.abc import Callable

import torch
from torch.nn.functional import normalize

from tokext.artifacts import ModelRef
from tokext.config.engines import SubwordOptions, revision_key
from tokext.stages.init_embeddings.auxiliary import AuxiliaryModel
from tokext.stages.init_embeddings.table import Table
from tokext.stages.init_embeddings.task import Task

Weights = list[list[float]]
"""For each new token, a weight for each of its pieces. They need not sum to one."""


def _uniform(task: Task, options: SubwordOptions) -> Weights:
    return [[1.0] * len(pieces) for pieces in task.pieces]


def _char_weighted(task: Task, options: SubwordOptions) -> Weights:
    texts = _piece_texts(task)
    return [[float(len(texts[id_])) for id_ in pieces] for pieces in task.pieces]


def _max_char(task: Task, options: SubwordOptions) -> Weights:
    return [
        [float(index == lengths.index(max(lengths))) for index in range(len(lengths))]
        for lengths in _char_weighted(task, options)
    ]


def _bert_weighted(task: Task, options: SubwordOptions) -> Weights:
    return _by_similarity(task, _auxiliary(task, options, "bert_model").pooled_states, options.temperature)


def _gemma_weighted(task: Task, options: SubwordOptions) -> Weights:
    return _by_similarity(task, _auxiliary(task, options, "gemma_model").pooled_rows, options.temperature)


WEIGHTINGS: dict[str, Callable[[Task, SubwordOptions], Weights]] = {
    "uniform": _uniform,
    "char_weighted": _char_weighted,
    "max_char": _max_char,
    "bert_weighted": _bert_weighted,
    "gemma_weighted": _gemma_weighted,
}


class Subword:
    def __init__(self, options: SubwordOptions, task: Task) -> None:
        self._task = task
        self._keys = {
            "input": (options.input_averaging, options.input_norm_correction, options.input_target_norm),
            "output": (options.output_averaging, options.output_norm_correction, options.output_target_norm),
        }
        in_use = sorted({self._keys[side][0] for side in task.sides})
        self._weights = {averaging: WEIGHTINGS[averaging](task, options) for averaging in in_use}

    def new_rows(self, table: Table) -> torch.Tensor:
        averaging, correct, prefer_target = self._keys[table.side]
        rows = weighted_means(table, self._task.pieces, self._weights[averaging])
        return table.correct_norms(rows, prefer_target) if correct else rows


def weighted_means(table: Table, ids: list[list[int]], weights: Weights) -> torch.Tensor:
    """For each list of `ids`, the weighted mean of those rows; the mean row for an empty list."""
    owners = torch.tensor([row for row, group in enumerate(ids) for _ in group], dtype=torch.long)
    sources = torch.tensor([id_ for group in ids for id_ in group], dtype=torch.long)
    shares = torch.tensor([weight / total for group in weights for total in [sum(group)] for weight in group])
    return table.mix(len(ids), owners, sources, shares)


def _piece_texts(task: Task) -> dict[int, str]:
    """A fragment of a character counts as the replacement character that it decodes to."""
    ids = {id_ for pieces in task.pieces for id_ in pieces}
    return {id_: task.base.token_bytes(id_).decode(errors="replace") for id_ in ids}


def _auxiliary(task: Task, options: SubwordOptions, key: str) -> AuxiliaryModel:
    model_id, revision = options.models(task.language)[key], getattr(options, revision_key(key))
    return AuxiliaryModel(key, ModelRef(model_id, revision, task.trust_remote_code), options.device, options.batch_size)


def _by_similarity(task: Task, embed: Callable[[list[str]], torch.Tensor], temperature: float) -> Weights:
    """softmax(cos(piece, token) / temperature). Each distinct text is embedded once."""
    tokens, piece_texts = [text.decode(errors="replace") for text in task.texts], _piece_texts(task)
    rows = {text: row for row, text in enumerate(sorted({*tokens, *piece_texts.values()}))}
    vectors = normalize(embed(list(rows)))
    return [
        (vectors[[rows[piece_texts[id_]] for id_ in pieces]] @ vectors[rows[token]] / temperature).softmax(0).tolist()
        for token, pieces in zip(tokens, task.pieces, strict=True)
    ]
