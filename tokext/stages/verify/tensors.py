"""Checks of whole tensors: which exist, their shapes, and the values of those that no token id indexes."""

import logging
import re

from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.weights import Weights, dtype_name
from tokext.stages.verify.findings import Finding, failed, judged, passed
from tokext.stages.verify.model_pair import NO_BASE_WEIGHTS, ModelPair
from tokext.stages.verify.values import flat_blocks, same_rows

logger = logging.getLogger(__name__)

# Old checkpoints store these constants. transformers computes them, and leaves them out when it saves.
_COMPUTED = re.compile(r".*\.((attn|attention)\.(masked_)?bias|inv_freq|position_ids|causal_mask)")


def quantization_change(base: StoredModel, model: StoredModel) -> str | None:
    """How the checkpoint's stated quantization departs from the base's, if it does. A loader may add its defaults."""
    if model.quantization and not base.quantization:
        return "the model is quantized, and the base is not"
    changed = (path for path, value in base.quantization.items() if model.quantization.get(path) != value)
    return next((f"`{'.'.join(keys)}` in {file} is not the base's" for file, *keys in changed), None)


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
    faults += [fault for name, old in names.items() if (fault := _difference(before, old, after, name))]
    casts = {
        name: after.tensors[name].dtype
        for name, old in names.items()
        if after.tensors[name].dtype != before.tensors[old].dtype
    }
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
