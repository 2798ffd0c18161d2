"""Checks of the weights: first of whole tensors, then of the rows of survivors, new tokens and padding."""

import logging
import re
from collections.abc import Iterable, Iterator

import torch

from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.weights import Weights, dtype_name
from tokext.stages.verify.findings import Finding, failed, judged, passed, skipped
from tokext.stages.verify.model_pair import (
    NO_BASE_WEIGHTS,
    MeanRow,
    ModelPair,
    flat_blocks,
    id_blocks,
    matching_rows,
    read_rows,
    same_rows,
)

logger = logging.getLogger(__name__)

# Old checkpoints store these constants. transformers computes them, and leaves them out when it saves.
_COMPUTED = re.compile(r".*\.((attn|attention)\.(masked_)?bias|inv_freq|position_ids|causal_mask)")

# In nats: how far a padding row's bias may lie above the mean, and how far below the lowest it masks any row.
_BIAS_SLACK = 1.0
_MASKING_BIAS = 100.0
# An engine that copies a piece's row may hit the row that was there before, but not time after time.
_MAX_COINCIDENCES = 2


def quantization_change(base: StoredModel, model: StoredModel) -> str | None:
    """How the checkpoint's stated quantization departs from the base's, if it does. A loader may add its defaults."""
    if model.quantization and not base.quantization:
        return "the model is quantized, and the base is not"
    for path, value in base.quantization.items():
        if model.quantization.get(path) != value:
            file, *keys = path
            return f"`{'.'.join(keys)}` in {file} is not the base's"
    return None


def tied_embeddings(pair: ModelPair) -> Finding:
    """Fails if the config ties two matrices that differ, or an untied base became tied."""
    base, layout = pair.base, pair.model.layout
    if layout.says_tied and not layout.tied:
        if base and base.layout.says_tied and not base.layout.tied:
            return passed("the config says tied but the matrices differ, as in the base")
        return failed(f"the config ties {layout.output} to {layout.input}, but their values differ")
    if base and layout.tied and not base.layout.tied:
        return failed(f"the checkpoint is tied, so the base's own head, {base.layout.output}, is lost")
    if base and base.layout.tied and not layout.tied:
        return passed("the base is tied; the checkpoint is untied, and its config says so")
    return passed("tied" if layout.tied else "untied")


def vocabulary_tensors(pair: ModelPair) -> Finding:
    """Fails if a tensor that token ids index is gone or was not resized."""
    if pair.base is None:
        return NO_BASE_WEIGHTS
    layout, stored = pair.base.layout, pair.model.weights.tensors
    faults = [
        f"{name} has shape {list(stored[name].shape)}, not {list(pair.expected_shape(name))}"
        for name in pair.sources
        if name not in pair.resized
    ]
    # `tied_embeddings` judges how many copies of the main matrix there should be.
    present = {layout.output, *pair.base_names.values()}
    faults += [f"{name} is gone" for name, old in layout.tensors.items() if name not in present and not old.shared]
    return judged(faults, f"each of the {len(pair.sources)} that token ids index has {pair.rows:,} rows")


def other_tensors(pair: ModelPair) -> Finding:
    """Fails if a tensor that no token id indexes differs from the base's, is gone or is new."""
    if pair.base is None:
        return NO_BASE_WEIGHTS
    before, after = pair.base.weights, pair.model.weights
    shared = {name for name, tensor in pair.model.layout.tensors.items() if tensor.shared}
    gone = before.tensors.keys() - pair.base_names.values() - pair.base.layout.tensors.keys()
    extra = after.tensors.keys() - pair.base_names.keys() - shared
    faults = [f"{name} is gone" for name in sorted(gone) if not _COMPUTED.fullmatch(name)]
    faults += [f"{name} is not in the base" for name in sorted(extra) if not _COMPUTED.fullmatch(name)]
    names = {name: old for name, old in pair.base_names.items() if name not in pair.sources}
    logger.info("Comparing %.1f GB of weights.", sum(after.tensors[name].nbytes for name in names) / 1e9)
    casts = {}
    for name, old in names.items():
        fault = _difference(before, old, after, name)
        if fault:
            faults.append(fault)
        if after.tensors[name].dtype != before.tensors[old].dtype:
            casts[name] = after.tensors[name].dtype
    if pair.base.quantization:
        faults += [f"{name} of the quantized body became {dtype_name(dtype)}" for name, dtype in casts.items()]
    dtypes = sorted(set(map(dtype_name, casts.values())))
    how = f"equal after the cast to {', '.join(dtypes)}" if casts else "bit-identical"
    return judged(faults, f"{len(names):,} tensors are {how}")


def _difference(before: Weights, old: str, after: Weights, name: str) -> str | None:
    first, second = before.tensors[old], after.tensors[name]
    if first.shape != second.shape:
        return f"{name} has shape {list(second.shape)}, and the base's has {list(first.shape)}"
    can_overflow = first.dtype != second.dtype and not _COMPUTED.fullmatch(name)
    for old_block, block in zip(flat_blocks(before, old), flat_blocks(after, name), strict=True):
        if not same_rows(old_block[None], block[None]):
            return f"{name} differs from the base's"
        if can_overflow and (block.isinf() & old_block.isfinite()).any():
            return f"{name} overflowed in the cast to {dtype_name(second.dtype)}"
    return None


def rows_cover_tokens(pair: ModelPair) -> Finding:
    """Fails if there are fewer rows than tokens."""
    if pair.rows < pair.vocab_size:
        first = pair.tokenizers.describe(pair.rows)
        return failed(f"{pair.rows:,} rows for {pair.vocab_size:,} tokens: {first} has none")
    return passed(f"{pair.rows:,} rows for {pair.vocab_size:,} tokens")


def rows_divisible(pair: ModelPair) -> Finding:
    """Fails if the rows don't divide by `pad_to_multiple_of`."""
    multiple = pair.tokenizers.config.pad_to_multiple_of
    short = -pair.rows % multiple
    if short:
        return failed(f"{pair.rows:,} rows are not a multiple of {multiple}; {pair.rows + short:,} would be")
    return passed(f"{pair.rows:,} rows are a multiple of {multiple}")


def surviving_rows(pair: ModelPair) -> Finding:
    """Fails if a surviving token's row differs from the base's, beyond a change of dtype."""
    base, model = pair.base, pair.model
    if base is None:
        return NO_BASE_WEIGHTS
    survivors = pair.tokenizers.lineage.survivors
    moves = {old: new for old, new in survivors.items() if old < base.layout.rows and new < pair.rows}
    if not moves or not pair.resized:
        return failed("no row of the base has a counterpart of its width")
    old, new = _ids(moves), _ids(moves.values())
    faults = []
    how = "bit-identical"
    for name, source in pair.resized.items():
        before = read_rows(base.weights, source.name, source.axis)
        after = read_rows(model.weights, name, source.axis)
        if before.dtype != after.dtype:
            how = f"equal after the cast to {dtype_name(after.dtype)}"
        faults += _described(pair, name, new[~matching_rows(before, old, after, new)], "differ from the base's")
    return judged(faults, f"{len(moves):,} rows are {how} in {', '.join(pair.resized)}")


def new_rows(pair: ModelPair) -> Finding:
    """Fails if a new row is not finite, is zero, or still holds what the base had at that id."""
    survivors = pair.tokenizers.lineage.survivors
    rowless = [new for old, new in survivors.items() if pair.base and old >= pair.base.layout.rows]
    ids = _ids(id_ for id_ in (*rowless, *pair.tokenizers.new_ids) if id_ < pair.rows)
    if not len(ids):
        return skipped("there are no new rows")
    layout = pair.model.layout
    indexed = pair.resized if pair.base else layout.tensors
    faults = []
    for name, tensor in indexed.items():
        rows = read_rows(pair.model.weights, name, tensor.axis)
        finite = torch.cat([rows[block].isfinite().all(dim=1) for block in id_blocks(ids, rows)])
        faults += _described(pair, name, ids[~finite], "hold NaN or infinity")
        # Zero is a fair value for a bias or a side table.
        if name in (layout.input, layout.output):
            nonzero = torch.cat([rows[block].ne(0).any(dim=1) for block in id_blocks(ids, rows)])
            faults += _described(pair, name, ids[~nonzero], "are zero")
            faults += _left_over(pair, name, rows, ids)
    compared = "and not left over from the base" if pair.base else "with no base weights to compare them with"
    return judged(faults, f"{len(ids):,} rows are finite, not zero, {compared}")


def _left_over(pair: ModelPair, name: str, rows: torch.Tensor, ids: torch.Tensor) -> Iterator[str]:
    """The faults of new rows that still hold what the base had at the same id."""
    if pair.base is None:
        return
    ids = ids[ids < pair.base.layout.rows]
    if not len(ids):
        return
    tokens = pair.tokenizers.base.tokens
    before = read_rows(pair.base.weights, pair.sources[name].name)
    kept = ids[matching_rows(before, ids, rows, ids)]
    spare = kept[kept >= len(tokens)]
    if len(spare):
        # A base that was padded with its mean row has initialized these already.
        is_mean = MeanRow.of(before, torch.arange(len(tokens))).holds(before[spare])
        yield from _described(pair, name, spare[~is_mean], "are still the base's spare rows")
    stale = _ids(id_ for id_ in kept.tolist() if id_ < len(tokens) and tokens[id_] != pair.tokenizers.token_at(id_))
    if len(stale) > max(_MAX_COINCIDENCES, int((ids < len(tokens)).sum()) // 2):
        yield from _described(pair, name, stale, "are still those of the base's tokens at their ids")


def padding_rows(pair: ModelPair) -> Finding:
    """Fails if a padding row of the head may take real probability."""
    if pair.rows <= pair.vocab_size:
        return skipped("there are no padding rows")
    name = pair.model.layout.output
    head = read_rows(pair.model.weights, name)
    ids = torch.arange(pair.vocab_size, pair.rows)
    finite = head[ids].isfinite().all(dim=1)
    faults = _described(pair, name, ids[~finite], "hold NaN or infinity")
    if faults:
        return failed(faults[0])
    is_mean, is_spare = _harmless(pair, head, ids)
    masked, low = torch.zeros_like(finite), torch.ones_like(finite)
    bias_name = name.removesuffix("weight") + "bias"
    if bias_name in pair.model.layout.tensors:
        bias = pair.model.weights.read(bias_name).float()
        real = bias[: pair.vocab_size]
        masked = bias[ids] <= real.min() - _MASKING_BIAS
        low = bias[ids] <= real.mean() + _BIAS_SLACK
    faults = _described(pair, name, ids[~(masked | is_mean | is_spare)], "are padding far from the mean row")
    faults += _described(pair, bias_name, ids[~low & is_mean], "are padding with a bias above the mean")
    faults = [f"{fault}, so they can take real probability" for fault in faults]
    return judged(faults, f"{len(ids):,} rows are the mean row, masked by a bias, or the base's own spare rows")


def _harmless(pair: ModelPair, head: torch.Tensor, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Which rows are a mean of real rows, and which were spare while the base was trained not to predict them."""
    name, padding = pair.model.layout.output, head[ids]
    is_spare = torch.zeros(len(ids), dtype=torch.bool)
    if pair.base is None or name not in pair.resized:
        is_mean = MeanRow.of(head, _ids(pair.tokenizers.lineage.survivors.values())).holds(padding)
    else:
        before = read_rows(pair.base.weights, pair.sources[name].name)
        tokens = min(len(pair.tokenizers.base), len(before))
        is_mean = MeanRow.of(before, torch.arange(tokens)).holds(padding)
        if len(before) > tokens and not is_mean.all():
            is_mean |= MeanRow.of(before, torch.arange(len(before))).holds(padding)
            spare = {row.numpy().tobytes() for row in before[tokens:].to(head.dtype).float()}
            is_spare = torch.tensor([row.numpy().tobytes() in spare for row in padding.float()])
    if not is_mean.all():
        is_mean |= MeanRow.of(head, torch.arange(pair.vocab_size)).holds(padding)
    return is_mean, is_spare


def _ids(ids: Iterable[int]) -> torch.Tensor:
    return torch.tensor(list(ids), dtype=torch.long)


def _described(pair: ModelPair, name: str, ids: torch.Tensor, problem: str) -> list[str]:
    """One fault that names the rows `ids` and their `problem`; none if there are no such rows."""
    if not len(ids):
        return []
    return [f"{len(ids):,} rows of {name}, such as {pair.tokenizers.describe(int(ids[0]))}, {problem}"]
