"""Token files in the forms in which Megatron and Megatron-Bridge take their data."""

from collections.abc import Sequence
from typing import Any

from tokext.token_files.manifest import TokenFiles

Blends = dict[str, list[str] | None]
"""For `train`, `valid` and `test`, each shard's weight and prefix in turn. None where a set has no text."""


def blends_of(folders: Sequence[TokenFiles]) -> Blends:
    """The contents of `blend.json`, which Megatron reads as `--per-split-data-args-path`."""
    train = [entry for files in folders for entry in files.blend]
    valid = [entry for files in folders for entry in files.validation_blend]
    return {"train": train, "valid": valid or None, "test": None}


def dataset_settings(blends: Blends) -> dict[str, Any]:
    """The fields of Megatron's `GPTDatasetConfig` that name the data. It refuses a `split` beside `blend_per_split`."""
    per_split = [_prefixes_and_weights(blends[name]) for name in ("train", "valid", "test")]
    return {"blend": None, "split": None, "blend_per_split": per_split}


def _prefixes_and_weights(blend: list[str] | None) -> list[Any] | None:
    if blend is None:
        return None
    return [blend[1::2], [float(weight) for weight in blend[::2]]]
