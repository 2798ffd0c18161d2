"""The tensors of the resized model: which are rebuilt by the row plan, and which are copied."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch

from tokext.checkpoint.layout import Side
from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.checkpoint.writer import OutputTensor, WeightWriter
from tokext.errors import TokextError
from tokext.stages.init_embeddings.context import Engine, InitContext, printable
from tokext.stages.init_embeddings.matrix import TokenMatrix, block_rows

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
            # So do a quantized body's scales, which can't be told from its plain tensors.
            cast = dtype if dtype and stored.dtype == main and not model.quantization else stored.dtype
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


def write_resized(
    writer: WeightWriter, tensor: OutputTensor, engine: Engine, context: InitContext, num_samples: int
) -> None:
    """Write one vocabulary tensor, with the engine's new rows, and log the first `num_samples` of those."""
    plan, matrix = context.plan, context.matrix(tensor.source.name, context.sides[tensor.name])
    new_rows = engine.new_rows(matrix)
    for index, row in enumerate(new_rows[:num_samples] if matrix.width > 1 else ()):
        pieces = (
            " + ".join(printable(context.base.token_bytes(id_)) for id_ in context.pieces[index]) or "no trained piece"
        )
        token = printable(context.new_tokens[index])
        logger.info("%s[%d]: %s (%s), norm %.3f", tensor.name, plan.new_ids[index], token, pieces, row.norm())
    is_logit_bias = matrix.side == "output" and matrix.width == 1 and tensor.name.endswith("bias")
    axis = context.model.layout.tensors[tensor.source.name].axis
    kept = plan.unmoved if axis == 0 and tensor.stored_as_is else 0
    blocks = _arrange(matrix, plan, kept, new_rows, is_logit_bias, tensor.dtype)
    if axis:
        others = tensor.shape[:axis] + tensor.shape[axis + 1 :]
        blocks = iter([torch.cat(list(blocks)).reshape(-1, *others).movedim(0, axis)])
    writer.write(tensor, blocks, kept * matrix.width * tensor.dtype.itemsize)


def main_dtype(model: StoredModel) -> torch.dtype:
    """The floating-point dtype that most of the model's tensors' values have; for a quantized one, its embedding's."""
    if model.quantization:
        return model.weights.tensors[model.layout.input].dtype
    counts: Counter[torch.dtype] = Counter()
    for stored in model.weights.tensors.values():
        if stored.dtype.is_floating_point:
            counts[stored.dtype] += stored.nbytes // stored.dtype.itemsize
    return counts.most_common(1)[0][0]


def _arrange(
    matrix: TokenMatrix, plan: RowPlan, start: int, new_rows: torch.Tensor, is_logit_bias: bool, dtype: torch.dtype
) -> Iterator[torch.Tensor]:
    """The resized table from row `start`, in blocks: survivors and new rows as the plan puts them, then padding."""
    filled = 0
    # Values that are to change dtype are left for the writer to cast, since it checks their range.
    working = dtype if dtype == matrix.rows.dtype else torch.promote_types(matrix.rows.dtype, torch.float32)
    for sources in torch.tensor(plan.sources[start:]).split(block_rows(matrix.width)):
        block = matrix.rows.index_select(0, sources.clamp(min=0)).to(working)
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
        row = torch.full((1,), _PADDING_BIAS) if is_logit_bias else matrix.mean
        yield row.expand(padding, -1)
