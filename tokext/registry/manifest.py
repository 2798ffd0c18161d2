"""`handoff.json`: what a pretraining job needs to know about a checkpoint. docs/pretraining.md shows it in use."""

from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import Checkpoint
from tokext.formats import FORMAT_VERSION
from tokext.registry.versions import HANDED_OFF_TAG, SCORE_TAG, pinned_uri


def build_manifest(
    version: ModelVersion, checkpoint: Checkpoint, digests: dict[str, str], path: Path
) -> dict[str, Any]:
    """The contents of `handoff.json` for `checkpoint`, whose files have `digests` and will be at `path`."""
    summary, folder = checkpoint.summary, str(path)
    return {
        "format_version": FORMAT_VERSION,
        "model_uri": pinned_uri(version),
        "hf_model_path": folder,
        "vocab_size": summary["vocab_size"],
        "padded_vocab_size": summary["padded_vocab_size"],
        "new_rows": summary["new_rows"],
        "token_dtype": "uint16" if summary["vocab_size"] <= 2**16 else "int32",
        # Old files then still name the same text, though without any new token.
        "old_token_files_valid": summary["arm"] == "add",
        "mlflow_run_id": version.run_id,
        "lineage": {key: value for key, value in version.tags.items() if key not in (HANDED_OFF_TAG, SCORE_TAG)},
        "sha256": digests,
        "megatron_bridge": {
            "hf_model_path": folder,
            "tokenizer": {
                "tokenizer_type": "HuggingFaceTokenizer",
                "tokenizer_model": folder,
                # Pretraining recipes turn this on, and then pad the tokenizer's size in place of `model.vocab_size`.
                "use_tokenizer_vocab_size": False,
            },
            "model": {"vocab_size": summary["padded_vocab_size"]},
        },
        "nemotron_data_prep": {"tokenizer": {"model": folder}},
        "hf_trainer": {
            # The Trainer updates weights in the type that they are loaded in, and 16 bits round a small step away.
            "model": {"pretrained_model_name_or_path": folder, "dtype": "float32"},
            "tokenizer": {"pretrained_model_name_or_path": folder},
            "arguments": {"bf16": True},
        },
    }
