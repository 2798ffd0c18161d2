"""The subject of the weight checks: the two checkpoints, and ways to compare their values in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from tokext.artifacts import INIT_SUMMARY
from tokext.checkpoint.companions import Companions
from tokext.checkpoint.layout import VocabularyTensor
from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.weights import Weights, raw_bytes
from tokext.stages.verify.findings import skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.storage.weight_files import INDEX_SUFFIX, weight_files

NO_BASE_WEIGHTS = skipped("the base is only a tokenizer, so there are no weights to compare with")

# Not any weight file, since a trainer leaves `training_args.bin` beside a tokenizer.
_UNLOADABLE = ("*.safetensors", "*model*.bin", f"*{INDEX_SUFFIX}", "adapter_config.json", "*.gguf")
# These give away a checkpoint that lost its weights. config.json doesn't: people copy it beside a tokenizer.
_REMAINS = ("generation_config.json", INIT_SUMMARY)

_BLOCK_VALUES = 1 << 22
# Tools differ in which rows they average. This is in units of a real row's typical distance from the mean.
_TOLERANCE = 0.1
_NEGLIGIBLE_NORM = 0.01


def holds_weights(folder: Path) -> bool:
    """Whether the folder has weights, even ones that transformers wouldn't load, such as an adapter or a lone shard."""
    return any(next(folder.glob(pattern), None) for pattern in _UNLOADABLE) or bool(weight_files(folder))


def is_checkpoint(folder: Path) -> bool:
    """Whether the folder is, or once was, more than a tokenizer."""
    return holds_weights(folder) or any((folder / name).exists() for name in _REMAINS)


@dataclass(frozen=True)
class ModelPair:
    """The audited checkpoint and its base: the subject of the weight checks."""

    tokenizers: TokenizerPair
    base: StoredModel | None
    """None if the base is only a tokenizer."""
    model: StoredModel
    base_companions: Companions | None

    @property
    def rows(self) -> int:
        """The number of rows in the checkpoint's embeddings, padding included."""
        return self.model.layout.rows

    @property
    def vocab_size(self) -> int:
        """The number of ids in the checkpoint's tokenizer."""
        return len(self.tokenizers.extended)

    @cached_property
    def base_names(self) -> dict[str, str]:
        """By name in the checkpoint, the base's name for each tensor that it has too."""
        if self.base is None:
            return {}
        # transformers puts the prefix in when it saves a model whose base was stored without it.
        skeleton = self.model.skeleton
        prefix = f"{skeleton.model.base_model_prefix}." if skeleton else ""
        names = {}
        for name in self.model.weights.tensors:
            for old in (name, name.removeprefix(prefix), prefix + name):
                if old in self.base.weights.tensors:
                    names[name] = old
                    break
        # A tied matrix may be stored under either name or both, and untying makes two of it.
        ours, theirs = self.model.layout, self.base.layout
        return names | {ours.output: theirs.output} | {ours.input: theirs.input}

    @cached_property
    def sources(self) -> dict[str, VocabularyTensor]:
        """By name in the checkpoint, the base's tensors that token ids index."""
        indexed = self.base.layout.tensors if self.base else {}
        return {name: indexed[old] for name, old in self.base_names.items() if old in indexed}

    def expected_shape(self, name: str) -> tuple[int, ...]:
        """The shape of one of `sources`, once resized."""
        assert self.base is not None
        source = self.sources[name]
        shape = self.base.weights.tensors[source.name].shape
        return (*shape[: source.axis], self.rows, *shape[source.axis + 1 :])

    @cached_property
    def resized(self) -> dict[str, VocabularyTensor]:
        """Those of `sources` whose rows can be compared."""
        stored = self.model.weights.tensors
        return {name: old for name, old in self.sources.items() if stored[name].shape == self.expected_shape(name)}


def flat_blocks(weights: Weights, name: str) -> Iterator[torch.Tensor]:
    """The values in storage order, a few at a time: one tensor of fused experts takes gigabytes."""
    stored = weights.tensors[name]
    count = math.prod(stored.shape)
    if stored.offset is None:
        flat = weights.read(name).reshape(-1)
        yield from (flat[start : start + _BLOCK_VALUES] for start in range(0, count, _BLOCK_VALUES))
        return
    with stored.file.open("rb") as source:
        source.seek(stored.offset)
        for start in range(0, count, _BLOCK_VALUES):
            block = torch.empty(min(_BLOCK_VALUES, count - start), dtype=stored.dtype)
            if source.readinto(raw_bytes(block)) != block.nbytes:
                raise OSError(f"{stored.file} is cut short")
            yield block


def read_rows(weights: Weights, name: str, axis: int = 0) -> torch.Tensor:
    """One row per id, in the stored dtype. A bias is one column."""
    tensor = weights.read(name).movedim(axis, 0)
    return tensor.reshape(len(tensor), -1)


def id_blocks(ids: torch.Tensor, rows: torch.Tensor) -> list[torch.Tensor]:
    """`ids` in blocks whose rows are few enough to convert to float32 at once."""
    return list(ids.split(max(1, _BLOCK_VALUES // rows.shape[1])))


def same_rows(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    """Whether each row has the same bits, once `before` is cast to the dtype of `after`."""
    if before.dtype == after.dtype:
        first, second = (np.asarray(raw_bytes(side)).reshape(len(side), side[:1].nbytes) for side in (before, after))
        return torch.from_numpy(np.equal(first, second).all(axis=1))
    if not (before.dtype.is_floating_point and after.dtype.is_floating_point):
        return (before.double() == after.double()).all(dim=1)
    cast = before.to(after.dtype)
    return ((cast == after) | (cast.isnan() & after.isnan())).all(dim=1)


def matching_rows(before: torch.Tensor, old: torch.Tensor, after: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """`same_rows` for rows `old` of one table and rows `new` of the other."""
    blocks = zip(id_blocks(old, after), id_blocks(new, after), strict=True)
    return torch.cat([same_rows(before[old_ids], after[new_ids]) for old_ids, new_ids in blocks])


@dataclass(frozen=True)
class MeanRow:
    """The mean of a matrix's rows, which is the one value known to be safe for a row that means nothing.

    Its logit is the mean logit, so it takes at most 1/V of the probability in any context. A zero row has no such
    bound: GPT-2's real logits are far below zero.
    """

    means: torch.Tensor
    """Of all the rows, and of those that training has touched."""
    radius: float

    @classmethod
    def of(cls, rows: torch.Tensor, ids: torch.Tensor) -> "MeanRow":
        """The mean of the finite rows among `ids`, with the distance within which a row counts as that mean."""
        norms = torch.cat([rows[block].float().norm(dim=1) for block in id_blocks(ids, rows)])
        ids, norms = ids[norms.isfinite()], norms[norms.isfinite()]
        trained = ids[norms >= _NEGLIGIBLE_NORM * norms.median()]
        means = torch.stack([_mean(rows, ids), _mean(rows, trained)])
        distances = torch.cat([(rows[block].float() - means[1]).norm(dim=1) for block in id_blocks(trained, rows)])
        return cls(means, _TOLERANCE * float(distances.median()))

    def holds(self, rows: torch.Tensor) -> torch.Tensor:
        """Whether each row is a mean, up to the tolerance and its dtype's rounding."""
        rounding = torch.finfo(rows.dtype).eps
        near = [(rows.float() - mean).norm(dim=1) <= self.radius + rounding * mean.norm() for mean in self.means]
        return torch.stack(near).any(dim=0)


def _mean(rows: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return torch.stack([rows[block].float().sum(dim=0) for block in id_blocks(ids, rows)]).sum(dim=0) / len(ids)
