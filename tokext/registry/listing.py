"""`tokext versions`: the registered versions with their aliases, ancestry and headline figures."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import RunData
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import RETENTION, TARGET
from tokext.config.corpus import CorpusConfig
from tokext.decision.compare import reduction_name
from tokext.decision.facts import language_name, retention_name, source_of
from tokext.errors import TokextError
from tokext.registry.history import Move, moves
from tokext.registry.lineage import failed_gates
from tokext.registry.store import all_pages
from tokext.registry.versions import (
    BASE_TAG,
    CLEANED_TAG,
    DIGEST_TAG,
    LANGUAGES_TAG,
    ORIGIN_TAG,
    PARENT_TAG,
    TRAINED_TAG,
    pinned_uri,
    run_data,
)

_REFERENCE_SCORE = re.compile(r"(?:base|parent)_(.+)(?<!_probe)_bpb")


def list_versions(client: MlflowClient, name: str | None) -> list[dict[str, Any]]:
    """A record for each version that tokext registered under `name`, or under any, oldest first."""
    found = all_pages(client.search_model_versions, f"name = '{name}'" if name else None)
    ours = sorted((each.name, int(each.version)) for each in found if DIGEST_TAG in each.tags)
    if name and not ours:
        cause = f"tokext registered nothing as {name}"
        raise TokextError("unknown_model_version", cause, "Run `tokext versions` with no name to list them all.")
    history = {model: moves(client, model) for model in {model for model, _ in ours}}
    # A search leaves the aliases out.
    return [_record(client, client.get_model_version(model, str(number)), history[model]) for model, number in ours]


def languages_of(client: MlflowClient, version: ModelVersion) -> list[str]:
    """The languages that a version and its ancestors were extended for. Older versions have only their run's key."""
    names = version.tags.get(LANGUAGES_TAG) or run_data(client, version).params.get("language", "")
    return [name for name in names.split(",") if name not in ("", "None")]


def retention_corpora_of(parameters: Mapping[str, str]) -> dict[str, CorpusConfig]:
    """The corpus of each retention text that a run's parameters name."""
    blocks: dict[str, dict[str, str]] = {}
    for parameter, value in parameters.items():
        found = re.fullmatch(r"retention_(?:corpus|corpora\.([^.]+))\.(\w+)", parameter)
        if found and value != "None":
            blocks.setdefault(found[1] or RETENTION, {})[found[2]] = value
    return {name: CorpusConfig.parse(block) for name, block in blocks.items()}


def _record(client: MlflowClient, version: ModelVersion, history: list[Move]) -> dict[str, Any]:
    tags, run, languages = version.tags, run_data(client, version), languages_of(client, version)
    base_model = tags.get(ORIGIN_TAG, tags.get(BASE_TAG))
    return {
        "model_uri": pinned_uri(version),
        "name": version.name,
        "version": int(version.version),
        "created": datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).isoformat(timespec="seconds"),
        "aliases": sorted(version.aliases),
        "ready_history": [
            move.model_dump(exclude={"previous_digest", "previous_ids"})
            for move in history
            if int(version.version) in (move.version, move.previous)
        ],
        "parent": tags.get(PARENT_TAG),
        "base_model": base_model,
        "kind": "trained" if TRAINED_TAG in tags else "extended",
        "cleaned": CLEANED_TAG in tags,
        "failed_gates": failed_gates(client, version),
        "languages": languages,
        "vocab_size": int(run.metrics.get("final_vocab_size", 0)) or None,
        **{key: run.metrics.get(key) for key in ("token_reduction", "target_bpb", "retention_bpb")},
        "measured_against": base_model if TRAINED_TAG in tags else tags.get(BASE_TAG),
        "texts": _figures_by_text(run, languages),
    }


def _figures_by_text(run: RunData, languages: list[str]) -> dict[str, dict[str, float | None]]:
    """A run's figures on each text that it scored, under the text's name for a reader."""
    metrics, figures = run.metrics, {}
    keys = {found[1] for found in map(_REFERENCE_SCORE.fullmatch, metrics) if found and f"{found[1]}_bpb" in metrics}
    for key in sorted(keys, key=lambda key: (key not in (TARGET, *languages), key)):
        own = {
            "bpb": metrics[f"{key}_bpb"],
            "base_bpb": metrics.get(f"base_{key}_bpb"),
        }
        if key in (TARGET, *languages):
            own["token_reduction"] = metrics.get(reduction_name(key))
        if key == RETENTION:
            corpus = retention_corpora_of(run.params).get(RETENTION)
            name = retention_name(source_of(corpus.as_configured()), languages) if corpus else "the text to keep"
        elif key == TARGET:
            if any(metrics[f"{other}_bpb"] == own["bpb"] for other in keys - {TARGET}):
                continue  # with several languages, or after training, it is also logged under its language
            name = language_name(run.params.get("language") or (languages or [TARGET])[-1])
        else:
            name = language_name(key)
        figures[name] = own
    return figures
