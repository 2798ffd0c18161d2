"""Which folders of token files the registry's versions still need.

They lie in the user's own `output_dir`, where a job may read them with no hand-off, so none goes unless it is released.
"""

import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import StoredCheckpoint
from tokext.errors import TokextError
from tokext.registry.lineage import compatible
from tokext.registry.manifest import recorded_folders
from tokext.registry.store import all_pages
from tokext.registry.versions import CLEANED_TAG, DIGEST_TAG, fetch_tokenizer, pinned_uri
from tokext.token_files.folder import TokenFolder
from tokext.token_files.manifest import BLEND_JSON, TOKENS_JSON
from tokext.tokenizer.digest import read_bpe


def named_folders(versions: Iterable[ModelVersion]) -> list[str]:
    """The folders of token files that any of the versions names."""
    return sorted({folder for version in versions for folder in recorded_folders(version).values()})


def judge(
    client: MlflowClient, folder: str, release: Collection[str], going: Collection[str]
) -> StoredCheckpoint | None:
    """The folder's entry once the versions in `going` are deleted. None if it holds no token files any more."""
    try:
        sizes = TokenFolder(folder).sizes()
        if TOKENS_JSON not in sizes:
            return None
        shards = TokenFolder(folder).manifest().shard_names
    except TokextError as error:  # such as a bucket that this user may not read
        size, reason = 0, error.cause
    else:
        size = sum(
            size for name, size in sizes.items() if name in (TOKENS_JSON, BLEND_JSON) or Path(name).stem in shards
        )
        unreleased = "a job may read them; if none does, name this folder in `release`"
        reason = _need(client, folder, going) or ("" if folder in release else unreleased)
    return StoredCheckpoint(
        kind="token_files", name=folder, location=folder, size_bytes=size, kept_because=reason or None
    )


def delete(client: MlflowClient, folder: str) -> None:
    """Delete a folder's token files, unless a version has come to need them since they were judged."""
    reason = _need(client, folder, ())
    if reason:
        raise TokextError("registry_changed", f"{folder} is needed now ({reason})", "Run again.")
    TokenFolder(folder).remove()


def _need(client: MlflowClient, folder: str, going: Collection[str]) -> str | None:
    """Which kept version's hand-off names the folder, itself or through `compatible_versions`."""
    versions = [version for version in all_pages(client.search_model_versions) if DIGEST_TAG in version.tags]
    naming = [version for version in versions if folder in recorded_folders(version).values()]
    kept = [version for version in versions if CLEANED_TAG not in version.tags and pinned_uri(version) not in going]
    for version in kept:
        if version in naming:
            return f"the hand-off of {pinned_uri(version)} names them"
    for version in kept:
        relatives = [each for each in naming if each.name == version.name]
        if relatives and _may_read(client, version, relatives):
            return f"{pinned_uri(version)} may train on them"
    return None


def _may_read(client: MlflowClient, version: ModelVersion, others: list[ModelVersion]) -> bool:
    """Whether token files of any of the `others` are valid for the version. Yes, where that can't be told."""
    with tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
        is_whole = fetch_tokenizer(client, version, Path(scratch))
        return not is_whole or bool(compatible(client, read_bpe(Path(scratch)), others))
