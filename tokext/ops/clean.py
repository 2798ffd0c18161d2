"""Freeing the space of files that nothing needs. Records and metrics stay; files go, and dead runs are closed."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from uuid import UUID

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from zenml.client import Client
from zenml.enums import ExecutionStatus
from zenml.models import ArtifactVersionResponse, PipelineRunResponse
from zenml.orchestrators.publish_utils import publish_failed_pipeline_run
from zenml.utils import io_utils
from zenml.utils.pagination_utils import depaginate

from tokext.artifacts import Checkpoint, CleanReport, StoredCheckpoint
from tokext.config.clean import CleanConfig
from tokext.errors import TokextError
from tokext.ops import token_files
from tokext.registry import runs
from tokext.registry.lineage import ancestors, stored_ids, was_ready
from tokext.registry.store import all_pages
from tokext.registry.versions import (
    CHECKPOINT_ARTIFACT,
    CLEANED_TAG,
    DIGEST_TAG,
    HANDED_OFF_TAG,
    MODEL_URI_TAG,
    PARENT_TAG,
    TRAINED_TAG,
    file_sizes,
    files_of,
    local_path,
    pinned_uri,
)
from tokext.steps.caching import expire
from tokext.steps.support.mlflow_store import connect, require_zenml
from tokext.storage.staging import list_files
from tokext.storage.urls import redact


@dataclass(frozen=True)
class _Found:
    entry: StoredCheckpoint
    folder: Path | None
    """Where it is, if that is on this machine."""
    delete: Callable[[], None]


def clean(config: CleanConfig) -> CleanReport:
    """List the checkpoints, unfinished runs and token files with the reason to keep each; `delete` deletes the rest."""
    require_zenml()
    with connect() as client:
        versions = list(all_pages(client.search_model_versions))
        loose = _runs_with_loose_ends(client, versions)
        ours = [version for version in versions if DIGEST_TAG in version.tags and config.name in (None, version.name)]
        our_runs = [run for run in loose if config.name in (None, run.data.tags.get(runs.MODEL_NAME_TAG))]
        folders = token_files.named_folders(ours)
        _check_names(config, [*map(pinned_uri, ours), *map(_run_uri, our_runs), *folders])
        dead = {run.data.tags.get(runs.ZENML_RUN_TAG, "") for run in loose if _died(run, config)}
        digests = {tags.get(DIGEST_TAG) for tags in (*(v.tags for v in ours), *(run.data.tags for run in our_runs))}
        found = [
            *_versions(client, config, ours, versions, _in_use(dead)),
            *_runs(client, config, our_runs, versions),
            *_artifacts(client, config, digests, dead),
        ]
        going = {item.entry.name for item in found if not item.entry.kept_because}
        for entry in filter(None, (token_files.judge(client, each, config.release, going) for each in folders)):
            found.append(_Found(entry, None, partial(token_files.delete, client, entry.name)))
        unneeded = [item for item in found if not item.entry.kept_because]
        freed = _freed_bytes(unneeded)
        for item in unneeded if config.delete else ():
            item.delete()
    return CleanReport(deleted=config.delete, freed_bytes=freed, checkpoints=[item.entry for item in found])


def _runs_with_loose_ends(client: MlflowClient, versions: list[ModelVersion]) -> list[Run]:
    """The runs of tokext, deleted ones too, that are still open or that no version belongs to."""
    experiments = [each.experiment_id for each in all_pages(client.search_experiments, ViewType.ALL)]
    found = all_pages(client.search_runs, experiments, f"tags.`{runs.MODEL_NAME_TAG}` LIKE '%'", ViewType.ALL)
    registered = {version.run_id for version in versions}
    return [run for run in found if run.info.status == "RUNNING" or run.info.run_id not in registered]


def _check_names(config: CleanConfig, uris: list[str]) -> None:
    unknown = sorted(set(config.release) - set(uris))
    if unknown or (config.name and not uris):
        raise TokextError(
            "unknown_model_version",
            f"tokext registered nothing as {unknown[0] if unknown else config.name}",
            "Run `tokext clean` with no keys to list the versions.",
        )


def _run_uri(run: Run) -> str:
    return f"runs:/{run.info.run_id}"


def _died(run: Run, config: CleanConfig) -> bool:
    """Whether the run is over, whatever ZenML's status says."""
    return run.info.status == "KILLED" or _run_uri(run) in config.release or runs.was_killed(run)


def _in_use(dead: set[str]) -> dict[UUID, str | None]:
    """The artifacts of ZenML runs that are neither finished nor `dead`, with their content hashes."""
    unfinished = [status.value for status in ExecutionStatus if not status.is_finished]
    listed = [run for status in unfinished for run in depaginate(Client().list_pipeline_runs, status=status)]
    artifacts: list[ArtifactVersionResponse] = []
    for step in (step for run in listed if str(run.id) not in dead for step in run.steps.values()):
        artifacts += chain(*step.inputs.values(), *step.outputs.values())
    return {artifact.id: artifact.content_hash for artifact in artifacts}


def _runs(client: MlflowClient, config: CleanConfig, ours: list[Run], versions: list[ModelVersion]) -> Iterator[_Found]:
    """Runs that are still open, or whose checkpoint has no version: it was never registered, or has been deleted."""

    def is_open(run: Run) -> bool:
        return bool(run.info.status == "RUNNING" and run.info.lifecycle_stage == "active")

    def close(run: Run, zenml_run: PipelineRunResponse | None, leftover: ArtifactRepository | None) -> None:
        if leftover:
            leftover.delete_artifacts()
        if is_open(run):
            client.set_terminated(run.info.run_id, "KILLED")
        if zenml_run and not zenml_run.status.is_finished:
            publish_failed_pipeline_run(zenml_run.id)

    def reason(run: Run, zenml_run: PipelineRunResponse | None) -> str | None:
        if _run_uri(run) in config.release:
            return None
        if MODEL_URI_TAG in run.data.tags and run.data.tags[runs.MODEL_NAME_TAG] not in models:
            return "its model may be in another registry; if it was deleted, name the run in `release`"
        # A run that this ZenML doesn't know may be someone else's, on a shared MLflow server.
        has_ended = zenml_run.status.is_finished if zenml_run else run.info.status != "RUNNING"
        if has_ended or _died(run, config):
            return None
        return "it may still be running; if it died, name it in `release`"

    models = {model.name for model in all_pages(client.search_registered_models)}
    for run in ours:
        location = f"{run.info.artifact_uri}/{CHECKPOINT_ARTIFACT}"
        files = get_artifact_repository(location, tracking_uri=client.tracking_uri)
        is_registered = any(run.info.run_id in f"{version.run_id} {version.source}" for version in versions)
        sizes = {} if is_registered else file_sizes(files)
        if not sizes and not is_open(run):
            continue
        zenml_run = _zenml_run(run)
        entry = StoredCheckpoint(
            kind="run",
            name=_run_uri(run),
            location=redact(location),
            size_bytes=sum(sizes.values()),
            kept_because=reason(run, zenml_run),
        )
        leftover = files if sizes else None
        yield _Found(entry, local_path(location) if sizes else None, partial(close, run, zenml_run, leftover))


def _zenml_run(run: Run) -> PipelineRunResponse | None:
    """The pipeline run that an MLflow run records, if it has one and this ZenML knows it."""
    if runs.ZENML_RUN_TAG not in run.data.tags:
        return None
    return next(iter(Client().list_pipeline_runs(id=run.data.tags[runs.ZENML_RUN_TAG]).items), None)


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
        if pinned_uri(version) not in config.release:
            if HANDED_OFF_TAG in version.tags:
                return f"handed off on {version.tags[HANDED_OFF_TAG][:10]}, so a job may pin it"
            if TRAINED_TAG in version.tags:
                return "it was trained, so no run can build it again"
            if was_ready(client, version):
                return "it was once `ready`, so a job may pin it"
        return "a running run may give it an alias" if version.tags[DIGEST_TAG] in in_use.values() else None

    def needed_ancestors() -> dict[str, str]:
        """The reason to keep each ancestor of a version that is kept. `release` frees any but a parent."""
        listed = all_pages(client.search_model_versions)
        children = [each for each in listed if PARENT_TAG in each.tags and CLEANED_TAG not in each.tags]
        return {
            pinned_uri(ancestor): f"an ancestor of {pinned_uri(child)}"
            for child in filter(own_reason, children)
            for distance, ancestor in enumerate(ancestors(client, child))
            if distance == 0 or pinned_uri(ancestor) not in config.release
        }

    def reason(version: ModelVersion, needed: dict[str, str]) -> str | None:
        # A version that is copied to another model shares the original's files.
        related = (other for other in versions if other.run_id == version.run_id or other.source == version.source)
        twins = [other for other in related if other is not version and location(other) == location(version)]
        shared = f"shares its files with {pinned_uri(twins[0])}" if twins else None
        return own_reason(version) or needed.get(pinned_uri(version)) or shared

    def delete(version: ModelVersion) -> None:
        changed = reason(version, needed_ancestors())
        if changed:
            raise TokextError("registry_changed", f"{pinned_uri(version)} is needed now ({changed})", "Run again.")
        stored_ids(client, version)  # so that its token files can still be matched with other versions
        # The tag comes first, so that files that are half deleted never pass for a version.
        client.set_model_version_tag(version.name, version.version, CLEANED_TAG, datetime.now(UTC).isoformat())
        files_of(client, version).delete_artifacts()

    needed = needed_ancestors()
    for version in sorted(ours, key=lambda version: (version.name, int(version.version))):
        sizes = file_sizes(files_of(client, version))
        if sizes:
            entry = StoredCheckpoint(
                kind="version",
                name=pinned_uri(version),
                location=redact(location(version)),
                size_bytes=sum(sizes.values()),
                kept_because=reason(version, needed),
            )
            yield _Found(entry, local_path(location(version)), partial(delete, version))


def _artifacts(client: MlflowClient, config: CleanConfig, digests: set[str | None], dead: set[str]) -> Iterator[_Found]:
    """The checkpoints in the active artifact store. With `config.name`, only those that have one of `digests`."""
    zenml, in_use = Client(), _in_use(dead)
    store = zenml.active_stack.artifact_store
    latest = _cached_versions(client)

    def is_ours(artifact: ArtifactVersionResponse) -> bool:
        """A user's own step may return a `Checkpoint` too, and no run of ours could build that again."""
        if artifact.data_type.import_path != f"{Checkpoint.__module__}.{Checkpoint.__name__}":
            return False
        if not artifact.producer_step_run_id:
            return artifact.content_hash in digests
        step = zenml.get_run_step(artifact.producer_step_run_id).spec.source
        return step.module.startswith("tokext.steps.") and (not config.name or artifact.content_hash in digests)

    def delete(artifact: ArtifactVersionResponse) -> None:
        if artifact.id in _in_use(dead):
            raise TokextError("registry_changed", f"a run has begun to use the artifact {artifact.id}", "Run again.")
        if artifact.producer_step_run_id:
            expire(zenml.get_run_step(artifact.producer_step_run_id))
        store.rmtree(artifact.uri)

    query = {"artifact_store_id": store.id, "data_type": f"contains:{Checkpoint.__name__}", "hydrate": True}
    for artifact in depaginate(zenml.list_artifact_versions, **query):
        if not is_ours(artifact) or not store.exists(artifact.uri):
            continue
        reason = None
        if artifact.id in in_use:
            reason = "a running run uses it"
        elif artifact.content_hash in latest:
            reason = f"the cache of {latest[artifact.content_hash]}"
        entry = StoredCheckpoint(
            kind="artifact",
            name=str(artifact.id),
            location=redact(artifact.uri),
            size_bytes=store.size(artifact.uri) or 0,
            kept_because=reason,
        )
        yield _Found(entry, None if io_utils.is_remote(artifact.uri) else Path(artifact.uri), partial(delete, artifact))


def _cached_versions(client: MlflowClient) -> dict[str | None, str]:
    """By digest, the versions without whose artifacts a run on unchanged data would build or train a model again."""
    cached = {}
    for model in all_pages(client.search_registered_models):
        if "candidate" in model.aliases:
            candidate = client.get_model_version(model.name, str(model.aliases["candidate"]))
            cached[candidate.tags.get(DIGEST_TAG)] = f"models:/{model.name}@candidate"
        query = f"name = '{model.name}' and tags.`{TRAINED_TAG}` = 'true'"
        for trained in client.search_model_versions(query, max_results=1, order_by=["version_number DESC"]):
            cached[trained.tags.get(DIGEST_TAG)] = pinned_uri(trained)
    return cached


def _freed_bytes(items: list[_Found]) -> int:
    links: Counter[tuple[int, int]] = Counter()
    stats: dict[tuple[int, int], os.stat_result] = {}
    for folder in filter(None, (item.folder for item in items)):
        for stat in ((folder / name).stat() for name in list_files(folder)):
            links[stat.st_dev, stat.st_ino] += 1
            stats[stat.st_dev, stat.st_ino] = stat
    local = sum(stat.st_size for inode, stat in stats.items() if links[inode] == stat.st_nlink)
    return local + sum(item.entry.size_bytes for item in items if not item.folder)
