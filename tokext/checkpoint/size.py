"""Counting a model's parameters from its config, with no weights."""

import re
import tempfile
from pathlib import Path

from tokext.artifacts import ModelRef, ModelSize
from tokext.checkpoint.configs import CONFIG, OTHER_MODALITY, Json, entries
from tokext.checkpoint.dtypes import stated_bytes_per_value
from tokext.checkpoint.pretrained import build_skeleton
from tokext.formats import write_json
from tokext.storage.hub import local_folder, read_model_config

_ROUTED_EXPERT = re.compile(r"\.experts\.")
_EXPERT_COUNT_KEYS = ("n_routed_experts", "num_local_experts", "num_experts")


def model_size(model: ModelRef) -> ModelSize | None:
    """The model's parameter counts; None for a bare tokenizer, or an architecture that can't be built here."""
    config = read_model_config(model)
    if config is None:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        write_json(Path(scratch) / CONFIG, config)
        skeleton = build_skeleton(local_folder(model) or Path(scratch), model.trust_remote_code)
    if skeleton is None:
        return None
    rows, width = skeleton.tensors[skeleton.output_name].shape
    parameters = dict(skeleton.model.named_parameters())  # a tied matrix is listed once
    tables = {name for name, tensor in parameters.items() if tensor.shape[:1] == (rows,)}
    active = _share_of_experts(config)
    body = 0.0
    for name, tensor in parameters.items():
        if name in tables or OTHER_MODALITY.search(name):
            continue
        share = active if _ROUTED_EXPERT.search(name) else 1
        body += tensor.numel() * share
    return ModelSize(
        parameters=sum(tensor.numel() for tensor in parameters.values()),
        rows=rows,
        width=width,
        row_parameters=sum(parameters[name].numel() for name in tables) // rows,
        tied=skeleton.tied,
        body_parameters=round(body),
        bytes_per_parameter=stated_bytes_per_value(config, default=4),
    )


def _share_of_experts(config: Json) -> float:
    """The share of the routed experts that each token passes through; 1 for a dense model."""
    numbers = {path[-1]: value for path, value in entries(config) if isinstance(value, int) and value > 0}
    for key in _EXPERT_COUNT_KEYS:
        if key in numbers:
            return numbers.get("num_experts_per_tok", numbers[key]) / numbers[key]
    return 1
