"""Moving the alias `ready`, so that it ends on the best version even when runs overlap.

MLflow can't set an alias on the condition that it hasn't moved, so a run may overwrite a better version unawares.
Each run therefore *stamps* the version after setting the alias, and then reads the stamps and the alias again. Of two
runs that overlap, the one that reads last sees both versions, and gives the alias to the better. No run waits for
another, so none can be blocked by one that was killed.
"""

import json
import uuid
from collections.abc import Callable
from dataclasses import replace

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from tokext.errors import TokextError
from tokext.registry.comparison import Contender, Ruling, challenge
from tokext.registry.versions import DIGEST_TAG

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
        model = self._client.get_registered_model(self._name)
        self._stamps_before = _stamps(model)
        self._holder = self._ready()  # after the stamps, so that a move which this misses shows as a new stamp
        self._holds_already = self._holder == challenger.number
        if self._holds_already and (interrupted := model.tags.get(_UNSETTLED + challenger.number)):
            self._stamps_before, self._holds_already = json.loads(interrupted), False
        self.ruling = self._judge()

    def complete(self) -> Ruling:
        """Give the version `ready`, unless an overlapping run's is better. Returns the final ruling."""
        if self._holds_already:
            return self.ruling
        own = best = self._challenger.number
        _upsert(self._client.set_registered_model_tag, self._name, _UNSETTLED + own, json.dumps(self._stamps_before))
        rivals = {own}
        for _ in range(_MAX_ROUNDS):
            set_alias(self._client, self._name, "ready", best)
            _upsert(self._client.set_registered_model_tag, self._name, _STAMP + best, uuid.uuid4().hex[:12])
            if isinstance(self._margin, str):
                break
            stamps = _stamps(self._client.get_registered_model(self._name))
            rivals |= {number for number, stamp in stamps.items() if stamp != self._stamps_before.get(number)}
            holder = self._ready()
            best = holder or best
            for rival in sorted(rivals):
                best = rival if self._is_better(rival, best) else best
            if best == holder:
                break
        else:
            raise TokextError("registry_changed", f"other runs keep moving `ready` of {self._name}", "Run again.")
        for loser in {*rivals, self._holder or best} - {best}:
            self._client.delete_registered_model_tag(self._name, _STAMP + loser)
        self._client.delete_registered_model_tag(self._name, _UNSETTLED + own)
        if best == own:
            return self.ruling
        metrics = challenge(self._challenger, self._contender(best), 0).metrics
        return Ruling("fail", f"version {best} took `ready` at the same time, and this one is no better", metrics)

    def _judge(self) -> Ruling:
        if isinstance(self._margin, str):
            return Ruling("skip", "turned off")
        if not self._holder:
            return Ruling("skip", "no version holds `ready`")
        holder = self._contender(self._holder)
        if holder.version.tags.get(DIGEST_TAG) == self._challenger.version.tags[DIGEST_TAG]:
            return Ruling("skip", f"the same checkpoint as version {holder.number}")
        return challenge(self._challenger, holder, self._margin)

    def _is_better(self, first: str, second: str) -> bool:
        """The margin protects a holder's users, and a version that has held the alias for a moment has none."""
        if first == second:
            return False
        one, other = self._contender(first), self._contender(second)
        return challenge(one, other, 0).status == "pass" and challenge(other, one, 0).status != "pass"

    def _ready(self) -> str:
        return str(self._client.get_registered_model(self._name).aliases.get("ready", ""))

    def _contender(self, number: str) -> Contender:
        if number == self._challenger.number:
            return self._challenger
        return replace(self._challenger, version=self._client.get_model_version(self._name, number), measured_on=None)


def may_regain_ready(client: MlflowClient, version: ModelVersion) -> bool:
    """Whether the version lost `ready` without being compared, to a run that is still at work or was killed."""
    tags = client.get_registered_model(version.name).tags
    return f"{_STAMP}{version.version}" in tags and any(key.startswith(_UNSETTLED) for key in tags)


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
