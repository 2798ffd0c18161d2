"""How a version has been judged: which gates it failed, and whether it has ever been `ready`."""

import json
import tempfile
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from tokext.artifacts import CheckReport
from tokext.errors import TokextError
from tokext.registry.store import unless_missing
from tokext.registry.versions import FAILED_TAG, TRAINED_TAG, WAS_READY_TAG, pinned_uri, run_data

_GATES_REPORT = "reports/gates.json"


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
        remedy = f"Read the report of MLflow run {version.run_id}. To fetch it anyway, set `allow_failed=true`."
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
