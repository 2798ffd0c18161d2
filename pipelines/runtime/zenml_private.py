"""Every use of a private part of ZenML, so that an upgrade has one file to check."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, TextIO, cast
from unittest.mock import patch
from uuid import UUID

import click
from kubernetes.client import CoreV1Api
from zenml.client import Client
from zenml.config.schedule import Schedule
from zenml.config.step_configurations import StepConfiguration
from zenml.logger import ZenMLConsoleHandler
from zenml.models import PipelineRunResponse
from zenml.orchestrators.publish_utils import publish_failed_pipeline_run
from zenml.pipelines.pipeline_definition import Pipeline
from zenml.pipelines.run_utils import get_default_run_name
from zenml.utils.logging_utils import LoggingContext

from tokext.config.cluster import ClusterConfig
from tokext.pipelines.runtime.pending import UNSCHEDULABLE_KEY, PendingWatch, unschedulable

_STEP_EVENT = re.compile(r"Step `(?P<started>.+)` has started\.|Using cached version of step `(?P<cached>.+)`\.")


class HookedPipeline(Pipeline):
    """A pipeline that can be adjusted just before ZenML compiles it, and that remembers what it last launched."""

    last_snapshot_id: UUID | None = None

    def before_compiling(self, parameters: dict[str, Any]) -> None:
        """Adjust this pipeline, which is a throwaway copy: the next run may be on another stack."""

    def default_run_name(self, parameters: dict[str, Any]) -> str:
        """The template for the name of a run that the user doesn't name."""
        return get_default_run_name(self.name)

    def version_hash(self, config_path: str) -> str | None:
        """ZenML's digest of the steps and their settings, as compiled with that run file."""
        self.prepare()
        return self._compile(config_path=config_path)[0].pipeline_version_hash  # type: ignore[no-any-return]

    def compiled_steps(self) -> list[str]:
        """The ids of the steps, in the order in which a run takes them. Nothing is stored or started."""
        self.prepare()
        return list(self._compile(config_path=self._run_args.get("config_path"))[0].step_configurations)

    def on_schedule(self, schedule: Schedule) -> Pipeline:
        """A copy that launches as `schedule`. `with_options` would drop the run file."""
        scheduled = self.copy()
        scheduled._run_args["schedule"] = schedule
        return scheduled

    def _compile(self, *args: Any, **kwargs: Any) -> Any:
        adjusted = self.copy()
        adjusted.before_compiling(self._parameters)
        snapshot, *rest = Pipeline._compile(adjusted, *args, **kwargs)
        if snapshot.run_name_template == get_default_run_name(self.name):
            snapshot = snapshot.model_copy(update={"run_name_template": self.default_run_name(self._parameters)})
        return snapshot, *rest

    def _create_snapshot(self, *args: Any, **kwargs: Any) -> Any:
        snapshot = super()._create_snapshot(*args, **kwargs)
        self.last_snapshot_id = snapshot.id
        return snapshot

    def _run(self) -> PipelineRunResponse | None:
        if Client().active_stack.orchestrator.flavor != "kubernetes":
            return super()._run()
        cluster = ClusterConfig.parse(self._parameters.get("cluster") or {})
        with _limited_wait(cluster.max_pending_minutes):
            run = super()._run()
        if run and UNSCHEDULABLE_KEY in run.run_metadata:
            raise unschedulable(str(run.run_metadata[UNSCHEDULABLE_KEY]))
        return run


@contextmanager
def _limited_wait(max_minutes: float) -> Iterator[None]:
    """Have a Kubernetes run start our program in its orchestrator's pod, and give up if that pod gets no node."""
    from zenml.integrations.kubernetes import kube_utils
    from zenml.integrations.kubernetes.orchestrators import kubernetes_orchestrator

    watch, zenml_wait = PendingWatch(max_minutes), kube_utils.wait_for_job_to_finish

    def wait(get_client: Callable[[], Any], namespace: str, job_name: str, **options: Any) -> None:
        def client_unless_stuck() -> Any:  # ZenML asks for one at each turn of its loop
            api = get_client()
            cause = watch.give_up(api, namespace, job_name)
            if cause:
                _abandon(watch.labels[job_name]["run_id"], api, namespace)
                raise unschedulable(cause)
            return api

        zenml_wait(client_unless_stuck, namespace, job_name, **options)

    entrypoint = kubernetes_orchestrator.KubernetesOrchestratorEntrypointConfiguration
    command = ["python", "-m", "tokext.pipelines.runtime.orchestrator_pod", str(max_minutes)]
    with (
        patch.object(entrypoint, "get_entrypoint_command", lambda: command),
        patch.object(kube_utils, "wait_for_job_to_finish", wait),
    ):
        yield


def _abandon(run_id: str, api: Any, namespace: str) -> None:
    """Fail a run and delete its token's Secret, as its orchestrator's pod would have."""
    run, orchestrator = publish_failed_pipeline_run(UUID(run_id)), cast(Any, Client().active_stack.orchestrator)
    if run.snapshot and orchestrator.config.pass_zenml_token_as_secret:
        CoreV1Api(api).delete_namespaced_secret(orchestrator.get_token_secret_name(run.snapshot.id), namespace)


def run_orchestrator(check_job: Callable[..., Any]) -> None:
    """Run ZenML's Kubernetes orchestrator. For a Job's status it calls `check_job`, with its own check first."""
    from zenml.integrations.kubernetes import kube_utils
    from zenml.integrations.kubernetes.orchestrators.kubernetes_orchestrator_entrypoint import main

    with patch.object(kube_utils, "check_job_status", partial(check_job, kube_utils.check_job_status)):
        main()


class KubeflowTaskHook:
    """A mixin for ZenML's Kubeflow orchestrator, which calls `configure_task` in place of its own resource code."""

    _active_snapshot: Any

    def configure_task(self, task: Any, step: StepConfiguration, parameters: dict[str, Any]) -> None:
        """Set what a step's Kubeflow task requests. `parameters` are the pipeline's."""
        raise NotImplementedError

    def _configure_container_resources(self, dynamic_component: Any, *_: Any, **__: Any) -> Any:
        snapshot = self._active_snapshot
        step = snapshot.step_configurations[dynamic_component._task_spec.display_name].config
        self.configure_task(dynamic_component, step, snapshot.pipeline_configuration.parameters or {})
        return dynamic_component


def under_zenml_command() -> bool:
    """Whether this process is the `zenml` command, as opposed to `tokext` or a user's program."""
    return "zenml_cli" in sys.modules and click.get_current_context(silent=True) is not None


def print_result(text: str) -> None:
    """Write to the real stdout, which the `zenml` command has pointed at stderr."""
    from zenml_cli import clean_output

    clean_output(text)


class StepEvent(NamedTuple):
    """A step's start, or its being served from the cache."""

    step: str
    is_cached: bool


def step_event(record: logging.LogRecord) -> StepEvent | None:
    """The event that a line of ZenML's log announces, if any. A cached step runs no hook that could tell."""
    found = record.name.startswith("zenml.orchestrators") and _STEP_EVENT.fullmatch(record.getMessage())
    return StepEvent(found["started"] or found["cached"], bool(found["cached"])) if found else None


@contextmanager
def console_replaced_by(handler: logging.Handler) -> Iterator[None]:
    """Put `handler` in the place of ZenML's console log, unless the user has removed that or given it a format."""
    has_format = os.environ.get("ZENML_CONSOLE_LOGGING_FORMAT") or os.environ.get("ZENML_LOGGING_FORMAT")
    consoles = [each for each in logging.root.handlers if isinstance(each, ZenMLConsoleHandler) and not has_format]
    for console in consoles:
        logging.root.removeHandler(console)
        logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        for console in consoles:
            logging.root.addHandler(console)


def write_unrecorded(stream: TextIO, text: str) -> None:
    """Write to a standard stream. ZenML would store the text once more, and as an error if the stream is stderr."""
    with context.disabled() if (context := LoggingContext.get()) else nullcontext():
        stream.write(text)
        stream.flush()
