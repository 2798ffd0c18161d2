"""The tensors of the resized model: which are rebuilt by the row plan, and which are copied."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from tokext.checkpoint.layout import Side
from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.checkpoint.writer import OutputTensor, WeightWriter
from tokext.errors import TokextError
from tokext.stages.init_embeddings.table import Table, block_rows
from tokext.stages.init_embeddings.task import Engine, Task, shown

logger = logging.getLogger(__name__)

# A tied matrix is judged as a head: a poor output row takes probability from every prediction, in every language,
# while a poor input row matters only where its token occurs.
_TIED_SIDE: Side = "output"
_PADDING_BIAS = -1e4  # finite, and within float16


def output_tensors(
    model: StoredModel, rows: int, dtype: torch.dtype | None, untied_names: tuple[str, str] | None
) -> tuple[list[OutputTensor], dict[str, Side]]:
    """The model's tensors with `rows` ids, and the side that each rebuilt one is filled as.

    `untied_names` are the input's and the head's, if a tied model is to be untied.
    """
    main = main_dtype(model)
    tensors = {}
    sides: dict[str, Side] = {}
    for name, stored in model.weights.tensors.items():
        if (tensor := model.layout.tensors.get(name)) is None:
            # A tensor that the base keeps in another dtype, such as a router's float32 bias, needs that dtype.
            cast = dtype if dtype and stored.dtype == main else stored.dtype
            tensors[name] = OutputTensor(name, cast, stored.shape, stored)
        else:
            shape = (*stored.shape[: tensor.axis], rows, *stored.shape[tensor.axis + 1 :])
            tensors[name] = OutputTensor(name, dtype or stored.dtype, shape, stored, rebuilt=True)
            sides[name] = _TIED_SIDE if tensor.shared and not untied_names else tensor.side
    if untied_names:
        shared = tensors[model.layout.input]
        tensors |= {name: replace(shared, name=name) for name in untied_names}
        sides |= {untied_names[0]: "input", untied_names[1]: "output"}
    return list(tensors.values()), sides


@dataclass(frozen=True)
class Resizer:
    task: Task
    plan: RowPlan
    engine: Engine
    num_samples: int

    def write(self, writer: WeightWriter, tensor: OutputTensor, side: Side) -> None:
        table = self.task.table(tensor.source.name, side)
        new_rows = self.engine.new_rows(table)
        self._log_samples(tensor.name, new_rows)
        is_logit_bias = side == "output" and table.width == 1 and tensor.name.endswith("bias")
        axis = self.task.model.layout.tensors[tensor.source.name].axis
        kept = self.plan.unmoved if axis == 0 and tensor.stored_as_is else 0
        blocks = _arrange(table, self.plan, kept, new_rows, is_logit_bias, tensor.dtype)
        if axis:
            others = tensor.shape[:axis] + tensor.shape[axis + 1 :]
            blocks = iter([torch.cat(list(blocks)).reshape(-1, *others).movedim(0, axis)])
        writer.write(tensor, blocks, kept * table.width * tensor.dtype.itemsize)

    def _log_samples(self, name: str, new_rows: torch.Tensor) -> None:
        if new_rows.shape[1] == 1:
            return
        task = self.task
        for index in range(min(self.num_samples, len(new_rows))):
            pieces = " + ".join(shown(task.base.token_bytes(id_)) for id_ in task.pieces[index]) or "no trained piece"
            row = f"{name}[{self.plan.new_ids[index]}]"
            logger.info("%s: %s (%s), norm %.3f", row, shown(task.texts[index]), pieces, new_rows[index].norm())


def main_dtype(model: StoredModel) -> torch.dtype:
    """The floating-point dtype that most of the model's tensors' values have."""
    counts: Counter[torch.dtype] = Counter()
    for stored in model.weights.tensors.values():
        if stored.dtype.is_floating_point:
            counts[stored.dtype] += stored.nbytes // stored.dtype.itemsize
    return counts.most_common(1)[0][0]


def _arrange(
    table: Table, plan: RowPlan, start: int, new_rows: torch.Tensor, is_logit_bias: bool, dtype: torch.dtype
) -> Iterator[torch.Tensor]:
    """The resized table from row `start`, in blocks: survivors and new rows as the plan puts them, then padding."""
    filled = 0
    # Values that are to change dtype are left for the writer to cast, since it checks their range.
    working = dtype if dtype == table.rows.dtype else torch.promote_types(table.rows.dtype, torch.float32)
    for sources in torch.tensor(plan.sources[start:]).split(block_rows(table.width)):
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
