"""`tokext versions`: the registered versions with their aliases, ancestry and headline figures."""

from typing import Any

from mlflow import MlflowClient
from mlflow.entities import RunData
from mlflow.entities.model_registry import ModelVersion

from tokext.errors import TokextError
from tokext.registry.store import all_pages, unless_missing
from tokext.registry.versions import (
    BASE_TAG,
    CLEANED_TAG,
    DIGEST_TAG,
    LANGUAGES_TAG,
    ORIGIN_TAG,
    PARENT_TAG,
    TRAINED_TAG,
    pinned_uri,
)


def list_versions(client: MlflowClient, name: str | None) -> list[dict[str, Any]]:
    """A record for each version that tokext registered under `name`, or under any, oldest first."""
    found = all_pages(client.search_model_versions, f"name = '{name}'" if name else None)
    ours = sorted((each.name, int(each.version)) for each in found if DIGEST_TAG in each.tags)
    if name and not ours:
        cause = f"tokext registered nothing as {name}"
        raise TokextError("unknown_model_version", cause, "Run `tokext versions` with no name to list them all.")
    # A search leaves the aliases out.
    return [_record(client, client.get_model_version(model, str(number))) for model, number in ours]


def run_data(client: MlflowClient, version: ModelVersion) -> RunData:
    """The parameters and metrics of the version's run. Empty if that run has been removed."""
    with unless_missing():
        return client.get_run(str(version.run_id)).data
    return RunData()


def languages_of(client: MlflowClient, version: ModelVersion) -> list[str]:
    """The languages that a version and its ancestors were extended for. Older versions have only their run's key."""
    names = version.tags.get(LANGUAGES_TAG) or run_data(client, version).params.get("language", "")
    return [name for name in names.split(",") if name not in ("", "None")]


def _record(client: MlflowClient, version: ModelVersion) -> dict[str, Any]:
    tags, metrics = version.tags, run_data(client, version).metrics
    return {
        "model_uri": pinned_uri(version),
        "name": version.name,
        "version": int(version.version),
        "aliases": sorted(version.aliases),
        "parent": tags.get(PARENT_TAG),
        "base_model": tags.get(ORIGIN_TAG, tags.get(BASE_TAG)),
        "kind": "trained" if TRAINED_TAG in tags else "extended",
        "cleaned": CLEANED_TAG in tags,
        "languages": languages_of(client, version),
        "vocab_size": int(metrics.get("final_vocab_size", 0)) or None,
        **{key: metrics.get(key) for key in ("token_reduction", "target_bpb", "retention_bpb")},
    }
