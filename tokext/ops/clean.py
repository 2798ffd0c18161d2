"""Freeing the space of checkpoints that nothing needs. Records and metrics stay; only files go."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import UUID

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from zenml.client import Client
from zenml.enums import ExecutionStatus
from zenml.models import ArtifactVersionResponse
from zenml.utils import io_utils
from zenml.utils.pagination_utils import depaginate

from tokext.artifacts import Checkpoint, CleanReport, StoredCheckpoint
from tokext.config.clean import CleanConfig
from tokext.errors import TokextError
from tokext.registry.versions import (
    CLEANED_TAG,
    DIGEST_TAG,
    HANDED_OFF_TAG,
    file_sizes,
    files_of,
    local_path,
    pinned_uri,
)
from tokext.steps.support.mlflow_store import connect
from tokext.storage.staging import list_files
from tokext.storage.urls import redact


@dataclass(frozen=True)
class _Found:
    entry: StoredCheckpoint
    folder: Path | None
    """Where it is, if that is on this machine."""
    delete: Callable[[], None]


def clean(config: CleanConfig) -> CleanReport:
    """List the stored checkpoints with the reason to keep each; with `delete`, delete those that have none."""
    with connect() as client:
        versions = list(_pages(client.search_model_versions))
        ours = [version for version in versions if DIGEST_TAG in version.tags and config.name in (None, version.name)]
        _check_names(config, ours)
        in_use = _in_use()
        found = [*_versions(client, config, ours, versions, in_use), *_artifacts(client, config, ours, in_use)]
        unneeded = [item for item in found if not item.entry.kept_because]
        freed = _freed_bytes(unneeded)
        for item in unneeded if config.delete else ():
            item.delete()
    return CleanReport(deleted=config.delete, freed_bytes=freed, checkpoints=[item.entry for item in found])


def _check_names(config: CleanConfig, ours: list[ModelVersion]) -> None:
    unknown = sorted(set(config.release) - set(map(pinned_uri, ours)))
    if unknown or (config.name and not ours):
        raise TokextError(
            "unknown_model_version",
            f"tokext registered nothing as {unknown[0] if unknown else config.name}",
            "Run `tokext clean` with no keys to list the versions.",
        )


def _in_use() -> dict[UUID, str | None]:
    """The artifacts of runs that haven't finished, with their content hashes."""
    unfinished = [status.value for status in ExecutionStatus if not status.is_finished]
    runs = [run for status in unfinished for run in depaginate(Client().list_pipeline_runs, status=status)]
    artifacts: list[ArtifactVersionResponse] = []
    for step in (step for run in runs for step in run.steps.values()):
        artifacts += chain(*step.inputs.values(), *step.outputs.values())
    return {artifact.id: artifact.content_hash for artifact in artifacts}


def _versions(
    client: MlflowClient,
    config: CleanConfig,
    ours: list[ModelVersion],
    versions: list[ModelVersion],
    in_use: dict[UUID, str | None],
) -> Iterator[_Found]:
    def location(version: ModelVersion) -> str:
        return str(client.get_model_version_download_uri(version.name, version.version))

    def own_reason(listed: ModelVersion) -> str | None:
        version = client.get_model_version(listed.name, listed.version)  # a search leaves the aliases out
        if version.aliases:
            return f"has the alias {', '.join(sorted(version.aliases))}"
        if HANDED_OFF_TAG in version.tags and pinned_uri(version) not in config.release:
            return f"handed off on {version.tags[HANDED_OFF_TAG][:10]}, so a job may pin it"
        return "a running run may give it an alias" if version.tags[DIGEST_TAG] in in_use.values() else None

    def reason(version: ModelVersion) -> str | None:
        # A version that is copied to another model shares the original's files.
        related = (other for other in versions if other.run_id == version.run_id or other.source == version.source)
        twins = [other for other in related if other is not version and location(other) == location(version)]
        return own_reason(version) or (f"shares its files with {pinned_uri(twins[0])}" if twins else None)

    def delete(version: ModelVersion) -> None:
        if changed := reason(version):
            raise TokextError("registry_changed", f"{pinned_uri(version)} is needed now ({changed})", "Run again.")
        # The tag comes first, so that files that are half deleted never pass for a version.
        client.set_model_version_tag(version.name, version.version, CLEANED_TAG, datetime.now(UTC).isoformat())
        files_of(client, version).delete_artifacts()

    for version in sorted(ours, key=lambda version: (version.name, int(version.version))):
        if sizes := file_sizes(files_of(client, version)):
            entry = StoredCheckpoint(
                kind="version",
                name=pinned_uri(version),
                location=redact(location(version)),
                size_bytes=sum(sizes.values()),
                kept_because=reason(version),
            )
            yield _Found(entry, local_path(location(version)), partial(delete, version))


def _artifacts(
    client: MlflowClient, config: CleanConfig, ours: list[ModelVersion], in_use: dict[UUID, str | None]
) -> Iterator[_Found]:
    zenml = Client()
    store = zenml.active_stack.artifact_store
    digests = {version.tags[DIGEST_TAG] for version in ours}
    # Without its artifact, a run on unchanged data would build the checkpoint again.
    latest = {
        client.get_model_version(model.name, str(model.aliases["candidate"])).tags.get(DIGEST_TAG): model.name
        for model in _pages(client.search_registered_models)
        if "candidate" in model.aliases
    }

    def delete(artifact: ArtifactVersionResponse) -> None:
        if artifact.id in _in_use():
            raise TokextError("registry_changed", f"a run has begun to use the artifact {artifact.id}", "Run again.")
        if artifact.producer_step_run_id:
            zenml.update_step_run(artifact.producer_step_run_id, cache_expires_at=artifact.created)
        store.rmtree(artifact.uri)

    query = {"artifact_store_id": store.id, "data_type": f"contains:{Checkpoint.__name__}", "hydrate": True}
    for artifact in depaginate(zenml.list_artifact_versions, **query):
        is_ours = artifact.data_type.import_path == f"{Checkpoint.__module__}.{Checkpoint.__name__}"
        if not is_ours or (config.name and artifact.content_hash not in digests) or not store.exists(artifact.uri):
            continue
        reason = None
        if artifact.id in in_use:
            reason = "a running run uses it"
        elif artifact.content_hash in latest:
            reason = f"the cache of models:/{latest[artifact.content_hash]}@candidate"
        entry = StoredCheckpoint(
            kind="artifact",
            name=str(artifact.id),
            location=redact(artifact.uri),
            size_bytes=store.size(artifact.uri) or 0,
            kept_because=reason,
        )
        yield _Found(entry, None if io_utils.is_remote(artifact.uri) else Path(artifact.uri), partial(delete, artifact))


def _freed_bytes(items: list[_Found]) -> int:
    links: Counter[tuple[int, int]] = Counter()
    stats: dict[tuple[int, int], os.stat_result] = {}
    for folder in filter(None, (item.folder for item in items)):
        for stat in ((folder / name).stat() for name in list_files(folder)):
            links[stat.st_dev, stat.st_ino] += 1
            stats[stat.st_dev, stat.st_ino] = stat
    local = sum(stat.st_size for inode, stat in stats.items() if links[inode] == stat.st_nlink)
    return local + sum(item.entry.size_bytes for item in items if not item.folder)


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page
