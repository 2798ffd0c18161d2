"""New rows as weighted means of the rows of their tokens' pieces."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from tokext.config.init_embeddings import SubwordOptions
from tokext.stages.init_embeddings.table import Table, block_rows
from tokext.stages.init_embeddings.task import Task

Weights = list[list[float]]
"""For each new token, a weight for each of its pieces. They need not sum to one."""


def _uniform(task: Task, options: SubwordOptions) -> Weights:
    return [[1.0] * len(pieces) for pieces in task.pieces]


def _char_weighted(task: Task, options: SubwordOptions) -> Weights:
    """A fragment of a character counts as the replacement character that it decodes to."""
    ids = {id_ for pieces in task.pieces for id_ in pieces}
    lengths = {id_: float(len(task.base.token_bytes(id_).decode(errors="replace"))) for id_ in ids}
    return [[lengths[id_] for id_ in pieces] for pieces in task.pieces]


def _max_char(task: Task, options: SubwordOptions) -> Weights:
    return [
        [float(index == lengths.index(max(lengths))) for index in range(len(lengths))]
        for lengths in _char_weighted(task, options)
    ]


WEIGHTINGS: dict[str, Callable[[Task, SubwordOptions], Weights]] = {
    "uniform": _uniform,
    "char_weighted": _char_weighted,
    "max_char": _max_char,
}


@dataclass(frozen=True)
class Subword:
    options: SubwordOptions
    task: Task

    def new_rows(self, table: Table) -> torch.Tensor:
        options = self.options
        averaging, correct, prefer_target = {
            "input": (options.input_averaging, options.input_norm_correction, options.input_target_norm),
            "output": (options.output_averaging, options.output_norm_correction, options.output_target_norm),
        }[table.side]
        rows = weighted_means(table, self.task.pieces, WEIGHTINGS[averaging](self.task, options))
        return table.correct_norms(rows, prefer_target) if correct else rows


def weighted_means(table: Table, ids: list[list[int]], weights: Weights) -> torch.Tensor:
    """For each list of `ids`, the weighted mean of those rows; the mean row for an empty list."""
    owners = torch.tensor([row for row, group in enumerate(ids) for _ in group], dtype=torch.long)
    sources = torch.tensor([id_ for group in ids for id_ in group], dtype=torch.long)
    shares = torch.tensor([weight / total for group in weights for total in [sum(group)] for weight in group])
    rows = torch.zeros(len(ids), table.width)
    step = block_rows(table.width)
    for owner, share, block in zip(owners.split(step), shares.split(step), table.blocks(sources), strict=True):
        rows.index_add_(0, owner, block.mul_(share[:, None]))
    if empty := [row for row, group in enumerate(ids) if not group]:
        rows[empty] = table.mean
    return rows
