"""The resized model's tensors and configs: what the row plan rebuilds, what is copied, and what untying takes."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from tokext.checkpoint.configs import (
    CONFIG,
    Json,
    KeyPath,
    edited,
    entries,
    id_changes,
    in_other_modality,
    size_changes,
    text_changes,
)
from tokext.checkpoint.dtypes import DTYPE_KEYS
from tokext.checkpoint.layout import TIE_KEY, Side
from tokext.checkpoint.model import StoredModel, in_quantization
from tokext.checkpoint.pretrained import Skeleton
from tokext.checkpoint.respelling import Respeller
from tokext.checkpoint.row_plan import NEW, RowPlan
from tokext.checkpoint.writer import OutputTensor, WeightWriter
from tokext.errors import TokextError
from tokext.stages.init_embeddings.context import Engine, InitContext, TokenMatrix, block_rows, printable
from tokext.tokenizer.bpe import Bpe

logger = logging.getLogger(__name__)

# A tied matrix is judged as a head: a poor output row takes probability from every prediction, in every language,
# while a poor input row matters only where its token occurs.
_TIED_SIDE: Side = "output"
_PADDING_BIAS = -1e4  # finite, and within float16


def output_tensors(
    model: StoredModel, rows: int, dtype: torch.dtype | None, untied: tuple[str, str] | None
) -> tuple[list[OutputTensor], dict[str, Side]]:
    """The model's tensors with `rows` ids, and the side that each rebuilt one is filled as.

    `untied` has the names of the embedding and the head, if a tied model is to be untied.
    """
    main = main_dtype(model)
    tensors = {}
    sides: dict[str, Side] = {}
    for name, stored in model.weights.tensors.items():
        tensor = model.layout.tensors.get(name)
        if tensor is None:
            # A tensor that the base keeps in another dtype, such as a router's float32 bias, needs that dtype.
            # So do a quantized body's scales, which can't be told from its plain tensors.
            cast = stored.dtype
            if dtype and stored.dtype == main and not model.quantization:
                cast = dtype
            tensors[name] = OutputTensor(name, cast, stored.shape, stored)
        else:
            shape = (*stored.shape[: tensor.axis], rows, *stored.shape[tensor.axis + 1 :])
            tensors[name] = OutputTensor(name, dtype or stored.dtype, shape, stored, rebuilt=True)
            sides[name] = _TIED_SIDE if tensor.shared and not untied else tensor.side
    if untied:
        shared = tensors[model.layout.input]
        tensors |= {name: replace(shared, name=name) for name in untied}
        sides |= {untied[0]: "input", untied[1]: "output"}
    return list(tensors.values()), sides


def write_resized(
    writer: WeightWriter, tensor: OutputTensor, engine: Engine | None, context: InitContext, num_samples: int
) -> None:
    """Write one vocabulary tensor, with the engine's new rows, and log the first `num_samples` of those."""
    plan = context.plan
    matrix = context.matrix(tensor.source.name, context.sides[tensor.name])
    new_rows = engine.new_rows(matrix) if engine else torch.empty(0, matrix.width)
    if matrix.width > 1:
        _log_rows(tensor.name, new_rows[:num_samples], context)
    is_logit_bias = matrix.side == "output" and matrix.width == 1 and tensor.name.endswith("bias")
    axis = context.model.layout.tensors[tensor.source.name].axis
    kept = plan.unmoved if axis == 0 and tensor.stored_as_is else 0
    blocks = _arrange(matrix, plan, kept, new_rows, is_logit_bias, tensor.dtype)
    if axis:
        others = tensor.shape[:axis] + tensor.shape[axis + 1 :]
        blocks = iter([torch.cat(list(blocks)).reshape(-1, *others).movedim(0, axis)])
    writer.write(tensor, blocks, kept * matrix.width * tensor.dtype.itemsize)


def _log_rows(name: str, new_rows: torch.Tensor, context: InitContext) -> None:
    for index, row in enumerate(new_rows):
        token = printable(context.new_tokens[index])
        pieces = [printable(context.base.token_bytes(id_)) for id_ in context.pieces[index]]
        made_of = " + ".join(pieces) or "no trained piece"
        logger.info("%s[%d]: %s (%s), norm %.3f", name, context.plan.new_ids[index], token, made_of, row.norm())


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
    for sources in torch.tensor(plan.sources[start:], dtype=torch.long).split(block_rows(matrix.width)):
        block = matrix.rows.index_select(0, sources.clamp(min=0)).to(working)
        is_new = sources == NEW
        count = int(is_new.sum())
        if count:
            rows = new_rows[filled : filled + count].to(working)
            if not rows.isfinite().all():
                raise TokextError("non_finite_rows", "a new row is infinite or NaN", "Check the base's weights.")
            block[is_new] = rows
            filled += count
        yield block
    padding = plan.padded_vocab_size - plan.vocab_size
    if padding:
        # The mean row's logit is the mean logit, so by Jensen's inequality it takes at most 1/len(trained) of the
        # probability in any context. A zero row has no such bound: GPT-2's real logits are far below zero.
        row = torch.full((1,), _PADDING_BIAS) if is_logit_bias else matrix.mean
        yield row.expand(padding, -1)


def resized_configs(
    model: StoredModel, plan: RowPlan, base: Bpe, extended: Bpe, tied: bool, dtype: str
) -> dict[str, Json]:
    """The resized model's JSON configs that change, by relative path. No other key is touched."""
    # By spelling, so that a config can follow a token that `replace` removed and then learned again.
    moved = {id_: extended.ids[token] for id_, token in enumerate(base.tokens) if token in extended.ids}
    respeller = Respeller(base, extended, plan.survivors)
    configs = {}
    for file, stated in model.configs.items():
        config = model.config if file == CONFIG else stated
        changes: dict[KeyPath, Any] = {
            **id_changes(config, file, model.layout.rows, plan, moved),
            **text_changes(config, file, model.layout.rows, respeller),
            **size_changes(config, model.layout.rows, plan),
        }
        if file == CONFIG:
            changes |= _tie_changes(model, tied) | _dtype_changes(stated, dtype)
        if changes:
            configs[file] = edited(stated, changes)
    return configs


def untied_names(model: StoredModel) -> tuple[str, str]:
    """The names under which a tied model finds its input matrix and its head, once its config unties them."""
    layout = model.layout
    skeleton = model.skeleton
    if skeleton is None:
        if layout.input == layout.output:
            raise _cannot_untie("only the model's own code knows the name of its head", "Set `trust_remote_code=true`")
        return layout.input, layout.output
    config = edited(model.configs[CONFIG], _tie_changes(model, tied=False))
    rebuilt = skeleton.rebuilt(config)
    if rebuilt.tied or _distinct_tensors(rebuilt) != _distinct_tensors(skeleton) + 1:
        raise _cannot_untie(
            f"`{TIE_KEY}` doesn't govern just the two matrices in this architecture", "Use another base"
        )

    def name_to_write(name: str) -> str:
        """The name that the base stores the tensor under, or else the one that `save_pretrained` would."""
        return skeleton.name_in(model.weights, name) or skeleton.stored_names(name, skeleton.tensors[name])[0]

    return name_to_write(skeleton.input_name), name_to_write(skeleton.output_name)


def _distinct_tensors(skeleton: Skeleton) -> int:
    return len({id(tensor) for tensor in skeleton.tensors.values()})


def _tie_changes(model: StoredModel, tied: bool) -> dict[KeyPath, bool]:
    if tied:
        return {}
    # Class defaults differ between versions of transformers, so an untied model always says that it is.
    flags = [path for path, _ in entries(model.config) if path[-1] == TIE_KEY and not in_other_modality(path)]
    if model.layout.says_tied and not model.layout.tied:
        logger.warning("The base says that its embeddings are tied, but loads two matrices. They stay separate.")
    return dict.fromkeys([(TIE_KEY,), *flags], False)


def _dtype_changes(stated: Json, dtype: str) -> dict[KeyPath, str]:
    if dtype == "auto":
        return {}
    paths = [path for path, value in entries(stated) if path[-1] in DTYPE_KEYS and value and not in_quantization(path)]
    if not any(len(path) == 1 for path in paths):
        paths.append(("dtype",))
    return dict.fromkeys(paths, dtype)


def _cannot_untie(cause: str, remedy: str) -> TokextError:
    return TokextError("cannot_untie", cause, f"{remedy}, or leave `untie` off.")
