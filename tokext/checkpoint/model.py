"""A checkpoint folder, opened without loading its weights, and the checks of whether it can be resized.

A quantized body is accepted, since it is copied as it is. A quantized embedding or head is not.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokext.checkpoint.companions import module_folders
from tokext.checkpoint.configs import (
    CONFIG,
    CONFIG_FILES,
    OTHER_MODALITY,
    Json,
    KeyPath,
    entries,
    in_other_modality,
    read_if_config,
    with_defaults,
)
from tokext.checkpoint.layout import Layout, find_layout, is_input, is_output, reserved_ids
from tokext.checkpoint.pretrained import Skeleton, build_skeleton
from tokext.checkpoint.row_plan import row_count_mismatch
from tokext.checkpoint.weights import StoredTensor, Weights
from tokext.errors import TokextError
from tokext.formats import read_json
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.load import TOKENIZER_CONFIG

# Keys by which a model computes with the numeric value of an id.
_ID_RANGE_KEY = re.compile(r"vocab_offset|vocabulary_map|additional_vocab_size|e?ngram_vocab_size\w*")

_QUANTIZATION_KEYS = frozenset(("quantization_config", "compression_config", "quantization"))
_QUANTIZATION_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
_PACKED_NAME = re.compile(r".*\.(qweight|qzeros|weight_packed|weight_scale\w*|SCB|absmax)")
_PACKED_OR_SCALE = re.compile(r"qweight|packed|blocks|scale|zero|SCB|absmax")


@dataclass(frozen=True)
class StoredModel:
    """A checkpoint's configs, its list of tensors, and which of those token ids index."""

    folder: Path
    configs: dict[str, Json]
    """The folder's JSON configs as they are written, by relative path."""
    config: Json
    """`config.json`, with the defaults of its class where that is known."""
    weights: Weights
    skeleton: Skeleton | None
    layout: Layout
    quantization: dict[KeyPath, Any]
    """The settings with which its body is quantized; empty if it isn't."""


def open_model(folder: Path, trust_remote_code: bool = False) -> StoredModel:
    """The checkpoint in `folder`, with no weights loaded. Adapters and quantized embeddings are refused."""
    if (folder / "adapter_config.json").exists():
        raise TokextError(
            "adapter_model", f"{folder} holds an adapter", "Merge it into its base (`merge_and_unload`), and save that."
        )
    if not (folder / CONFIG).exists():
        raise TokextError("missing_weights", f"{folder} holds no {CONFIG}", "Give a model in Hugging Face format.")
    configs = _read_configs(folder)
    stated = configs[CONFIG]
    _check_config(stated)
    weights = Weights(folder)
    quantization = _stated_quantization(folder, stated)
    if quantization:
        _check_only_body_is_packed(weights)
    else:
        _check_nothing_is_packed(weights)
    for tensor in weights.tensors.values():
        if ".lora_A." in tensor.name:
            raise TokextError("adapter_model", f"{tensor.name} belongs to an adapter", "Merge it into its base first.")
    skeleton = build_skeleton(folder, trust_remote_code)
    config = with_defaults(stated, skeleton.model.config.to_dict()) if skeleton else stated
    layout = find_layout(weights, stated, config, skeleton)
    if quantization:
        for name in layout.tensors:
            _check_plain(weights.tensors[name])
    return StoredModel(folder, configs, config, weights, skeleton, layout, quantization)


def check_rows_cover(model: StoredModel, base: Bpe) -> None:
    """Refuse a model that lacks a row for a token, unless that is a special one, such as Gemma 3's image token."""
    rows = model.layout.rows
    if not all(map(base.is_special, range(rows, len(base)))):
        raise row_count_mismatch(f"the model has {rows:,} rows, but its tokenizer has {len(base):,} tokens")


def check_resizable(model: StoredModel, vocab_size: int) -> None:
    """Refuse a model in which new ids can't simply follow the `vocab_size` ids of its tokenizer."""
    rows = model.layout.rows
    for path, value in entries(model.config):
        key = str(path[-1])
        is_size = type(value) is int and re.search("(vocab|codebook)_size", key) is not None
        in_spare_rows = is_size and in_other_modality(path) and 16 < value <= rows - vocab_size
        partial_table = is_size and key == "vocab_size_per_layer_input" and value != rows
        if value and (_ID_RANGE_KEY.fullmatch(key) or in_spare_rows or partial_table):
            raise reserved_ids(f"`{'.'.join(path)}` in {CONFIG} gives ranges of ids a meaning that new tokens disturb")
    for name in model.layout.tensors:
        if not model.weights.tensors[name].dtype.is_floating_point:
            raise TokextError(
                "unsupported_model",
                f"{name} is a table of integers indexed by token, so rows for new tokens can't be derived",
                "Use another base model.",
            )


def _read_configs(folder: Path) -> dict[str, Json]:
    """The JSON configs by relative path: transformers' own, and others that can hold ids, as a reranker's does."""
    configs = {name: _read_config(folder / name) for name in CONFIG_FILES if (folder / name).exists()}
    others = [path.name for path in sorted(folder.glob("[!.]*config*.json")) if path.name != TOKENIZER_CONFIG]
    for name in [*others, *(f"{module}/{CONFIG}" for module in module_folders(folder))]:
        if name in configs:
            continue
        config = read_if_config(folder / name)
        if config:
            configs[name] = config
    return configs


def _read_config(path: Path) -> Json:
    config = read_json(path)
    if not isinstance(config, dict):
        raise TokextError("unreadable_file", f"{path} is not a JSON object", "Restore the file.")
    return config


def _check_config(config: Json) -> None:
    if config.get("is_encoder_decoder"):
        raise TokextError("unsupported_model", "the model is an encoder-decoder", "Give a causal language model.")
    if config.get("transformers_weights"):
        raise TokextError(
            "unsupported_model", f"{CONFIG} names a weights file of its own", "Load the model and save it again."
        )


def in_quantization(path: KeyPath) -> bool:
    """Whether a key of a config belongs to its description of the quantization."""
    return not _QUANTIZATION_KEYS.isdisjoint(path)


def _stated_quantization(folder: Path, config: Json) -> dict[KeyPath, Any]:
    """Each setting of the checkpoint's quantization, by file and key. It is empty for a plain model."""
    files = {
        name: {"quantization": read_json(folder / name)} for name in _QUANTIZATION_FILES if (folder / name).exists()
    }
    return {
        path: value
        for path, value in entries({CONFIG: config, **files})
        if in_quantization(path) and value and not isinstance(value, dict)
    }


def _check_nothing_is_packed(weights: Weights) -> None:
    """Refuse quantized tensors in a model whose config describes no quantization."""
    for name, tensor in weights.tensors.items():
        is_float8 = tensor.dtype.is_floating_point and tensor.dtype.itemsize == 1
        if is_float8 or _PACKED_NAME.fullmatch(name):
            raise TokextError(
                "quantized_model",
                f"the model holds the quantized tensor {name}, but {CONFIG} describes no quantization",
                "Restore its `quantization_config`.",
            )


def _check_only_body_is_packed(weights: Weights) -> None:
    """Refuse quantized tensors in a module that is named like the text's embedding or head."""
    for name, tensor in weights.tensors.items():
        module, _, part = name.rpartition(".")
        weight = f"{module}.weight"
        if OTHER_MODALITY.search(name) or not (is_input(weight) or is_output(weight)):
            continue
        if _PACKED_OR_SCALE.search(part):
            raise _quantized_rows(name)
        if part == "weight":
            _check_plain(tensor)


def _check_plain(tensor: StoredTensor) -> None:
    """Refuse a quantized model's vocabulary tensor unless it holds ordinary floating-point values."""
    if not tensor.dtype.is_floating_point or tensor.dtype.itemsize == 1:
        raise _quantized_rows(tensor.name)


def _quantized_rows(name: str) -> TokextError:
    return TokextError(
        "quantized_model",
        f"the model's embedding or head is quantized: it holds {name}",
        "Extend the unquantized model, or dequantize this one, and quantize afterwards.",
    )
