"""Which of the files beside a model's weights are part of it, and which are other copies of it or a trainer's."""

import re
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import PurePosixPath

from tokext.formats.training import TRAIN_SUMMARY
from tokext.storage.staging import MANIFEST
from tokext.storage.weight_files import INDEX_SUFFIX, is_weight_file

# Formats that only other runtimes read, and the names of whole models in the formats that side modules use too.
_OTHER_FORMATS = (
    *("*.onnx", "*.onnx_data", "*.onnx.data", "*.gguf", "*.ggml", "ggml-*", "*.tflite", "*.nemo", "*.h5", "*.msgpack"),
    *("*.ot", "*.npz", "*.distcp", "*.mlmodel", "*.pte", "*.engine", "*.litertlm", "*.task", "*.llamafile"),
    *("consolidated*", "openvino_*", "params_shard_*"),
)
_MAIN_WEIGHTS = (
    *("model.safetensors*", "model.*.safetensors", "model-*-of-*", "model.bin", "model.pt", "model.pth"),
    *("model.ckpt*", "pytorch_model*", f"*{INDEX_SUFFIX}"),
)
# These describe weights in other formats, or belong to the run that trained the base.
_RECORDS = (
    *("params.json", "*.sha256", "checklist.chk", "*imatrix*", "MLmodel", "registered_model_meta", MANIFEST),
    *("trainer_state.json", "training_args.bin", "optimizer.pt", "optimizer.bin", "scheduler.pt", "scheduler.bin"),
    *("scaler.pt", "rng_state*", "events.out.tfevents.*", "adapter_config.json", "*.jsonl*", "*.parquet", "*.arrow"),
    TRAIN_SUMMARY,
)
_EXPORT_FOLDERS = (
    *("original", "onnx", "openvino", "coreml", "metal", "gguf", "mlx", "*.mlpackage", "*.mlmodelc"),
    *("checkpoint*", "global_step*", "runs", "logs", "wandb", "mlruns", "data", "__pycache__", ".*"),
)
_EXPORT_SIGNS = (*_OTHER_FORMATS, "params.json", "trainer_state.json", "adapter_config.json", MANIFEST)
_DRAFT = re.compile(r"(?<![a-z])(medusa|eagle|draft(er)?|mtp|nextn|speculator)(?![a-z])", re.IGNORECASE)


def matches(name: str, patterns: Collection[str]) -> bool:
    """Whether the last part of a relative path matches one of the globs."""
    return any(fnmatch(PurePosixPath(name).name, pattern) for pattern in patterns)


def folder_of_file(name: str) -> str:
    """The folder that holds a relative path; `.` at the top."""
    return str(PurePosixPath(name).parent)


def folders_of(name: str) -> list[str]:
    """The folders that a relative path lies in, the innermost first. The model's own folder is not among them."""
    return [str(parent) for parent in PurePosixPath(name).parents[:-1]]


def side_names(names: Collection[str], modules: Collection[str] = ()) -> list[str]:
    """Those of a model's files that, by their names, are not its weights, an export of them or a trainer's.

    A folder that holds an export is left out whole, unless it is one of `modules`, which the model is known to load.
    """
    holding_exports = {folder_of_file(name) for name in names if matches(name, _EXPORT_SIGNS)}
    exports = {folder for folder in holding_exports if folder not in modules and not is_draft(folder)}
    kept = []
    for name in sorted(names):
        is_main = "/" not in name and matches(name, _MAIN_WEIGHTS) and not is_draft(name)
        in_export = in_export_folder(name) or not exports.isdisjoint(folders_of(name))
        if not (is_main or in_export or matches(name, (".*", *_OTHER_FORMATS, *_RECORDS))):
            kept.append(name)
    return kept


def is_draft(name: str) -> bool:
    """Whether a path is named after a draft head for speculative decoding."""
    return _DRAFT.search(name) is not None


def is_export(name: str) -> bool:
    """Whether a file of this name can hold a model's weights for some runtime. A trainer's state can't."""
    return (is_weight_file(name) or matches(name, _OTHER_FORMATS)) and not matches(name, _RECORDS)


def in_export_folder(name: str) -> bool:
    """Whether the file lies in a folder whose name alone marks it as an export's or a trainer's."""
    return any(matches(folder, _EXPORT_FOLDERS) for folder in folders_of(name))
