"""What a pretraining job needs to know about a checkpoint that is handed to it."""

from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import Checkpoint
from tokext.formats import FORMAT_VERSION
from tokext.registry.versions import HANDED_OFF_TAG, SCORE_TAG, pinned_uri


def build_manifest(
    version: ModelVersion, checkpoint: Checkpoint, digests: dict[str, str], path: Path
) -> dict[str, Any]:
    """`path` is where the checkpoint will be."""
    summary = checkpoint.summary
    return {
        "format_version": FORMAT_VERSION,
        "model_uri": pinned_uri(version),
        "hf_model_path": str(path),
        **{key: summary[key] for key in ("vocab_size", "padded_vocab_size", "new_rows")},
        "token_dtype": "uint16" if summary["vocab_size"] <= 2**16 else "int32",
        # Old files then still name the same text, though without any new token.
        "old_token_files_valid": summary["arm"] == "add",
        "mlflow_run_id": version.run_id,
        "lineage": {key: value for key, value in version.tags.items() if key not in (HANDED_OFF_TAG, SCORE_TAG)},
        "sha256": digests,
        "megatron_bridge": {
            "hf_model_path": str(path),
            "tokenizer": {"tokenizer_type": "HuggingFaceTokenizer", "tokenizer_model": str(path)},
            # Stated, so that Megatron doesn't pad the tokenizer's size to some other number of rows.
            "model": {"vocab_size": summary["padded_vocab_size"]},
        },
        "hf_trainer": {
            "model": {"pretrained_model_name_or_path": str(path), "dtype": summary["dtype"]},
            "tokenizer": {"pretrained_model_name_or_path": str(path)},
        },
    }
