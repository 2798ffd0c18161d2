"""The program of a run's orchestrator pod: ZenML's own, with a limit on how long a step waits for a node.

It also closes the MLflow run of a step that never ran or was killed, since no command waits for a scheduled run.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from zenml import log_metadata
from zenml.client import Client
from zenml.integrations.kubernetes.kube_utils import JobStatus

from tokext.pipelines.runtime.failures import report_failure
from tokext.pipelines.runtime.pending import UNSCHEDULABLE_KEY, PendingWatch, unschedulable
from tokext.pipelines.runtime.zenml_private import run_orchestrator

Status = tuple[JobStatus, str | None]


def check_job(watch: PendingWatch, zenml_check: Callable[..., Status], **arguments: Any) -> Status:
    """The status of a step's Job as ZenML finds it, but failed once its pod has waited too long."""
    api, namespace, name = arguments["batch_api"].api_client, arguments["namespace"], arguments["job_name"]
    status, message = zenml_check(**arguments)
    if status == JobStatus.RUNNING:
        cause = watch.give_up(api, namespace, name)
        if cause:
            log_metadata(metadata={UNSCHEDULABLE_KEY: cause}, run_id_name_or_prefix=watch.labels[name]["run_id"])
            status, message = JobStatus.FAILED, str(unschedulable(cause))
    if status == JobStatus.FAILED and name in watch.labels:
        _close_mlflow_run(watch.labels[name], message)
    return status, message


def _close_mlflow_run(labels: dict[str, str], message: str | None) -> None:
    run, step = Client().get_pipeline_run(labels["run_id"]), labels["step_name"]
    # ZenML goes on if the pod failed after its step was done.
    if step not in run.steps or not run.steps[step].status.is_successful:
        report_failure(run, f"{step}: {message}")


if __name__ == "__main__":
    max_minutes = float(sys.argv.pop(1))  # the other arguments are ZenML's
    run_orchestrator(partial(check_job, PendingWatch(max_minutes)))
