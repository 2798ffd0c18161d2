"""Checking the `trainer` block against transformers' `TrainingArguments`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError
from transformers import TrainingArguments

from tokext.errors import TokextError, did_you_mean
from tokext.training.trainer import FIXED_ARGUMENTS

# Each argument that a key of ours decides, with that key.
_OUR_KEYS = {
    "output_dir": "work_dir",
    "resume_from_checkpoint": "work_dir",
    "learning_rate": "learning_rate",
    "seed": "seed",
    "data_seed": "seed",
    "max_steps": "tokens",
    "num_train_epochs": "tokens",
    "gradient_accumulation_steps": "batch_size",
    "use_cpu": "device",
}
# They would break the resuming or the loss, or be ignored.
_UNSUPPORTED = {
    *FIXED_ARGUMENTS,
    *("save_only_model", "save_strategy", "save_total_limit", "load_best_model_at_end", "eval_strategy", "deepspeed"),
    *("auto_find_batch_size", "label_smoothing_factor", "neftune_noise_alpha", "use_liger_kernel", "push_to_hub"),
    *("activation_checkpointing", "gradient_checkpointing", "fp16"),
}
_SPEED_ARGUMENTS = ("per_device_train_batch_size", "save_steps", "ddp_timeout", "dataloader_num_workers")


def deciding_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that change the weights by more than rounding. The others may change before a run resumes."""
    return {key: value for key, value in arguments.items() if key not in _SPEED_ARGUMENTS}


def trainer_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """The block with each value in its argument's type. Overrides and our YAML reader give only strings."""
    types, arguments = {field.name: field.type for field in fields(TrainingArguments) if field.init}, {}
    for key, value in given.items():
        if key not in types:
            remedy = f"{did_you_mean(key, types)}`trainer` takes the keys of transformers' TrainingArguments."
            raise TokextError("unknown_key", f"`trainer.{key}` is not a key", remedy)
        if key in _OUR_KEYS or key in _UNSUPPORTED:
            remedy = f"Set `{_OUR_KEYS[key]}` instead." if key in _OUR_KEYS else "Leave it unset."
            raise TokextError("invalid_value", f"`trainer.{key}` is tokext's to set", remedy)
        adapter: TypeAdapter[Any] = TypeAdapter(types[key], config=ConfigDict(arbitrary_types_allowed=True))
        try:
            arguments[key] = adapter.dump_python(adapter.validate_python(_typed(value)), mode="json")
        except ValidationError as error:
            raise TokextError(
                "invalid_value", f"`trainer.{key}` can't be {value!r}", f"{error.errors()[0]['msg']}."
            ) from None
    return arguments


def _typed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _typed(item) for key, item in value.items()}
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return value
