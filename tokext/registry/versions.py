"""Registered versions: adding a checkpoint once, and finding and checking its files."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import urlparse

from mlflow import MlflowClient
from mlflow.entities import RunData
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path

from tokext.config.model_names import parse_model_uri
from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION, check_format
from tokext.registry.mlflow_model import MLFLOW_FILES, write_mlflow_model
from tokext.registry.store import unless_missing
from tokext.storage.digests import file_digest, file_digests, folder_digest, json_digest
from tokext.storage.disk import require_space
from tokext.storage.urls import redact
from tokext.storage.weight_files import is_weight_file
from tokext.tokenizer.digest import read_bpe, tokenizer_digest

logger = logging.getLogger(__name__)

DIGEST_TAG = "tokext.checkpoint_digest"
FORMAT_TAG = "tokext.format_version"
TOKENIZER_TAG = "tokext.tokenizer_digest"
HANDED_OFF_TAG = "tokext.handed_off"
SCORE_TAG = "tokext.last_score"
CLEANED_TAG = "tokext.cleaned"
BASE_TAG, BASE_REVISION_TAG = "base.model_id", "base.revision"
ORIGIN_TAG, ORIGIN_REVISION_TAG = "origin.model_id", "origin.revision"
"""Of a version with a parent: the base of its first ancestor."""
PARENT_TAG = "tokext.parent"
TRAINED_TAG = "tokext.trained"
LANGUAGES_TAG = "tokext.languages"
IDS_TAG = "tokext.ids"
"""The number of ids and their `tokenizer_digest`. `TOKENIZER_TAG` is a digest of files."""
DISPLACED_TAG = "tokext.displaced_ids_of"
"""The number of a version with other ids, from which this one took `ready`."""
FAILED_TAG = "tokext.failed_gates"
"""A JSON list of the gates that the version failed when it was last judged."""
WAS_READY_TAG = "tokext.was_ready"
MODEL_URI_TAG = "tokext.model_uri"
"""Of a run: the version that it registered, or found to be the same."""
CHECKPOINT_ARTIFACT = "checkpoint"


def local_path(uri: str) -> Path | None:
    """The path of an artifact's URI, or None if it is not on this machine."""
    return Path(local_file_uri_to_path(uri)) if urlparse(uri).scheme in ("", "file") else None


def shown_uri(uri: str) -> str:
    """An artifact's URI as people are shown it: a path if it is local, and never with credentials."""
    return redact(str(local_path(uri) or uri))


def pinned_uri(version: ModelVersion) -> str:
    """The URI `models:/NAME/VERSION`, which keeps its meaning when aliases move."""
    return f"models:/{version.name}/{version.version}"


def resolve(client: MlflowClient, uri: str) -> ModelVersion:
    """The version that a `models:/` URI names."""
    name, alias, number = parse_model_uri(uri)
    with unless_missing():
        return client.get_model_version_by_alias(name, alias) if alias else client.get_model_version(name, str(number))
    known = [f"models:/{model.name}@{alias}" for model in client.search_registered_models() for alias in model.aliases]
    raise TokextError(
        "unknown_model_version",
        f"{uri} is not in the registry at {redact(client.tracking_uri)}",
        f"It has {', '.join(known[:20]) or 'no version with an alias'}. Only a run that passes its gates sets `ready`.",
    )


def run_data(client: MlflowClient, version: ModelVersion) -> RunData:
    """The parameters and metrics of the version's run. Empty if that run has been removed."""
    with unless_missing():
        return client.get_run(str(version.run_id)).data
    return RunData()


def files_of(client: MlflowClient, version: ModelVersion) -> ArtifactRepository:
    """The artifact repository whose root is the version's checkpoint."""
    location = client.get_model_version_download_uri(version.name, version.version)
    return get_artifact_repository(location, tracking_uri=client.tracking_uri)


def file_sizes(files: ArtifactRepository, folder: str | None = None) -> dict[str, int]:
    """The bytes of each file under a repository's folder, by relative path."""
    sizes = {}
    for entry in files.list_artifacts(folder):
        sizes.update(file_sizes(files, entry.path) if entry.is_dir else {entry.path: entry.file_size or 0})
    return sizes


def checkpoint_sizes(files: ArtifactRepository) -> dict[str, int]:
    """`file_sizes` of a version's checkpoint alone, without the files that are there for MLflow."""
    return {name: size for name, size in file_sizes(files).items() if name.split("/")[0] not in MLFLOW_FILES}


def require_ours(version: ModelVersion) -> None:
    """Refuse a version that tokext didn't register, or whose format is newer than this release's."""
    if DIGEST_TAG not in version.tags:
        cause = f"tokext didn't register {pinned_uri(version)}"
        raise TokextError("unknown_model_version", cause, "Fetch it with MLflow.")
    check_format({"format_version": int(version.tags[FORMAT_TAG])}, pinned_uri(version))


def require_files(version: ModelVersion) -> None:
    """Refuse a version that isn't tokext's, or that has been cleaned."""
    require_ours(version)
    if CLEANED_TAG in version.tags:
        raise TokextError(
            "version_cleaned",
            f"`tokext clean` deleted the files of {pinned_uri(version)}",
            "Run `tokext register` on its folder again."
            if TRAINED_TAG in version.tags
            else f"Run the pipeline again with the parameters of MLflow run {version.run_id}.",
        )


def damaged(version: ModelVersion, files: ArtifactRepository) -> TokextError:
    """The error for a version whose files don't have its digest."""
    return TokextError(
        "checkpoint_corrupt",
        f"the files of {pinned_uri(version)} at {redact(files.artifact_uri)} are not the ones that were registered",
        "Restore them, or run the pipeline again to register the checkpoint anew.",
    )


def fetch_tokenizer(client: MlflowClient, version: ModelVersion, folder: Path) -> bool:
    """Copy all but the weights, since `config.json` bears on how a tokenizer loads. False if it isn't as registered."""
    if TOKENIZER_TAG not in version.tags:
        return False
    files = files_of(client, version)
    for name in checkpoint_sizes(files):
        if not is_weight_file(name):
            files.download_artifacts(name, str(folder))
    return bool(folder_digest(folder) == version.tags[TOKENIZER_TAG])


def ids_tag(folder: Path) -> str:
    """The value of `IDS_TAG` for a checkpoint."""
    bpe = read_bpe(folder)
    return f"{len(bpe)}:{tokenizer_digest(bpe)}"


def check_same_base(client: MlflowClient, name: str, model_id: str) -> None:
    """Refuse a name whose last version has another base: two folders can have one name, and share its aliases."""
    for latest in client.search_model_versions(f"name = '{name}'", max_results=1, order_by=["version_number DESC"]):
        other = latest.tags.get(ORIGIN_TAG) or latest.tags.get(BASE_TAG, model_id)
        if other != model_id:
            raise TokextError(
                "registered_name_taken",
                f"the registered model {name} was made from {other}, not {model_id}",
                f"Set `registry.name`: to a new name, or to {name} if it is the same base.",
            )


def register(
    client: MlflowClient, name: str, run_id: str, digest: str, fetch: Callable[[], Path], lineage: Mapping[str, str]
) -> tuple[ModelVersion, bool]:
    """The version that holds the checkpoint, and whether it is new. `fetch` is called only for a new one."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    query = f"name = '{name}' and tags.`{DIGEST_TAG}` = '{digest}'"
    for version in client.search_model_versions(query, order_by=["version_number DESC"]):
        if CLEANED_TAG not in version.tags:
            if _stored_digest(client, version) == digest:
                return version, False
            logger.warning("The files of %s are missing or damaged, so it is not used again.", pinned_uri(version))
    folder = fetch()
    digests = file_digests(folder)
    if json_digest(digests) != digest:
        raise TokextError(
            "checkpoint_corrupt",
            f"the files in {folder} have changed since they were verified",
            "Delete that folder and run the pipeline again.",
        )
    # MLflow keeps files of its own, so that the version outlives the pruning of ZenML's artifacts.
    source = f"{client.get_run(run_id).info.artifact_uri}/{CHECKPOINT_ARTIFACT}"
    destination = local_path(source)
    if destination:
        shutil.rmtree(destination, ignore_errors=True)  # left by an earlier attempt of this run
        links = [folder / file for file in digests if (folder / file).is_symlink()]
        require_space([(destination, sum(link.stat().st_size for link in links), "the checkpoint")])
        shutil.copytree(folder, destination, copy_function=_link_weights)
    else:
        client.log_artifacts(run_id, str(folder), CHECKPOINT_ARTIFACT)
    with tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
        write_mlflow_model(folder, Path(scratch), run_id)
        client.log_artifacts(run_id, scratch, CHECKPOINT_ARTIFACT)
    small_files = {file: value for file, value in digests.items() if not is_weight_file(file)}
    tags = {**lineage, DIGEST_TAG: digest, TOKENIZER_TAG: json_digest(small_files), FORMAT_TAG: str(FORMAT_VERSION)}
    return client.create_model_version(name, source, run_id=run_id, tags=tags | {IDS_TAG: ids_tag(folder)}), True


def _stored_digest(client: MlflowClient, version: ModelVersion) -> str | None:
    """The digest of the files as they are now. MLflow keeps no checksums, so remote files are fetched one by one."""
    with unless_missing():
        files, digests = files_of(client, version), {}
        folder = local_path(files.artifact_uri)
        if folder:
            return folder_digest(folder, checkpoint_sizes(files))
        for name, size in checkpoint_sizes(files).items():
            with tempfile.TemporaryDirectory(prefix="tokext-") as scratch:
                require_space([(Path(scratch), size, f"checking {pinned_uri(version)}")])
                digests[name] = file_digest(Path(files.download_artifacts(name, scratch)))
        return json_digest(digests)
    return None


def _link_weights(source: str, destination: str) -> None:
    """A hard link saves a second copy of the weights. Small files and linked ones, which others edit, are copied."""
    if is_weight_file(source) and not Path(source).is_symlink():
        try:
            os.link(source, destination)
        except OSError:  # another file system
            shutil.copyfile(source, destination)
    else:
        shutil.copyfile(source, destination)
