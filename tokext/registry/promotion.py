"""Moving the alias `ready`, so that it ends on the best version even when runs overlap.

MLflow can't set an alias on the condition that it hasn't moved, so a run may overwrite a better version unawares.
Each run therefore *stamps* the version after setting the alias, and then reads the stamps and the alias again. Of two
runs that overlap, the one that reads last sees both versions, and gives the alias to the better. No run waits for
another, so none can be blocked by one that was killed.
"""

import json
import uuid
from collections.abc import Callable
from functools import cached_property, reduce
from typing import Literal

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from tokext.artifacts import Check
from tokext.errors import TokextError
from tokext.registry.comparison import Contender, Ruling, challenge
from tokext.registry.history import owners_objection, record_move
from tokext.registry.lineage import nearest_trained
from tokext.registry.store import all_pages, unless_missing
from tokext.registry.versions import (
    CLEANED_TAG,
    DIGEST_TAG,
    DISPLACED_TAG,
    IDS_TAG,
    TRAINED_TAG,
    WAS_READY_TAG,
    ids_tag,
    pinned_uri,
)

# Tags of the registered model. Each ends in a version's number.
_STAMP = "tokext.promoted."
"""Renewed whenever the version is given `ready`, and removed once it has lost to another."""
_UNSETTLED = "tokext.promoting."
"""Stands while the version's run may have overwritten a better one. It holds the stamps that the run began with."""
_MAX_ROUNDS = 10


class Promotion:
    """One version's attempt on `ready`. Making it judges the version against the holder; `complete` moves the alias."""

    def __init__(self, challenger: Contender, margin: float | str) -> None:
        self._challenger, self._margin = challenger, margin
        self._client, self._name = challenger.client, challenger.version.name
        model = self._model()
        self._stamps_before = _stamps(model)
        self._holder = self._ready()  # after the stamps, so that a move which this misses shows as a new stamp
        self._holds_already = self._holder == challenger.number
        if self._holds_already and (interrupted := model.tags.get(_UNSETTLED + challenger.number)):
            self._stamps_before, self._holds_already = json.loads(interrupted), False
        self.ruling = self._judge()

    @cached_property
    def displaced(self) -> int | None:
        """The holder's number, if its token files would not be valid for the challenger."""
        if self._holder in ("", self._challenger.number):
            return None
        return None if self._challenger.keeps_ids_of(self._contender(self._holder).version) else int(self._holder)

    @cached_property
    def objections(self) -> list[Check]:
        """The failed check of a result that the model's owner has ruled out, if this is one."""
        challenger = self._challenger
        holder = self._contender(self._holder).version if self._holder else None
        digest = challenger.version.tags.get(DIGEST_TAG)
        ids = ids_tag(challenger.folder) if challenger.folder else challenger.version.tags.get(IDS_TAG, "")
        objection = owners_objection(self._client, self._name, digest, ids, holder)
        return [objection] if objection else []

    def judge_ids(self, keep_ids: bool | Literal["auto"]) -> tuple[Check, str | None]:
        """The gate `keep_ids`, and the URI of a version whose ids would change.

        Under `auto` it guards the holder's ids as far as they have been trained on.
        """
        if not keep_ids or not self._holder:
            detail = "no version holds `ready`" if keep_ids else "turned off"
            return Check(name="keep_ids", status="skip", detail=detail), None
        holder = self._contender(self._holder)
        guarded = self._trained_ids_of(holder) if keep_ids == "auto" else [holder.version]
        if not guarded:
            return Check(name="keep_ids", status="skip", detail=f"no id of version {self._holder} was trained"), None
        for version in guarded:
            if not self._challenger.keeps_ids_of(version):
                remedy = "extend that version or one trained from it, or set `gates.keep_ids=false`"
                detail = f"the ids of {pinned_uri(version)} would change; {remedy}"
                return Check(name="keep_ids", status="fail", detail=detail), pinned_uri(version)
        detail = f"every id of {pinned_uri(guarded[0])} keeps its token"
        return Check(name="keep_ids", status="pass", detail=detail), None

    def complete(self) -> Ruling:
        """Give the version `ready`, unless an overlapping run's is better. Returns the final ruling."""
        if self._holds_already:
            return self.ruling
        own = best = self._challenger.number
        for number in {own, self._holder or own}:  # the holder may have got the alias by hand
            _upsert(self._client.set_model_version_tag, self._name, number, WAS_READY_TAG, "true")
        if self.displaced:  # before the alias moves, so that no hand-off misses it
            self._client.set_model_version_tag(self._name, own, DISPLACED_TAG, str(self.displaced))
        _upsert(self._client.set_registered_model_tag, self._name, _UNSETTLED + own, json.dumps(self._stamps_before))
        rivals = {own}
        for _ in range(_MAX_ROUNDS):
            set_alias(self._client, self._name, "ready", best)
            _upsert(self._client.set_registered_model_tag, self._name, _STAMP + best, uuid.uuid4().hex[:12])
            if isinstance(self._margin, str):
                break
            rivals |= self._rivals()
            holder = self._ready()
            best = reduce(self._better, sorted({*rivals, holder or best}, key=int))
            if best == holder:
                break
        else:
            raise TokextError("registry_changed", f"other runs keep moving `ready` of {self._name}", "Run again.")
        for loser in {*rivals, self._holder or best} - {best}:
            forget_promotion(self._client, self._name, loser)
        self._client.delete_registered_model_tag(self._name, _UNSETTLED + own)
        if best == own and self._holder != own:
            previous = self._contender(self._holder).version if self._holder else None
            record_move(self._client, self._name, "run", int(own), previous, "it passed its gates")
        if best == own:
            return self.ruling
        metrics = challenge(self._challenger, self._contender(best), 0).metrics
        return Ruling("fail", f"version {best} took `ready` at the same time, and this one is no better", metrics)

    def _trained_ids_of(self, holder: Contender) -> list[ModelVersion]:
        """The versions whose ids were trained and live on in the holder, by descent or because it has the same ids."""
        nearest = nearest_trained(self._client, holder.version)
        query = f"name = '{self._name}' and tags.`{TRAINED_TAG}` = 'true'"
        trained = sorted(all_pages(self._client.search_model_versions, query), key=lambda each: -int(each.version))
        guarded = [nearest] if nearest else []
        for version in trained:
            try:
                is_kept = holder.keeps_ids_of(version)
            except TokextError:  # the holder's files are gone, so nothing shows that it gave these ids up
                is_kept = True
            if is_kept:
                guarded.append(version)
        return guarded

    def _judge(self) -> Ruling:
        if isinstance(self._margin, str):
            return Ruling("skip", "turned off")
        if not self._holder:
            return Ruling("skip", "no version holds `ready`")
        holder = self._contender(self._holder)
        if holder.version.tags.get(DIGEST_TAG, "") == self._challenger.version.tags.get(DIGEST_TAG):
            return Ruling("skip", f"the same checkpoint as version {holder.number}")
        return challenge(self._challenger, holder, self._margin)

    def _rivals(self) -> set[str]:
        """The versions stamped since this run began; while another run is unsettled, any that it may have displaced."""
        model, rivals = self._model(), set()
        unsettled = any(
            key.startswith(_UNSETTLED) and key != _UNSETTLED + self._challenger.number for key in model.tags
        )
        for number, stamp in _stamps(model).items():
            if stamp != self._stamps_before.get(number) or (unsettled and number != self._holder):
                with unless_missing():
                    rivals |= set() if CLEANED_TAG in self._contender(number).version.tags else {number}
        return rivals

    def _better(self, earlier: str, later: str) -> str:
        """The better of two versions, else the earlier. No margin: a moment's holder has no users."""
        old, new = self._contender(earlier), self._contender(later)
        return later if challenge(new, old, 0).status == "pass" and challenge(old, new, 0).status != "pass" else earlier

    def _model(self) -> RegisteredModel:
        with unless_missing():
            return self._client.get_registered_model(self._name)
        return RegisteredModel(self._name)

    def _ready(self) -> str:
        return str(self._model().aliases.get("ready", ""))

    def _contender(self, number: str) -> Contender:
        if number == self._challenger.number:
            return self._challenger
        return Contender(self._client, self._client.get_model_version(self._name, number))


def forget_promotion(client: MlflowClient, name: str, number: str) -> None:
    """Remove a version's marks, so that no overlapping run takes it for a rival and gives it `ready` back."""
    client.delete_registered_model_tag(name, _STAMP + number)
    client.delete_registered_model_tag(name, _UNSETTLED + number)


def set_alias(client: MlflowClient, name: str, alias: str, number: str) -> None:
    """Point an alias at a version, even if another run creates the alias at the same moment."""
    _upsert(client.set_registered_model_alias, name, alias, number)


def _upsert(write: Callable[..., None], *arguments: str) -> None:
    """MLflow looks a row up and then inserts it, which fails if another run has inserted it in between."""
    try:
        write(*arguments)
    except MlflowException as error:
        if error.error_code != "BAD_REQUEST":
            raise
        write(*arguments)


def _stamps(model: RegisteredModel) -> dict[str, str]:
    return {key.removeprefix(_STAMP): value for key, value in model.tags.items() if key.startswith(_STAMP)}
