"""Who moved `ready`, when and why, and the results that the model's owner has ruled out.

Each move is a tag of its own on the registered model, so that two writers can't lose each other's.
"""

import getpass
import os
import uuid
from datetime import UTC, datetime
from typing import Literal

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import Check, Record
from tokext.config.model_names import parse_model_uri
from tokext.registry.lineage import stored_ids
from tokext.registry.runs import MODEL_NAME_TAG
from tokext.registry.store import all_pages, unless_missing
from tokext.registry.versions import DIGEST_TAG, IDS_TAG, MODEL_URI_TAG

_MOVE_TAG = "tokext.ready_move."
OWNERS_GATE = "owners_choice"


class Move(Record):
    """One move of `ready`."""

    at: str
    by: str
    action: Literal["run", "promote", "rollback"]
    reason: str
    version: int | None
    """The one that has the alias afterwards, if any."""
    previous: int | None
    previous_digest: str | None = None
    previous_ids: str | None = None
    """With `previous_digest`, what the previous version was, which must be known after its deletion too."""


def record_move(
    client: MlflowClient,
    name: str,
    action: Literal["run", "promote", "rollback"],
    version: int | None,
    previous: ModelVersion | None,
    reason: str,
) -> Move:
    """Add a move to the model's history, under the MLflow login or else the system's user."""
    loser = previous if previous and int(previous.version) != version else None
    move = Move(
        at=datetime.now(UTC).isoformat(timespec="microseconds"),
        by=_user(),
        action=action,
        reason=reason,
        version=version,
        previous=int(previous.version) if previous else None,
        previous_digest=loser.tags.get(DIGEST_TAG) if loser else None,
        previous_ids=stored_ids(client, loser) if loser else None,
    )
    client.set_registered_model_tag(name, _MOVE_TAG + uuid.uuid4().hex[:12], move.model_dump_json())
    return move


def moves(client: MlflowClient, name: str) -> list[Move]:
    """The model's history, oldest first."""
    tags: dict[str, str] = {}
    with unless_missing():
        tags = client.get_registered_model(name).tags
    found = [Move.model_validate_json(value) for key, value in tags.items() if key.startswith(_MOVE_TAG)]
    return sorted(found, key=lambda move: move.at)


def owners_objection(
    client: MlflowClient, name: str, digest: str | None, ids: str, holder: ModelVersion | None
) -> Check | None:
    """The check that fails for a result from which the owner has taken `ready`, or which they have deleted.

    A result is known by its checkpoint's `digest`, or by its `ids` unless the holder has the same, since a run on
    another machine or release may not repeat the weights to the bit.
    """
    if holder and digest and holder.tags.get(DIGEST_TAG) == digest:
        return None
    has_own_ids = not holder or holder.tags.get(IDS_TAG) != ids
    history = moves(client, name)
    by_digest = [move for move in history if digest and move.previous_digest == digest]
    by_ids = [move for move in history if has_own_ids and move.previous_ids == ids]
    # Only the last loss counts: a result that a run displaced must have been given the alias again before.
    for move in [*by_digest[-1:], *by_ids[-1:]]:
        if move.action != "run":
            took = f"{move.by} took `ready` from this result, version {move.previous}, on {move.at[:10]}"
            return _objection(f"{took}: {move.reason}" if move.reason else took)
    return deletion_objection(client, name, digest) if digest else None


def deletion_objection(client: MlflowClient, name: str, digest: str) -> Check | None:
    """The check that fails if a version with this checkpoint was deleted, which its run shows since it outlives it."""
    created = client.get_registered_model(name).creation_timestamp
    present = {str(each.version): each for each in all_pages(client.search_model_versions, f"name = '{name}'")}
    promoted = [present.get(str(move.version)) for move in moves(client, name) if move.action == "promote"]
    if any(each and each.tags.get(DIGEST_TAG) == digest for each in promoted):
        return None
    experiments = [each.experiment_id for each in all_pages(client.search_experiments, ViewType.ALL)]
    query = f"tags.`{MODEL_NAME_TAG}` = '{name}' and tags.`{DIGEST_TAG}` = '{digest}'"
    for run in all_pages(client.search_runs, experiments, query, ViewType.ALL):
        uri = run.data.tags.get(MODEL_URI_TAG)
        if uri and (run.info.end_time or 0) >= created and parse_model_uri(uri).version not in present:
            return _objection(f"this result was version {parse_model_uri(uri).version}, which has been deleted")
    return None


def _objection(detail: str) -> Check:
    return Check(name=OWNERS_GATE, status="fail", detail=detail)


def _user() -> str:
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
