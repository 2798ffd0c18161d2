"""The tensors of the resized model: which are rebuilt by the row plan, and which are copied."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

from tokext.checkpoint.layout import Side, VocabularyTensor
from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.checkpoint.writer import OutputTensor
from tokext.errors import TokextError
from tokext.stages.init_embeddings.table import Table, block_rows
from tokext.stages.init_embeddings.task import Engine, Task

logger = logging.getLogger(__name__)

# A tied matrix is judged as a head: a poor output row takes probability from every prediction, in every language,
# while a poor input row matters only where its token occurs.
_TIED_SIDE: Side = "output"
_PADDING_BIAS = -1e4  # finite, and within float16


@dataclass(frozen=True)
class Resizer:
    task: Task
    plan: RowPlan
    engine: Engine
    num_samples: int

    def output_tensors(self, dtype: torch.dtype | None, untied_names: tuple[str, str] | None) -> list[OutputTensor]:
        """`untied_names` are the input's and the head's, if a tied model is to be untied."""
        model = self.task.model
        main = main_dtype(model)
        tensors = {}
        for name, stored in model.weights.tensors.items():
            if (tensor := model.layout.tensors.get(name)) is None:
                # A tensor that the base keeps in another dtype, such as a router's float32 bias, needs that dtype.
                cast = dtype if dtype and stored.dtype == main else stored.dtype
                tensors[name] = OutputTensor(name, cast, stored.shape, stored)
            else:
                side = _TIED_SIDE if tensor.shared and not untied_names else tensor.side
                tensors[name] = self._resized(name, tensor, side, dtype)
        if untied_names:
            shared = model.layout.tensors[model.layout.input]
            tensors[untied_names[0]] = self._resized(untied_names[0], shared, "input", dtype)
            tensors[untied_names[1]] = self._resized(untied_names[1], shared, "output", dtype)
        return list(tensors.values())

    def _resized(self, name: str, tensor: VocabularyTensor, side: Side, dtype: torch.dtype | None) -> OutputTensor:
        stored = self.task.model.weights.tensors[tensor.name]
        shape = (*stored.shape[: tensor.axis], self.plan.padded_vocab_size, *stored.shape[tensor.axis + 1 :])
        dtype = dtype or stored.dtype
        return OutputTensor(name, dtype, shape, stored, partial(self._blocks, name, tensor, side, shape, dtype))

    def _blocks(
        self, name: str, tensor: VocabularyTensor, side: Side, shape: tuple[int, ...], dtype: torch.dtype
    ) -> Iterator[torch.Tensor]:
        table = self.task.table(tensor.name, side)
        new_rows = self.engine.new_rows(table)
        self._log_samples(name, new_rows)
        is_logit_bias = side == "output" and table.width == 1 and name.endswith("bias")
        blocks = _arrange(table, self.plan, new_rows, is_logit_bias, dtype)
        if tensor.axis == 0:
            return blocks
        others = shape[: tensor.axis] + shape[tensor.axis + 1 :]
        return iter([torch.cat(list(blocks)).reshape(-1, *others).movedim(0, tensor.axis)])

    def _log_samples(self, name: str, new_rows: torch.Tensor) -> None:
        if new_rows.shape[1] == 1:
            return
        task = self.task
        for index in range(min(self.num_samples, len(new_rows))):
            pieces = " + ".join(_shown(task.base.token_bytes(id_)) for id_ in task.pieces[index]) or "no trained piece"
            row = f"{name}[{self.plan.new_ids[index]}]"
            logger.info("%s: %s (%s), norm %.3f", row, _shown(task.texts[index]), pieces, new_rows[index].norm())


def main_dtype(model: StoredModel) -> torch.dtype:
    """The floating-point dtype that most of the model's tensors' values have."""
    counts: Counter[torch.dtype] = Counter()
    for stored in model.weights.tensors.values():
        if stored.dtype.is_floating_point:
            counts[stored.dtype] += stored.nbytes // stored.dtype.itemsize
    return counts.most_common(1)[0][0]


def _arrange(
    table: Table, plan: RowPlan, new_rows: torch.Tensor, is_logit_bias: bool, dtype: torch.dtype
) -> Iterator[torch.Tensor]:
    """The resized table, a block at a time: survivors and new rows where the plan puts them, then padding."""
    filled = 0
    # Values that are to change dtype are left for the writer to cast, since it checks their range.
    working = dtype if dtype == table.rows.dtype else torch.promote_types(table.rows.dtype, torch.float32)
    for sources in torch.tensor(plan.sources).split(block_rows(table.width)):
        block = table.rows.index_select(0, sources.clamp(min=0)).to(working)
        is_new = sources == NEW
        if count := int(is_new.sum()):
            rows = new_rows[filled : filled + count].to(working)
            if not rows.isfinite().all():
                raise TokextError("non_finite_rows", "a new row is infinite or NaN", "Check the base's weights.")
            block[is_new] = rows
            filled += count
        yield block
    if padding := plan.padded_vocab_size - plan.vocab_size:
        # The mean row's logit is the mean logit, so by Jensen's inequality it takes at most 1/len(trained) of the
        # probability in any context. A zero row has no such bound: GPT-2's real logits are far below zero.
        row = torch.full((1,), _PADDING_BIAS) if is_logit_bias else table.mean
        yield row.expand(padding, -1)


def _shown(text: bytes) -> str:
    return "'" + text.decode(errors="backslashreplace").replace("\n", "\\n") + "'"
