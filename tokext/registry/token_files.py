"""The token files that were written for a registered version. A tag holds their folders, by language."""

import json
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.errors import TokextError
from tokext.token_files.folder import TokenFolder

TOKEN_FILES_TAG = "tokext.token_files"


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
    """`handoff.json` with the version's token files by language, and a warning for any that can't be used now."""
    found, warnings = {}, []
    for language, folder in recorded_folders(version).items():
        try:
            files = TokenFolder(folder).manifest()
        except TokextError as error:
            warnings.append(f"The {language} token files are left out: {error.cause}.")
            continue
        if files.tokenizer_digest == manifest["tokenizer_digest"]:
            found[language] = files.model_dump(include={"path", "dtype", "documents", "tokens", "blend"})
        else:
            warnings.append(f"The {language} token files are left out: {folder} now holds another tokenizer's ids.")
    return manifest | {"token_files": found, "warnings": [*manifest["warnings"], *warnings]}
