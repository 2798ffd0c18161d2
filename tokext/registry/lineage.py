"""How versions descend from one another, which agree on what their ids mean, and how each has been judged."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tokext.artifacts import CheckReport, ModelRef
from tokext.config.model_names import parse_model_uri
from tokext.errors import TokextError
from tokext.formats import read_json
from tokext.registry.store import all_pages, unless_missing
from tokext.registry.versions import (
    BASE_REVISION_TAG,
    BASE_TAG,
    FAILED_TAG,
    IDS_TAG,
    ORIGIN_REVISION_TAG,
    ORIGIN_TAG,
    PARENT_TAG,
    TRAINED_TAG,
    WAS_READY_TAG,
    fetch_tokenizer,
    ids_tag,
    pinned_uri,
    run_data,
)
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.digest import read_bpe, tokenizer_digest
from tokext.tokenizer.load import TOKENIZER_CONFIG
from tokext.tokenizer.portability import loader_limits

_GATES_REPORT = "reports/gates.json"


def descent_tags(parent: ModelVersion) -> dict[str, str]:
    """The tags of a version made from `parent`: that parent, and the original base that they both come from."""
    tags = parent.tags
    return {
        PARENT_TAG: pinned_uri(parent),
        ORIGIN_TAG: tags.get(ORIGIN_TAG, tags.get(BASE_TAG, "")),
        ORIGIN_REVISION_TAG: tags.get(ORIGIN_REVISION_TAG, tags.get(BASE_REVISION_TAG, "")),
    }


def origin_of(version: ModelVersion) -> ModelRef:
    """The original base of a version, where its first ancestor found that."""
    tags = descent_tags(version)
    revision = tags[ORIGIN_REVISION_TAG]
    is_commit = revision and ":" not in revision  # a folder's is a digest, which no loader takes
    return ModelRef(tags[ORIGIN_TAG], revision if is_commit else None)


def ancestors(client: MlflowClient, version: ModelVersion) -> Iterator[ModelVersion]:
    """The version's parent, that one's parent, and so on, as far as their records exist."""
    seen = {pinned_uri(version)}  # numbers start again when a model is deleted, which could close a circle
    with unless_missing():
        while (uri := version.tags.get(PARENT_TAG)) and uri not in seen:
            seen.add(uri)
            name, _, number = parse_model_uri(uri)
            version = client.get_model_version(name, str(number))
            yield version


def nearest_trained(client: MlflowClient, version: ModelVersion) -> ModelVersion | None:
    """The nearest of the version and its ancestors that is trained, or that a trained version descends from."""
    trained = list(all_pages(client.search_model_versions, f"tags.`{TRAINED_TAG}` = 'true'"))
    trained_on = {pinned_uri(each) for one in trained for each in (one, *ancestors(client, one))}
    return next((each for each in (version, *ancestors(client, version)) if pinned_uri(each) in trained_on), None)


def stored_ids(client: MlflowClient, version: ModelVersion) -> str | None:
    """The version's `IDS_TAG`, worked out once for one that was registered without it. None if its files are gone."""
    if IDS_TAG in version.tags:
        return str(version.tags[IDS_TAG])
    with tempfile.TemporaryDirectory(prefix="tokext-") as folder:
        if not fetch_tokenizer(client, version, Path(folder)):
            return None
        ids = ids_tag(Path(folder))
    with suppress(MlflowException):  # a reader may lack the right to tag
        client.set_model_version_tag(version.name, version.version, IDS_TAG, ids)
    return ids


def compatible(client: MlflowClient, bpe: Bpe, versions: Iterable[ModelVersion]) -> list[ModelVersion]:
    """Those of the versions whose every id has the same text in `bpe`, so that their token files are valid for it."""
    digest_of_first = cache(partial(tokenizer_digest, bpe))
    known = ((version, ids.split(":")) for version in versions if (ids := stored_ids(client, version)))
    return [version for version, (size, digest) in known if digest_of_first(int(size)) == digest]


def failing_loaders(folder: Path) -> list[str]:
    """A warning for each range of transformers' versions that can't load the folder's tokenizer."""
    limits = loader_limits(read_json(folder / TOKENIZER_CONFIG), read_bpe(folder), asks_for_mistral_fix=False)
    return [limit for limit in limits if limit.startswith("needs_")]


def failure_tag(gates: CheckReport) -> dict[str, str]:
    """The tag that records which of the gates a version failed."""
    return {FAILED_TAG: json.dumps([check.name for check in gates.faults])}


def record_gates(client: MlflowClient, version: ModelVersion, gates: CheckReport) -> None:
    """Note the latest judgement on a version, which a run under other gates may have registered."""
    failed = failure_tag(gates)[FAILED_TAG]
    if version.tags.get(FAILED_TAG) != failed:
        client.set_model_version_tag(version.name, version.version, FAILED_TAG, failed)


def was_ready(client: MlflowClient, version: ModelVersion) -> bool:
    """Whether the version holds `ready` or once did. An untrained one took it if its own run passed every gate."""
    if "ready" in version.aliases or WAS_READY_TAG in version.tags:
        return True
    return TRAINED_TAG not in version.tags and run_data(client, version).metrics.get("gates_passed") == 1


def require_sound(client: MlflowClient, version: ModelVersion) -> None:
    """Refuse a version that failed its gates. Jobs may have pinned one that was `ready`, so that one always passes."""
    failed = failed_gates(client, version)
    if failed and not was_ready(client, version):
        cause = f"{pinned_uri(version)} did not pass {', '.join(f'`{name}`' for name in failed)}"
        remedy = f"Read the report of MLflow run {version.run_id}. To use it anyway, set `allow_failed=true`."
        raise TokextError("version_failed", cause, remedy)


def failed_gates(client: MlflowClient, version: ModelVersion) -> list[str]:
    """The names of the gates that it failed: from its tag, or from its run's report if it was stored without one."""
    if FAILED_TAG in version.tags:
        return list(json.loads(version.tags[FAILED_TAG]))
    run_id = str(version.run_id)
    with unless_missing(), tempfile.TemporaryDirectory(prefix="tokext-") as folder:
        if _GATES_REPORT in (file.path for file in client.list_artifacts(run_id, "reports")):
            stored = Path(client.download_artifacts(run_id, _GATES_REPORT, folder)).read_bytes()
            return [check.name for check in CheckReport.model_validate_json(stored).faults]
    return []
