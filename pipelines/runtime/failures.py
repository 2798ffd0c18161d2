"""Named errors for what goes wrong in another process: a step's pod, the API server, the ZenML server."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from kubernetes.client import ApiException
from kubernetes.config import ConfigException
from requests import RequestException
from urllib3.exceptions import HTTPError
from zenml.client import Client
from zenml.exceptions import ZenMLBaseException
from zenml.models import PipelineRunResponse

from tokext.errors import TokextError, first_line
from tokext.registry.runs import fail_run
from tokext.steps.definition import MLFLOW_RUN_KEY
from tokext.steps.support.dashboards import alert
from tokext.steps.support.mlflow_store import connect
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_MESSAGE = re.compile(r"(\w+): (.*?)\. (.*)", re.DOTALL)


def failure_of(run: PipelineRunResponse) -> TokextError:
    """The error that ended a run: the failed step's own if it raised one of ours, else `pipeline_failed`."""
    failed = {name: step.exception_info for name, step in run.steps.items() if step.status.is_failed}
    for name, info in failed.items():
        ours = info is not None and (info.source or "").endswith(TokextError.__name__)
        if info and ours and (parts := _MESSAGE.fullmatch(info.message or "")):
            return TokextError(parts[1], parts[2], f"{parts[3]} (Step {name} of run {run.name}.)")
    steps = [f"{name} ({first_line(Exception(info.message))})" if info else name for name, info in failed.items()]
    cause = redact(f"run {run.name} failed in {', '.join(steps) or 'its orchestrator'}")
    return TokextError("pipeline_failed", cause, "Read its logs in ZenML, or its pods' events.")


def report_failure(run: PipelineRunResponse, reason: str) -> None:
    """Do what a step's failure hook does, for a failure that ran none, as when a pod was killed."""
    alert(Client().get_pipeline_run(run.id), reason)
    close_mlflow_run(run, reason)


def close_mlflow_run(run: PipelineRunResponse, reason: str) -> None:
    """Mark the run's MLflow run as failed if it is still open, as it is after a step's pod was killed."""
    run_id = str(run.run_metadata.get(MLFLOW_RUN_KEY, ""))
    if not run_id:
        return
    try:
        with connect() as client:
            if client.get_run(run_id).info.status == "RUNNING":
                fail_run(client, run_id, reason)
    except TokextError as error:  # it must not hide why the run failed
        logger.warning("The MLflow run %s stays open. %s", run_id, error)


@contextmanager
def service_errors() -> Iterator[None]:
    """Turn errors of Kubernetes and the ZenML server into `cluster_error`."""
    try:
        yield
    # ZenML raises RuntimeError for a server that doesn't answer, and for an orchestrator pod that doesn't start.
    except (ApiException, ConfigException, HTTPError, RequestException, RuntimeError, ZenMLBaseException) as error:
        cause = (
            f"Kubernetes answered {error.status} {error.reason}"
            if isinstance(error, ApiException)
            else first_line(error)
        )
        remedy = "Check `zenml status`, your kubeconfig context and its roles, and the stack's image and Secrets."
        raise TokextError("cluster_error", redact(cause), remedy) from None
