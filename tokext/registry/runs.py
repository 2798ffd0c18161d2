"""One MLflow run for each pipeline run."""

import json
import os
import re
import shlex
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Metric, Param, Run, RunTag
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from tokext.errors import TokextError
from tokext.formats import flatten
from tokext.formats.training import CurvePoint
from tokext.registry.store import artifact_location, unless_missing
from tokext.storage.urls import redact, redact_values

ZENML_RUN_TAG = "zenml.run_id"
ZENML_NAME_TAG = "zenml.run_name"
ZENML_URL_TAG = "zenml.run_url"
MODEL_NAME_TAG = "tokext.model_name"
PROCESS_TAG = "tokext.process"
_MAX_PARAM_CHARS = 6000
_MAX_DESCRIPTION_CHARS = 8000
_TRAINING_VIEW = "?workflowType=machine_learning"  # without it, the menus around a page are those for tracing
_IN_BACKTICKS, _SIGN = re.compile("(`[^`]+`)"), re.compile(r"[\\`*_\[\]<>&|~#$@]")
_HEADLINE_METRICS = ("gates_passed", "token_reduction", "bpb_ratio")


def open_run(client: MlflowClient, experiment: str, name: str, tags: Mapping[str, str]) -> str:
    """The id of the MLflow run for the ZenML run that `tags` names. It is created if there is none."""
    experiment_id = _experiment_id(client, experiment)
    # A retried step finds the run that its first attempt opened.
    found = client.search_runs([experiment_id], f"tags.`{ZENML_RUN_TAG}` = '{tags[ZENML_RUN_TAG]}'")
    run = found[0] if found else client.create_run(experiment_id, run_name=name, tags=dict(tags))
    set_description(client, run.info.run_id, "")
    return str(run.info.run_id)


def page_of(client: MlflowClient, run_id: str, tab: str = "") -> str:
    """The address of the run's page, or of a tab of it, relative to MLflow's dashboard."""
    return f"#/experiments/{client.get_run(run_id).info.experiment_id}/runs/{run_id}{tab}{_TRAINING_VIEW}"


def version_page(name: str, version: str) -> str:
    """The address of a registered version's page, relative to MLflow's dashboard."""
    return f"#/models/{quote(name, safe='')}/versions/{version}{_TRAINING_VIEW}"


def set_description(client: MlflowClient, run_id: str, text: str, *links: str) -> None:
    """Set the Markdown at the top of a run's page. It opens with the link to the run in ZenML, and further `links`."""
    url = client.get_run(run_id).data.tags.get(ZENML_URL_TAG)
    opening = " · ".join([f"[Open this run in ZenML](<{url}>)", *links] if url else links)
    client.set_tag(run_id, MLFLOW_RUN_NOTE, f"{opening}\n\n{text}".strip()[:_MAX_DESCRIPTION_CHARS])


def markdown(text: str) -> str:
    """`text` as a paragraph that MLflow shows as it is, but for keys in backticks, which become code.

    Its Markdown has no backslash escape for `<` or `&`, so signs are written as character references.
    """
    parts = _IN_BACKTICKS.split(" ".join(text.split()))
    return "".join(
        part if index % 2 and "<" not in part else _SIGN.sub(lambda sign: f"&#{ord(sign[0])};", part)
        for index, part in enumerate(parts)
    )


def fail_run(client: MlflowClient, run_id: str, error: str) -> None:
    """Close a run as failed, with the error in a tag and at the top of its page."""
    error = redact(error)[:1000]
    client.set_tag(run_id, "tokext.error", error)
    set_description(client, run_id, f"**The run failed.** {markdown(error)}")
    client.set_terminated(run_id, "FAILED")


@contextmanager
def run_beside(client: MlflowClient, version: ModelVersion, name: str, parameters: Mapping[str, Any]) -> Iterator[str]:
    """The id of a run outside any pipeline, in the experiment of `version`. The run ends with the block."""
    experiment, status = "tokext", "FAILED"
    with unless_missing():
        experiment = client.get_experiment(client.get_run(str(version.run_id)).info.experiment_id).name
    tags = {MODEL_NAME_TAG: version.name, PROCESS_TAG: this_process()}
    run_id = client.create_run(_experiment_id(client, experiment), run_name=name, tags=tags).info.run_id
    try:
        log_parameters(client, run_id, parameters)
        yield run_id
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)


def log_parameters(client: MlflowClient, run_id: str, parameters: Mapping[str, Any]) -> None:
    """Log nested keys as dotted parameters, without their credentials."""
    params = [Param(key, redact(str(value))[:_MAX_PARAM_CHARS]) for key, value in flatten(parameters)]
    client.log_batch(run_id, params=params)


def has_finished(client: MlflowClient, run_id: str, tag: str, value: str) -> bool:
    """Whether a run with that tag has finished in the same experiment."""
    query = f"tags.`{tag}` = '{value}' and attributes.status = 'FINISHED'"
    return bool(client.search_runs([client.get_run(run_id).info.experiment_id], query, max_results=1))


def this_process() -> str:
    """The value of `PROCESS_TAG` for a run whose steps all happen in this process."""
    return f"{_machine()} {os.getpid()}"


def was_killed(run: Run) -> bool:
    """Whether the run's process was on this machine, and is gone. Nothing shows that of a run elsewhere."""
    machine, _, pid = run.data.tags.get(PROCESS_TAG, "").rpartition(" ")
    with suppress(psutil.NoSuchProcess):
        return machine == _machine() and psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True


def _machine() -> str:
    """Containers may share a host's name and not its process ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink()}" if namespace.exists() else socket.gethostname()


def log_results(client: MlflowClient, run_id: str, metrics: Mapping[str, float], tags: Mapping[str, str]) -> None:
    """Log metrics and tags in one request. The metrics that the gates judge go first, and so head MLflow's list."""
    now, keys = int(time.time() * 1000), sorted(metrics, key=lambda key: not key.endswith(_HEADLINE_METRICS))
    client.log_batch(
        run_id,
        metrics=[Metric(key, metrics[key], now, 0) for key in keys],
        tags=[RunTag(key, value) for key, value in tags.items()],
    )


def log_curves(client: MlflowClient, run_id: str, prefix: str, points: Iterable[CurvePoint]) -> None:
    """Log the figures of training steps as the metrics `PREFIX/NAME`."""
    now = int(time.time() * 1000)
    metrics = [
        Metric(f"{prefix}/{name}", value, now, point.step) for point in points for name, value in point.metrics.items()
    ]
    client.log_batch(run_id, metrics=metrics)


def log_report(client: MlflowClient, run_id: str, name: str, report: Mapping[str, Any]) -> None:
    """Store a report as the run's artifact `reports/NAME.json`, without its credentials."""
    client.log_text(run_id, json.dumps(redact_values(report), indent=2, ensure_ascii=False), f"reports/{name}.json")


def _experiment_id(client: MlflowClient, name: str) -> str:
    existing = client.get_experiment_by_name(name)
    if existing and existing.lifecycle_stage == LifecycleStage.DELETED:
        restore = f"mlflow experiments restore --experiment-id {existing.experiment_id}"
        raise TokextError(
            "experiment_deleted",
            f"the MLflow experiment {name} was deleted, and its name stays taken",
            f"Run `MLFLOW_TRACKING_URI={shlex.quote(redact(client.tracking_uri))} {restore}`. "
            "A pipeline can also use another one, with `registry.experiment`.",
        )
    if existing:
        return str(existing.experiment_id)
    try:
        return str(client.create_experiment(name, artifact_location(client.tracking_uri)))
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # else a concurrent run has just made it
            raise
        return _experiment_id(client, name)
