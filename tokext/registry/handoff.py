"""From a registered version to a plain folder that a pretraining job can read."""

import logging
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tokext.artifacts import Checkpoint
from tokext.config.handoff import HandoffConfig
from tokext.errors import TokextError
from tokext.formats import read_json
from tokext.registry.lineage import compatible, require_sound
from tokext.registry.manifest import REPLAY_TEXT, build_manifest, fetch_replay, with_recipe, with_token_files
from tokext.registry.mlflow_model import MLFLOW_FILES
from tokext.registry.store import all_pages, connect
from tokext.registry.versions import (
    DIGEST_TAG,
    DISPLACED_TAG,
    HANDED_OFF_TAG,
    checkpoint_sizes,
    damaged,
    files_of,
    pinned_uri,
    require_files,
    require_ours,
    resolve,
)
from tokext.storage.digests import file_digests, json_digest
from tokext.storage.disk import require_space
from tokext.storage.paths import home, output_path
from tokext.storage.staging import staged_folder, write_report
from tokext.token_files.manifest import BLEND_JSON
from tokext.tokenizer.digest import read_bpe

logger = logging.getLogger(__name__)

_CHECKPOINT = "checkpoint"
_SETTINGS = "handoff.json"


def handoff(config: HandoffConfig, tracking_uri: str | None = None) -> dict[str, Any]:
    """Copy a version to `output_dir/checkpoint` and check it. Returns `handoff.json`, which is written beside it."""
    with connect(tracking_uri) as client:
        version = resolve(client, config.model)
        require_ours(version)
        if not config.allow_failed:
            require_sound(client, version)
        folder = output_path(config.output_dir or home() / "handoff" / version.name / str(version.version))
        # Looked at before its manifest is, so that a hand-off which appears in between is refused and not replaced.
        was_filled = any(folder.glob("*"))
        digests = _digests_if_held(folder, version)
        _mark_handed_off(client, version)
        try:
            if not digests:
                _fetch(client, version, folder, replace=was_filled)
        except TokextError as error:
            # Each node of a job may ask for the same version in a shared folder.
            if error.name != "output_dir_not_empty" or not (digests := _digests_if_held(folder, version)):
                raise
        manifest = read_json(folder / _SETTINGS)
        if digests:  # an earlier release may have written other settings, and versions may have been added
            current = _manifest(client, version, folder / _CHECKPOINT, digests, folder)
            if current != manifest and os.access(folder, os.W_OK):
                _write_settings(folder, current, manifest)
            manifest = current
    for warning in manifest["warnings"]:
        logger.warning("%s", warning)
    logger.info(
        "%s: %s tokens; store token ids as %s. More in %s.",
        manifest["model_uri"],
        f"{manifest['vocab_size']:,}",
        manifest["token_dtype"],
        folder / _SETTINGS,
    )
    return dict(manifest)


def _digests_if_held(folder: Path, version: ModelVersion) -> dict[str, str] | None:
    """The digest of each file, if the folder has this version whole.

    Another version is refused, since a job may be reading it. So is a changed file, since a job may have saved it.
    """
    manifest = read_json(folder / _SETTINGS) if (folder / _SETTINGS).exists() else None
    if not isinstance(manifest, dict) or "model_uri" not in manifest:
        return None
    held = manifest["model_uri"]
    if held != pinned_uri(version) or json_digest(manifest.get("sha256")) != version.tags[DIGEST_TAG]:
        other = f"{held}, not {pinned_uri(version)}" if held != pinned_uri(version) else f"another registry's {held}"
        remedy = "Ask for that version to go on with it, or choose another `output_dir`."
        raise TokextError("output_dir_not_empty", f"{folder} holds {other}", remedy)
    digests = file_digests(folder / _CHECKPOINT)
    for name, digest in digests.items():
        if digest != manifest["sha256"].get(name):
            cause = f"{folder / _CHECKPOINT / name} is not part of {held} as it was handed off"
            remedy = "If a job saved it, move its files elsewhere. Otherwise delete it, or choose another `output_dir`."
            raise TokextError("output_dir_not_empty", cause, remedy)
    return digests if digests == manifest["sha256"] else None


def _fetch(client: MlflowClient, version: ModelVersion, folder: Path, *, replace: bool) -> None:
    require_files(version)
    with staged_folder(folder, "handoff", replace=replace) as staging:
        digests = _download(client, version, staging / _CHECKPOINT)
        fetch_replay(client, version, staging)
        earlier = read_json(folder / _SETTINGS) if (folder / _SETTINGS).exists() else {}
        if (folder / BLEND_JSON).exists():
            shutil.copyfile(folder / BLEND_JSON, staging / BLEND_JSON)
        _write_settings(staging, _manifest(client, version, staging / _CHECKPOINT, digests, folder), earlier)


def _write_settings(folder: Path, manifest: dict[str, Any], earlier: dict[str, Any]) -> None:
    """Write `handoff.json`, and its `blend` as `blend.json`. A `blend.json` that the user wrote or edited stays."""
    blend = folder / BLEND_JSON
    if not blend.exists() or read_json(blend) == earlier.get("blend"):
        if "blend" in manifest:
            write_report(str(blend), manifest["blend"])
        else:
            blend.unlink(missing_ok=True)
    write_report(str(folder / _SETTINGS), manifest)


def _manifest(
    client: MlflowClient, version: ModelVersion, checkpoint: Path, digests: dict[str, str], folder: Path
) -> dict[str, Any]:
    versions = list(all_pages(client.search_model_versions, f"name = '{version.name}'"))
    valid = {int(each.version) for each in compatible(client, read_bpe(checkpoint), versions)}
    # Token files may exist for the last holder of `ready`, and for any earlier version that a job fetched.
    used = {int(each.version) for each in versions if HANDED_OFF_TAG in each.tags}
    used = {number for number in used if number < int(version.version)}
    used |= {int(version.tags[DISPLACED_TAG])} if DISPLACED_TAG in version.tags else set()
    path = folder / _CHECKPOINT
    manifest = build_manifest(version, Checkpoint(checkpoint), digests, path, sorted(valid), sorted(used - valid))
    replay = folder / REPLAY_TEXT if checkpoint.with_name(REPLAY_TEXT).exists() else None
    return with_recipe(with_token_files(manifest, version), checkpoint, replay)


def _download(client: MlflowClient, version: ModelVersion, destination: Path) -> dict[str, str]:
    """Copy the version's files and check them. Returns the digest of each."""
    files = files_of(client, version)
    sizes = checkpoint_sizes(files)
    require_space([(destination, sum(sizes.values()), "the checkpoint")])
    destination.mkdir()
    if sizes:
        # A copy even on a local store: a job that wrote into a hard link would alter the registered version.
        files.download_artifacts("", str(destination))
    for path in filter(Path.exists, (destination / name for name in MLFLOW_FILES)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    digests = file_digests(destination)
    if json_digest(digests) != version.tags[DIGEST_TAG]:
        raise damaged(version, files)
    return digests


def _mark_handed_off(client: MlflowClient, version: ModelVersion) -> None:
    """A job pins the version's number, and needs its files long after the alias has moved on."""
    try:
        client.set_model_version_tag(version.name, version.version, HANDED_OFF_TAG, datetime.now(UTC).isoformat())
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise
        logger.warning("You may not tag %s, so only an alias keeps it from `tokext clean`.", pinned_uri(version))
