"""When a pod has waited too long. tests/cluster has the same against a real scheduler."""

from types import SimpleNamespace as Fields

import pytest
from kubernetes.client import ApiException

from tokext.pipelines.runtime import pending

REASON = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."


def pod(step, node=None, reason="Unschedulable"):
    labels = {"run_id": "1", "step_name": step, "job-name": step}
    conditions = [] if node else [Fields(type="PodScheduled", reason=reason, message=REASON)]
    status = Fields(phase="Running" if node else "Pending", conditions=conditions)
    return Fields(metadata=Fields(labels=labels), spec=Fields(node_name=node), status=status)


@pytest.fixture
def first_refusal(monkeypatch):
    """Maps the run's pods at each minute to the minute at which the Job is deleted, and the reason."""

    def watch_over(pods_at, suspend=False):
        state = Fields(minute=0, deleted=False)
        metadata = Fields(name="score", labels={"run_id": "1", "step_name": "score"})
        job = Fields(metadata=metadata, spec=Fields(suspend=suspend))
        api = Fields(
            read_namespaced_job=lambda *_: job,
            list_namespaced_pod=lambda *_, **__: Fields(items=pods_at(state.minute)),
            delete_namespaced_job=lambda *_, **__: setattr(state, "deleted", True),
        )
        monkeypatch.setattr(pending, "time", Fields(monotonic=lambda: 60 * state.minute))
        for name in ("BatchV1Api", "CoreV1Api"):
            monkeypatch.setattr(pending, name, lambda api: api)
        watch = pending.PendingWatch(60)
        for state.minute in range(600):
            cause = watch.give_up(api, "tokext", "score")
            assert state.deleted == bool(cause)
            if cause:
                return state.minute, cause
        return None

    return watch_over


def test_a_pod_that_fits_no_node_is_given_up_at_the_limit(first_refusal):
    assert first_refusal(lambda _: [pod("score")]) == (
        60,
        f"the pod of score got no node in 60 minutes ({REASON[:-1]})",
    )


def test_so_is_a_job_that_gets_no_pod(first_refusal):
    minute, cause = first_refusal(lambda _: [])
    assert minute == 60 and "quota" in cause


def test_the_wait_behind_another_step_of_the_run_does_not_count(first_refusal):
    assert first_refusal(lambda minute: [pod("score"), *[pod("other", "node")] * (30 < minute < 200)])[0] == 260


def test_an_autoscaler_or_a_queue_is_waited_for(first_refusal):
    assert first_refusal(lambda minute: [pod("score", "node" if minute > 50 else None)]) is None
    assert first_refusal(lambda _: [pod("score", reason="SchedulingGated")]) is None
    assert first_refusal(lambda _: [], suspend=True) is None


def test_a_failed_request_ends_no_run(first_refusal):
    def unavailable(_):
        raise ApiException(503)

    assert first_refusal(unavailable) is None
