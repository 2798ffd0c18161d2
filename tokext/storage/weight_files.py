"""Which files of a model's folder are its weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokext.errors import TokextError
from tokext.formats import read_json

SAFETENSORS = "model.safetensors"
INDEX_SUFFIX = ".index.json"
_LOADED = (SAFETENSORS, "pytorch_model.bin")  # in transformers' order of preference
_EXTENSIONS = "safetensors bin pt pth ckpt h5 msgpack ot onnx onnx_data gguf tflite nemo npz distcp"
WEIGHT_PATTERNS = tuple(f"*.{extension}" for extension in _EXTENSIONS.split())
"""Globs that match weights in any format, those that transformers doesn't load included."""


def is_weight_file(name: str) -> bool:
    """Whether a file of this name holds weights, in any format. An index of shards does not."""
    return f"*{Path(name).suffix}" in WEIGHT_PATTERNS


def weight_files(folder: Path, at_source: Callable[[str], bool] = lambda _: False) -> list[str]:
    """The names of the weight files that transformers would load from `folder`; empty if it would find none.

    Shards are named by their index, and may be absent. `at_source` says whether a file has yet to be fetched.
    """
    return weight_files_and_index(folder, at_source)[0]


def weight_files_and_index(
    folder: Path, at_source: Callable[[str], bool] = lambda _: False
) -> tuple[list[str], dict[str, Any]]:
    """`weight_files`, and the contents of the index that names them, which is empty for a single file."""
    for name in _LOADED:
        if (folder / name).exists():
            return [name], {}
        path = folder / (name + INDEX_SUFFIX)
        if path.exists():
            index = read_json(path)
            if not isinstance(index, dict) or not isinstance(index.get("weight_map"), dict):
                raise unreadable_weights(path, "it has no `weight_map`")
            return sorted(set(index["weight_map"].values())), index
        if at_source(name):
            return [name], {}
    return [], {}


def missing_weights(model: Path | str) -> TokextError:
    """The error for a model that has no `weight_files`."""
    cause = f"{model} holds no {' or '.join(_LOADED)}, whole or sharded"
    return TokextError("missing_weights", cause, "Give a model in Hugging Face format.")


def unreadable_weights(path: Path, problem: str) -> TokextError:
    """The error for a damaged weight file or index."""
    return TokextError("unreadable_weights", f"can't read {path}: {problem}", "Download or save the model again.")
