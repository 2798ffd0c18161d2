"""Giving up on a pod that fits no node. Kubernetes and ZenML would both wait for it for ever."""

import time
from typing import Any

from kubernetes.client import ApiClient, ApiException, BatchV1Api, CoreV1Api
from urllib3.exceptions import HTTPError

from tokext.errors import TokextError

UNSCHEDULABLE_KEY = "pod_unschedulable"
"""The key of a ZenML run's metadata that says which pod it gave up on, and why."""

_LOOKS = 30  # within the limit; each lists all of the run's pods
_NO_POD = "Kubernetes made no pod for the Job, as happens when a quota or a policy refuses it"


def unschedulable(cause: str) -> TokextError:
    """The error of a run that gave up on a pod."""
    remedy = "Request less in the `cluster` block, or check its node selectors; or raise `cluster.max_pending_minutes`."
    return TokextError("pod_unschedulable", cause, remedy)


class PendingWatch:
    """Times how long each Job has been without a node, as it is asked about them."""

    def __init__(self, max_minutes: float) -> None:
        self.labels: dict[str, dict[str, str]] = {}
        """Of each Job that it has seen. They name its run and its step."""
        self._max_minutes = max_minutes
        self._next_look: dict[str, float] = {}
        self._since: dict[str, float] = {}

    def give_up(self, api: ApiClient, namespace: str, job_name: str) -> str | None:
        """Delete the Job if it has waited too long, and return the reason. None if it may go on."""
        now, max_seconds = time.monotonic(), 60 * self._max_minutes
        if now < self._next_look.get(job_name, now):
            return None
        self._next_look[job_name] = now + max_seconds / _LOOKS
        try:
            job = BatchV1Api(api).read_namespaced_job(job_name, namespace)
            labels = self.labels[job_name] = job.metadata.labels
            run_pods = CoreV1Api(api).list_namespaced_pod(namespace, label_selector=f"run_id={labels['run_id']}")
        except (ApiException, HTTPError):  # ZenML's own calls retry, and end the run if the API stays away
            return None
        reason = _obstacle(job, run_pods.items)
        if reason is None:
            self._since.pop(job_name, None)
            return None
        if now - self._since.setdefault(job_name, now) < max_seconds:
            return None
        BatchV1Api(api).delete_namespaced_job(job_name, namespace, propagation_policy="Background")
        owner = labels.get("step_name", "the orchestrator")
        return f"the pod of {owner} got no node in {self._max_minutes:g} minutes ({reason.rstrip('. ')})"


def _obstacle(job: Any, run_pods: list[Any]) -> str | None:
    """Why the Job has no pod on a node. None if it has, or if it only waits its turn."""
    live = [pod for pod in run_pods if pod.status.phase in ("Pending", "Running")]
    # Another step of the run may hold the GPU or the memory, for hours.
    is_behind_a_step = any(pod.spec.node_name and "step_name" in pod.metadata.labels for pod in live)
    if is_behind_a_step or job.spec.suspend:  # a queue such as Kueue suspends a Job
        return None
    own = [pod for pod in live if pod.metadata.labels.get("job-name") == job.metadata.name]
    return schedulers_refusal(own[0]) if own else _NO_POD


def schedulers_refusal(pod: Any) -> str | None:
    """The scheduler's reason why the pod fits no node now, if it doesn't."""
    for condition in pod.status.conditions or []:
        if condition.type == "PodScheduled" and condition.reason == "Unschedulable":
            return str(condition.message)
    return None
