"""The two checkpoints, and which tensor of one is which of the other."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tokext.artifacts import INIT_SUMMARY
from tokext.checkpoint.companions import Companions
from tokext.checkpoint.layout import VocabularyTensor
from tokext.checkpoint.model import StoredModel
from tokext.stages.verify.findings import skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.storage.weight_files import INDEX_SUFFIX, weight_files

NO_BASE_WEIGHTS = skipped("the base is only a tokenizer, so there are no weights to compare with")

# Not any weight file, since a trainer leaves `training_args.bin` beside a tokenizer.
_UNLOADABLE = ("*.safetensors", "*model*.bin", f"*{INDEX_SUFFIX}", "adapter_config.json", "*.gguf")
# These give away a checkpoint that lost its weights. config.json doesn't: people copy it beside a tokenizer.
_REMAINS = ("generation_config.json", INIT_SUMMARY)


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
        known, names = self.base.weights.tensors, {}
        for name in self.model.weights.tensors:
            if match := next((old for old in (name, name.removeprefix(prefix), prefix + name) if old in known), None):
                names[name] = match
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
