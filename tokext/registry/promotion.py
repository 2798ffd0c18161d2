"""Whether a checkpoint is enough of an improvement to take `ready` from the version that holds it."""

import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tokext.artifacts import Check, Documents, ModelRef
from tokext.registry.store import is_missing
from tokext.registry.versions import DIGEST_TAG, SCORE_TAG, fetch_tokenizer
from tokext.storage.digests import json_digest
from tokext.tokenizer.load import load_tokenizer

_GATE = "min_gain_over_ready"


def challenge_ready(
    client: MlflowClient,
    name: str,
    *,
    digest: str,
    tokens: int,
    text: Documents,
    margin: float | str,
    trust_remote_code: bool,
) -> tuple[Check, dict[str, float]]:
    """The gate and its metrics, for the checkpoint with `digest`, whose tokenizer spends `tokens` on `text`."""
    if isinstance(margin, str):
        return Check(name=_GATE, status="skip", detail="turned off"), {}
    if not (holder := _holder(client, name)):
        return Check(name=_GATE, status="skip", detail="no version holds `ready`"), {}
    if holder.tags.get(DIGEST_TAG) == digest:
        return Check(name=_GATE, status="skip", detail=f"the same checkpoint as version {holder.version}"), {}
    if not (holder_tokens := _score(client, holder, text, trust_remote_code)):
        detail = (
            f"the tokenizer of version {holder.version} is gone, altered or not from tokext; "
            "restore it, remove its alias, or turn this gate off"
        )
        return Check(name=_GATE, status="fail", detail=detail), {}
    gain = (holder_tokens - tokens) / holder_tokens
    detail = f"{abs(gain):.2%} {'more' if gain < 0 else 'fewer'} tokens than version {holder.version}"
    check = Check(name=_GATE, status="pass" if gain >= margin else "fail", detail=f"{detail}; needs {margin:.2%} fewer")
    return check, {"ready_version": int(holder.version), "ready_tokens": holder_tokens, "gain_over_ready": gain}


def _holder(client: MlflowClient, name: str) -> ModelVersion | None:
    try:
        version = client.get_registered_model(name).aliases.get("ready")
    except MlflowException as error:
        if is_missing(error):
            return None
        raise
    return client.get_model_version(name, str(version)) if version else None


def _score(client: MlflowClient, holder: ModelVersion, text: Documents, trust_remote_code: bool) -> int | None:
    # A losing candidate comes back on every scheduled run, which shouldn't load transformers each time.
    key = json_digest(text.texts)
    scored_on, _, known = holder.tags.get(SCORE_TAG, "").partition(":")
    if scored_on == key:
        return int(known)
    from tokext.stages.evaluate import measure_fertility

    with tempfile.TemporaryDirectory(prefix="tokext-") as folder:
        if not fetch_tokenizer(client, holder, Path(folder)):
            return None
        tokenizer = load_tokenizer(ModelRef(folder, trust_remote_code=trust_remote_code))
        tokens = measure_fertility(tokenizer, text, name=holder.name, label="ready").totals.tokens
    client.set_model_version_tag(holder.name, holder.version, SCORE_TAG, f"{key}:{tokens}")
    return tokens
