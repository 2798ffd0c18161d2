"""Every use of a private part of ZenML, so that an upgrade has one file to check."""

import sys
from typing import Any
from uuid import UUID

import click
from zenml.config.schedule import Schedule
from zenml.config.step_configurations import StepConfiguration
from zenml.pipelines.pipeline_definition import Pipeline


class HookedPipeline(Pipeline):
    """A pipeline that can be adjusted just before ZenML compiles it, and that remembers what it last launched."""

    last_snapshot_id: UUID | None = None

    def before_compiling(self, parameters: dict[str, Any]) -> None:
        """Adjust this pipeline, which is a throwaway copy: the next run may be on another stack."""

    def version_hash(self, config_path: str) -> str | None:
        """ZenML's digest of the steps and their settings, as compiled with that run file."""
        self.prepare()
        return self._compile(config_path=config_path)[0].pipeline_version_hash  # type: ignore[no-any-return]

    def on_schedule(self, schedule: Schedule) -> Pipeline:
        """A copy that launches as `schedule`. `with_options` would drop the run file."""
        scheduled = self.copy()
        scheduled._run_args["schedule"] = schedule
        return scheduled

    def _compile(self, *args: Any, **kwargs: Any) -> Any:
        adjusted = self.copy()
        adjusted.before_compiling(self._parameters)
        return Pipeline._compile(adjusted, *args, **kwargs)

    def _create_snapshot(self, *args: Any, **kwargs: Any) -> Any:
        snapshot = super()._create_snapshot(*args, **kwargs)
        self.last_snapshot_id = snapshot.id
        return snapshot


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
