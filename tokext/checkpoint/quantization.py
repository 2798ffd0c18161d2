"""Telling a quantized body, which can be copied as it is, from quantized embeddings, which can't be resized."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokext.checkpoint import names
from tokext.checkpoint.configs import CONFIG, OTHER_MODALITY, Json, KeyPath, entries
from tokext.checkpoint.weights import StoredTensor, Weights
from tokext.errors import TokextError
from tokext.formats import read_json

_KEYS = frozenset(("quantization_config", "compression_config", "quantization"))
_FILES = ("hf_quant_config.json", "quantize_config.json", "quant_config.json")
_PACKED_NAME = re.compile(r".*\.(qweight|qzeros|weight_packed|weight_scale\w*|SCB|absmax)")
_PACKED_OR_SCALE = re.compile(r"qweight|packed|blocks|scale|zero|SCB|absmax")


def in_quantization(path: KeyPath) -> bool:
    """Whether a key of a config belongs to its description of the quantization."""
    return not _KEYS.isdisjoint(path)


def stated_quantization(folder: Path, config: Json) -> dict[KeyPath, Any]:
    """Each setting of the checkpoint's quantization, by file and key. It is empty for a plain model."""
    files = {name: {"quantization": read_json(folder / name)} for name in _FILES if (folder / name).exists()}
    return {
        path: value
        for path, value in entries({CONFIG: config, **files})
        if in_quantization(path) and value and not isinstance(value, dict)
    }


def check_packed_tensors(weights: Weights, is_quantized: bool) -> None:
    """Refuse packed tensors that no config explains, and those that are named like an embedding or a head."""
    for name, tensor in weights.tensors.items():
        module, _, part = name.rpartition(".")
        if not is_quantized:
            if _PACKED_NAME.fullmatch(name) or (tensor.dtype.is_floating_point and tensor.dtype.itemsize == 1):
                raise TokextError(
                    "quantized_model",
                    f"the model holds the quantized tensor {name}, but {CONFIG} describes no quantization",
                    "Restore its `quantization_config`.",
                )
        elif not OTHER_MODALITY.search(name) and any(
            is_named(f"{module}.weight") for is_named in (names.is_input, names.is_output)
        ):
            if _PACKED_OR_SCALE.search(part):
                raise _quantized_rows(name)
            check_plain([tensor] if part == "weight" else [])


def check_plain(tensors: Iterable[StoredTensor]) -> None:
    """Refuse a quantized model's vocabulary tensors unless they hold ordinary floating-point values."""
    for tensor in tensors:
        if not tensor.dtype.is_floating_point or tensor.dtype.itemsize == 1:
            raise _quantized_rows(tensor.name)


def _quantized_rows(name: str) -> TokextError:
    return TokextError(
        "quantized_model",
        f"the model's embedding or head is quantized: it holds {name}",
        "Extend the unquantized model, or dequantize this one, and quantize afterwards.",
    )
