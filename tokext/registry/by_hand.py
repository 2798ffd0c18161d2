"""`tokext promote` and `tokext rollback`: the owner's moves of `ready`, which no later run undoes."""

from typing import Literal

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.config.versions import PromoteConfig, RollbackConfig
from tokext.errors import TokextError
from tokext.registry.comparison import Contender
from tokext.registry.descriptions import describe_model, note_on_version
from tokext.registry.history import Move, moves, record_move
from tokext.registry.lineage import require_sound, was_ready
from tokext.registry.promotion import forget_promotion, set_alias
from tokext.registry.store import all_pages, unless_missing
from tokext.registry.versions import DISPLACED_TAG, WAS_READY_TAG, require_files, resolve


def promote(client: MlflowClient, config: PromoteConfig) -> Move:
    """Give a version `ready`."""
    version = resolve(client, config.model)
    if not config.allow_failed:
        require_sound(client, version)
    return _move(client, version.name, "promote", version, _holder(client, version.name), config.reason)


def rollback(client: MlflowClient, config: RollbackConfig) -> Move:
    """Undo the move that gave `ready` to its holder. Undoing the first leaves no version with the alias."""
    holder = resolve(client, f"models:/{config.name}@ready")
    number = _predecessor(client, holder)
    version = None
    if number:
        with unless_missing():
            version = client.get_model_version(config.name, str(number))
        if not version:
            cause = f"version {number}, which held `ready` before, has been deleted"
            raise TokextError("unknown_model_version", cause, "Choose a version with `tokext promote`.")
    return _move(client, config.name, "rollback", version, holder, config.reason)


def _holder(client: MlflowClient, name: str) -> ModelVersion | None:
    with unless_missing():
        return client.get_model_version_by_alias(name, "ready")
    return None


def _predecessor(client: MlflowClient, holder: ModelVersion) -> int | None:
    """The version that held `ready` before this one, by the moves that no rollback has undone."""
    standing: list[Move] = []
    history = moves(client, holder.name)
    for move in history:
        if move.action != "rollback":
            standing += [move] if move.previous != move.version else []
        elif standing and standing[-1].version == move.previous:
            standing.pop()
    if standing:  # if the alias was last moved in MLflow itself, that is the move to undo
        return standing[-1].previous if standing[-1].version == int(holder.version) else standing[-1].version
    # The moves of earlier releases were not recorded.
    undone = {move.previous for move in history if move.action == "rollback"}
    versions = all_pages(client.search_model_versions, f"name = '{holder.name}'")
    earlier = [
        int(each.version) for each in versions if int(each.version) < int(holder.version) and was_ready(client, each)
    ]
    return max(set(earlier) - undone, default=None)


def _move(
    client: MlflowClient,
    name: str,
    action: Literal["promote", "rollback"],
    version: ModelVersion | None,
    holder: ModelVersion | None,
    reason: str,
) -> Move:
    if version:
        require_files(version)
        if holder and not Contender(client, version).keeps_ids_of(holder):  # so that a hand-off warns of token files
            client.set_model_version_tag(name, version.version, DISPLACED_TAG, str(holder.version))
    for each in filter(None, (version, holder)):
        client.set_model_version_tag(name, each.version, WAS_READY_TAG, "true")
    # The record comes first, so that a run which starts in between already finds it.
    move = record_move(client, name, action, int(version.version) if version else None, holder, reason)
    why = f": {reason}" if reason else "."
    if holder and move.previous != move.version:
        forget_promotion(client, name, str(holder.version))
        note_on_version(client, holder, f"{move.by} took ready from it on {move.at[:10]}{why}")
    if version:
        set_alias(client, name, "ready", version.version)
        note_on_version(client, version, f"{move.by} gave it ready on {move.at[:10]}{why}")
    else:
        client.delete_registered_model_alias(name, "ready")
    describe_model(client, name)
    return move
