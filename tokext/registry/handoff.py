"""From a registered version to a plain folder that a pretraining job can read."""

import logging
import re
import shutil
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tokext.artifacts import Checkpoint
from tokext.config.handoff import HandoffConfig
from tokext.digests import folder_digest
from tokext.errors import TokextError
from tokext.outputs import FORMAT_VERSION, check_format, read_json, staged_folder, write_json
from tokext.redact import redact
from tokext.registry.store import connect, home, is_missing
from tokext.registry.versions import DIGEST_TAG, FORMAT_TAG, local_path

logger = logging.getLogger(__name__)

_MODEL_URI = re.compile(r"models:/(?P<name>\w[\w.-]*)(?:@(?P<alias>[\w-]+)|/(?P<version>\d+))")
_CHECKPOINT = "checkpoint"
_MANIFEST = "handoff.json"


def handoff(config: HandoffConfig) -> dict[str, Any]:
    """Copy the version's files to `output_dir/checkpoint` and check them. Returns `handoff.json`, written beside it."""
    with connect() as client:
        version = _resolve(client, config.model)
        if DIGEST_TAG not in version.tags:
            raise TokextError(
                "unknown_model_version", f"tokext didn't register {config.model}", "Fetch it with MLflow."
            )
        check_format({"format_version": int(version.tags[FORMAT_TAG])}, config.model)
        default = home() / "handoff" / version.name / str(version.version)
        folder = Path(config.output_dir or default).expanduser().resolve()
        if not _holds(folder, version):
            with staged_folder(folder, "handoff") as staging:
                _download(client, version, staging / _CHECKPOINT)
                write_json(staging / _MANIFEST, _manifest(version, Checkpoint(staging / _CHECKPOINT), folder))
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
    if not (folder / _MANIFEST).exists():
        return False
    manifest = read_json(folder / _MANIFEST)
    return (manifest["model_uri"], manifest["hf_model_path"]) == (_pinned_uri(version), str(folder / _CHECKPOINT)) and (
        folder_digest(folder / _CHECKPOINT) == version.tags[DIGEST_TAG]
    )


def _download(client: MlflowClient, version: ModelVersion, destination: Path) -> None:
    source = client.get_model_version_download_uri(version.name, version.version)
    if not (local := local_path(source)):
        downloaded = download_artifacts(source, dst_path=str(destination.parent), tracking_uri=client.tracking_uri)
        Path(downloaded).rename(destination)
    elif local.is_dir():
        shutil.copytree(local, destination)
    if not destination.is_dir() or folder_digest(destination) != version.tags[DIGEST_TAG]:
        raise TokextError(
            "checkpoint_corrupt",
            f"the files of {_pinned_uri(version)} at {redact(source)} are not the ones that were registered",
            "Restore them, or delete the version and run the pipeline again.",
        )


def _pinned_uri(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def _manifest(version: ModelVersion, checkpoint: Checkpoint, folder: Path) -> dict[str, Any]:
    summary = checkpoint.summary
    return {
        "format_version": FORMAT_VERSION,
        "model_uri": _pinned_uri(version),
        "hf_model_path": str(folder / _CHECKPOINT),
        **{key: summary[key] for key in ("vocab_size", "padded_vocab_size", "new_rows")},
        "token_dtype": "uint16" if summary["vocab_size"] <= 2**16 else "int32",
        # Old files then still name the same text, though without any new token.
        "old_token_files_valid": summary["arm"] == "add",
        "mlflow_run_id": version.run_id,
        "lineage": dict(version.tags),
    }
