"""`handoff.json`: what a pretraining job needs to know about a checkpoint, and about the token files of its version."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import Checkpoint
from tokext.config.train import TrainOptions
from tokext.decision.facts import remake_token_files
from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION
from tokext.formats.summaries import new_row_ranges
from tokext.registry.descriptions import DESCRIPTION_TAG, NOTES_TAG
from tokext.registry.lineage import failing_loaders
from tokext.registry.store import unless_missing
from tokext.registry.versions import HANDED_OFF_TAG, IDS_TAG, PARENT_TAG, SCORE_TAG, pinned_uri
from tokext.token_files.blend import blends_of, dataset_settings
from tokext.token_files.folder import TokenFolder
from tokext.token_files.manifest import TokenFiles
from tokext.tokenizer.digest import read_bpe, tokenizer_digest
from tokext.tokenizer.portability import SUBCLASS_FILE

_WRITTEN_LATER = (HANDED_OFF_TAG, SCORE_TAG, IDS_TAG, DESCRIPTION_TAG, NOTES_TAG)
_MEND = "Run the pipeline again: with the same vocabulary, the result takes `ready` with no gain"
REPLAY_TEXT = "replay.jsonl"
_ASSUMED_TOKENS, _WARMUP_SHARE = 10**9, 0.05
TOKEN_FILES_TAG = "tokext.token_files"
_HANDED_OFF_FIELDS = {"path", "dtype", "documents", "tokens", "blend", "validation_blend"}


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
    if summary["arm"] != "add":
        warnings.append("Token files of the base are not valid for this version, since some of its ids are reused.")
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
        "new_row_ranges": new_row_ranges(summary),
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


def store_replay(client: MlflowClient, version: ModelVersion, texts: Sequence[str]) -> None:
    """Keep the replay text that a version was trained with, for a hand-off to another trainer."""
    if texts:
        lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
        client.log_text(str(version.run_id), lines, REPLAY_TEXT)


def fetch_replay(client: MlflowClient, version: ModelVersion, folder: Path) -> None:
    """Copy the version's replay text into the folder, if it has one."""
    with unless_missing():
        if REPLAY_TEXT in (file.path for file in client.list_artifacts(str(version.run_id))):
            client.download_artifacts(str(version.run_id), REPLAY_TEXT, str(folder))


def with_recipe(manifest: dict[str, Any], checkpoint: Path, replay: Path | None) -> dict[str, Any]:
    """`handoff.json` with the rates that `train` would take for all layers and one pass over the token files.

    They stand apart from the trainers' settings, which a job combines with rates of its own.
    """
    from tokext.checkpoint.layout import is_output  # these import torch
    from tokext.checkpoint.weights import Weights
    from tokext.training.recipe import choose_recipe

    files = manifest["token_files"].values()
    tokens = sum(each["tokens"] for each in files) or _ASSUMED_TOKENS
    summary, weights, options = Checkpoint(checkpoint).summary, Weights(checkpoint), TrainOptions(layers="all")
    tables = [name for name in summary["vocabulary_tensors"] if len(weights.tensors[name].shape) == 2]
    head = next((name for name in tables if is_output(name)), tables[0])
    recipe = choose_recipe(options, weights.view(head), tokens, tokens)
    rates = {"learning_rate": recipe.learning_rate, "new_rows_learning_rate": recipe.new_rows_learning_rate}
    return manifest | {
        "recipe": {
            **rates,
            "tokens": tokens,
            "tokens_per_step": recipe.batch_size * recipe.sequence_length,
            "replay_share": options.replay.share,
            "replay_text": replay and str(replay),
            "hf_trainer": {"learning_rate": recipe.learning_rate, "warmup_steps": _WARMUP_SHARE, "adam_beta2": 0.95},
            "megatron_bridge": {
                "optimizer": {"lr": recipe.learning_rate, "decoupled_lr": recipe.new_rows_learning_rate}
            },
        }
    }


def recorded_folders(version: ModelVersion) -> dict[str, str]:
    """By language, the folder or URL of the token files that were written for a version."""
    return dict(json.loads(version.tags.get(TOKEN_FILES_TAG, "{}")))


def record_folders(client: MlflowClient, name: str, number: str, folders: Mapping[str, str]) -> None:
    """Note on a version where each language's token files are, once this process too has found them whole."""
    for folder in folders.values():
        TokenFolder(folder).manifest()  # a pod's own disk is gone with the pod
    earlier = recorded_folders(client.get_model_version(name, number))
    client.set_model_version_tag(name, number, TOKEN_FILES_TAG, json.dumps(earlier | dict(folders)))


def with_token_files(manifest: dict[str, Any], version: ModelVersion) -> dict[str, Any]:
    """`handoff.json` with the version's token files by language, and a warning for any that can't be used now.

    The trainers' settings get them only if all are sound, so that no job trains on a part of its languages.
    """
    found: dict[str, TokenFiles] = {}
    warnings = []
    for language, folder in recorded_folders(version).items():
        try:
            files = TokenFolder(folder).manifest()
        except TokextError as error:
            warnings.append(f"The {language} token files are left out: {error.cause}.")
            continue
        if files.tokenizer_digest != manifest["tokenizer_digest"]:
            warnings.append(f"The {language} token files are left out: {folder} now holds another tokenizer's ids.")
            continue
        found[language] = files
        if files.outdated:
            remedy = "Run the pipeline again and hand off its version, or use `tokext tokenize`."
            warnings.append(f"The {language} token files are in no blend: {files.outdated}. {remedy}")
    named = {language: files.model_dump(include=_HANDED_OFF_FIELDS) for language, files in found.items()}
    manifest = manifest | {"token_files": named, "warnings": [*manifest["warnings"], *warnings]}
    if warnings or not found:
        return manifest
    return _with_blend(manifest, list(found.values()))


def _with_blend(manifest: dict[str, Any], folders: list[TokenFiles]) -> dict[str, Any]:
    blends = blends_of(folders)
    bridge = manifest["megatron_bridge"] | {"dataset": dataset_settings(blends)}
    eos_token = folders[0].other_eos_token
    if eos_token:
        # Megatron takes EOS for a document's end, and blanks out a pad token that isn't EOS, as Qwen's end of text is.
        bridge["tokenizer"] = bridge["tokenizer"] | {"hf_tokenizer_kwargs": {"eos_token": eos_token}}
    return manifest | {"blend": blends, "megatron_bridge": bridge}
