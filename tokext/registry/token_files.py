"""The token files that were written for a registered version. A tag holds their folders, by language."""

import json
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.errors import TokextError
from tokext.token_files.blend import blends_of, dataset_settings
from tokext.token_files.folder import TokenFolder
from tokext.token_files.manifest import TokenFiles

TOKEN_FILES_TAG = "tokext.token_files"
_HANDED_OFF_FIELDS = {"path", "dtype", "documents", "tokens", "blend", "validation_blend"}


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
