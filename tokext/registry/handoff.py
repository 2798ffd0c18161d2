"""From a registered version to a plain folder that a pretraining job can read."""

import logging
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tokext.artifacts import Checkpoint
from tokext.config.handoff import HandoffConfig
from tokext.errors import TokextError
from tokext.formats import check_format, read_json, write_json
from tokext.registry.manifest import build_manifest
from tokext.registry.store import connect, home, is_missing
from tokext.registry.versions import (
    CLEANED_TAG,
    DIGEST_TAG,
    FORMAT_TAG,
    HANDED_OFF_TAG,
    file_sizes,
    files_of,
    pinned_uri,
)
from tokext.storage.digests import file_digests, folder_digest, json_digest
from tokext.storage.disk import require_space
from tokext.storage.staging import staged_folder
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_MODEL_URI = re.compile(r"models:/(?P<name>\w[\w.-]*)(?:@(?P<alias>[\w-]+)|/(?P<version>\d+))")
_CHECKPOINT = "checkpoint"
_MANIFEST = "handoff.json"


def handoff(config: HandoffConfig, tracking_uri: str | None = None) -> dict[str, Any]:
    """Copy the version's files to `output_dir/checkpoint` and check them. Returns `handoff.json`, written beside it."""
    with connect(tracking_uri) as client:
        version = _resolve(client, config.model)
        if DIGEST_TAG not in version.tags:
            raise TokextError(
                "unknown_model_version", f"tokext didn't register {config.model}", "Fetch it with MLflow."
            )
        check_format({"format_version": int(version.tags[FORMAT_TAG])}, config.model)
        default = home() / "handoff" / version.name / str(version.version)
        folder = Path(config.output_dir or default).expanduser().resolve()
        _mark_handed_off(client, version)
        if not _holds(folder, version):
            if CLEANED_TAG in version.tags:
                raise TokextError(
                    "version_cleaned",
                    f"`tokext clean` deleted the files of {pinned_uri(version)}",
                    f"Run the pipeline again with the parameters of MLflow run {version.run_id}.",
                )
            with staged_folder(folder, "handoff") as staging:
                digests = _download(client, version, staging / _CHECKPOINT)
                manifest = build_manifest(version, Checkpoint(staging / _CHECKPOINT), digests, folder / _CHECKPOINT)
                write_json(staging / _MANIFEST, manifest)
    manifest = read_json(folder / _MANIFEST)
    logger.info(
        "%s: %s tokens; store token ids as %s. More in %s.",
        manifest["model_uri"],
        f"{manifest['vocab_size']:,}",
        manifest["token_dtype"],
        folder / _MANIFEST,
    )
    return dict(manifest)


def _resolve(client: MlflowClient, uri: str) -> ModelVersion:
    parts = _MODEL_URI.fullmatch(uri)
    if not parts:
        raise TokextError(
            "invalid_model_uri", f"can't read `{uri}`", "Write models:/NAME@ALIAS or models:/NAME/VERSION."
        )
    try:
        if parts["alias"]:
            return client.get_model_version_by_alias(parts["name"], parts["alias"])
        return client.get_model_version(parts["name"], parts["version"])
    except MlflowException as error:
        if not is_missing(error):
            raise
    known = [f"models:/{model.name}@{alias}" for model in client.search_registered_models() for alias in model.aliases]
    raise TokextError(
        "unknown_model_version",
        f"{uri} is not in the registry at {redact(client.tracking_uri)}",
        f"It has {', '.join(known[:20]) or 'no version with an alias'}. Only a run that passes its gates sets `ready`.",
    )


def _holds(folder: Path, version: ModelVersion) -> bool:
    """Whether the folder has this version, whole. Another version is refused: a job may be reading it."""
    manifest = read_json(folder / _MANIFEST) if (folder / _MANIFEST).exists() else None
    if not isinstance(manifest, dict) or "model_uri" not in manifest:
        return False
    if manifest["model_uri"] != pinned_uri(version):
        raise TokextError(
            "output_dir_not_empty",
            f"{folder} holds {manifest['model_uri']}, not {pinned_uri(version)}",
            f"Ask for {manifest['model_uri']} to go on with it, or choose another `output_dir`.",
        )
    in_place = manifest.get("hf_model_path") == str(folder / _CHECKPOINT)
    return bool(in_place and folder_digest(folder / _CHECKPOINT) == version.tags[DIGEST_TAG])


def _download(client: MlflowClient, version: ModelVersion, destination: Path) -> dict[str, str]:
    """Returns the digest of each file."""
    files = files_of(client, version)
    sizes = file_sizes(files)
    require_space([(destination, sum(sizes.values()), "the checkpoint")])
    destination.mkdir()
    if sizes:
        # A copy even on a local store: a job that wrote into a hard link would alter the registered version.
        files.download_artifacts("", str(destination))
    digests = file_digests(destination)
    if json_digest(digests) != version.tags[DIGEST_TAG]:
        raise TokextError(
            "checkpoint_corrupt",
            f"the files of {pinned_uri(version)} at {redact(files.artifact_uri)} are not the ones that were registered",
            "Restore them, or delete the version and run the pipeline again.",
        )
    return digests


def _mark_handed_off(client: MlflowClient, version: ModelVersion) -> None:
    """A job pins the version's number, and needs its files long after the alias has moved on."""
    try:
        client.set_model_version_tag(version.name, version.version, HANDED_OFF_TAG, datetime.now(UTC).isoformat())
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise
        logger.warning("You may not tag %s, so only an alias keeps it from `tokext clean`.", pinned_uri(version))
