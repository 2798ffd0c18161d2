"""The texts that a version was measured on. They are stored with its run, so that later figures compare."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import Role
from tokext.errors import TokextError
from tokext.measurements import EvalSet, EvalText, Measurement
from tokext.registry.store import unless_missing
from tokext.storage.digests import json_digest

# Each tag holds the digest of a file, which is also its name.
TEXTS_TAG, _RETENTION_TAG = "tokext.evaluation_texts", "tokext.retention_texts"
_FOLDER = "evaluation_texts"


@dataclass(frozen=True)
class EvaluationText:
    """Documents that a version was measured on, their language, and the tokens that it spent on them."""

    language: str
    documents: list[str]
    tokens: int
    inherited: bool = False
    """Whether only an ancestor was extended for it, so that it has nothing to gain."""
    cap: int = 0
    """The limit that the user set on its documents, if any."""

    def as_eval_text(self, model_uri: str, role: Role) -> EvalText:
        """The text as one that a later run is measured on."""
        source = {"path": model_uri, "samples": self.cap}
        return EvalText(documents=self.documents, role=role, language=self.language, source=source)


def language_texts(texts: EvalSet, measurement: Measurement) -> dict[str, EvaluationText]:
    """The texts of a result's own languages and of those that it inherits, with the tokens that it spends on each."""
    stored = {}
    for key, text in texts.texts.items():
        if text.role in ("target", "inherited"):
            tokens = sum(measurement.counts[key].tokens)
            stored[key] = EvaluationText(text.language, text.documents, tokens, text.role == "inherited", text.cap)
    return stored


def store_texts(client: MlflowClient, version: ModelVersion, texts: EvalSet, measurement: Measurement) -> None:
    """Keep the texts that a version was measured on, unless it has whole ones already."""
    languages = {key: asdict(text) for key, text in language_texts(texts, measurement).items()}
    if languages:
        _store(client, version, TEXTS_TAG, languages)
    retention = {key: text.documents for key, text in texts.texts.items() if text.role == "retention"}
    _store(client, version, _RETENTION_TAG, retention)


def stored_texts(client: MlflowClient, version: ModelVersion) -> dict[str, EvaluationText]:
    """The texts of a version's languages by name. Empty if it was registered without them."""
    return {name: EvaluationText(**text) for name, text in _load(client, version, TEXTS_TAG).items()}


def stored_retention_texts(client: MlflowClient, version: ModelVersion) -> dict[str, list[str]]:
    """The documents of a version's retention texts by name. Empty if it was registered without them."""
    return _load(client, version, _RETENTION_TAG)


def unreadable(cause: str) -> TokextError:
    """The error for a stored part of a version that is missing or altered."""
    return TokextError("checkpoint_corrupt", cause, "Restore the artifacts of its MLflow run.")


def _store(client: MlflowClient, version: ModelVersion, tag: str, texts: Mapping[str, Any]) -> None:
    with suppress(TokextError):
        if _load(client, version, tag):
            return
    digest = json_digest(texts)
    client.log_text(str(version.run_id), json.dumps(texts, ensure_ascii=False), f"{_FOLDER}/{digest}.json")
    client.set_model_version_tag(version.name, version.version, tag, digest)


def _load(client: MlflowClient, version: ModelVersion, tag: str) -> dict[str, Any]:
    if tag not in version.tags:
        return {}
    run_id, name = str(version.run_id), f"{_FOLDER}/{version.tags[tag]}.json"
    with unless_missing(), suppress(ValueError), tempfile.TemporaryDirectory(prefix="tokext-") as folder:
        if name in (file.path for file in client.list_artifacts(run_id, _FOLDER)):
            texts: dict[str, Any] = json.loads(Path(client.download_artifacts(run_id, name, folder)).read_bytes())
            if json_digest(texts) == version.tags[tag]:
                return texts
    raise unreadable(f"the evaluation text of version {version.version} is gone or altered")
