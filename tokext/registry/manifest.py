"""`handoff.json`: what a pretraining job needs to know about a checkpoint. docs/pretraining.md shows it in use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import Checkpoint
from tokext.decision.facts import remake_token_files
from tokext.formats import FORMAT_VERSION
from tokext.registry.lineage import failing_loaders
from tokext.registry.versions import HANDED_OFF_TAG, IDS_TAG, PARENT_TAG, SCORE_TAG, pinned_uri
from tokext.tokenizer.digest import read_bpe, tokenizer_digest
from tokext.tokenizer.portability import SUBCLASS_FILE

_WRITTEN_LATER = (HANDED_OFF_TAG, SCORE_TAG, IDS_TAG)
_MEND = "Run the pipeline again: with the same vocabulary, the result takes `ready` with no gain"


def build_manifest(
    version: ModelVersion,
    checkpoint: Checkpoint,
    digests: dict[str, str],
    path: Path,
    compatible: Sequence[int] = (),
    stale: Sequence[int] = (),
) -> dict[str, Any]:
    """The contents of `handoff.json` for `checkpoint`, whose files have `digests` and will be at `path`.

    The token files of the versions `compatible` are valid for it. Those of `stale` may exist, and are not.
    """
    summary, folder = checkpoint.summary, str(path)
    warnings = [remake_token_files(stale)] if stale else []
    warnings += [f"{limit}. {_MEND}." for limit in failing_loaders(checkpoint.path)]
    trust = {"trust_remote_code": True} if (checkpoint.path / SUBCLASS_FILE).exists() else {}
    return {
        "format_version": FORMAT_VERSION,
        "model_uri": pinned_uri(version),
        "parent": version.tags.get(PARENT_TAG),
        "hf_model_path": folder,
        "vocab_size": summary["vocab_size"],
        "padded_vocab_size": summary["padded_vocab_size"],
        "new_rows": summary["new_rows"],
        "token_dtype": "uint16" if summary["vocab_size"] <= 2**16 else "int32",
        # Old files then still name the same text, though without any new token.
        "old_token_files_valid": summary["arm"] == "add" and not stale,
        "tokenizer_digest": tokenizer_digest(read_bpe(checkpoint.path)),
        "compatible_versions": list(compatible),
        "warnings": warnings,
        "mlflow_run_id": version.run_id,
        "lineage": {key: value for key, value in version.tags.items() if key not in _WRITTEN_LATER},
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
            "tokenizer": {"pretrained_model_name_or_path": folder, **trust},
            "arguments": {"bf16": True},
        },
    }
