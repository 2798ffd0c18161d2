"""Making a stack's schedules match a file.

On Kubernetes each is a ZenML schedule, its CronJob and its token's Secret. On a local stack it is a crontab line.
"""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from kubernetes.client import ApiException, BatchV1Api, CoreV1Api
from zenml.client import Client
from zenml.config.schedule import Schedule
from zenml.enums import MetadataResourceTypes
from zenml.integrations.kubernetes.constants import KUBERNETES_CRON_JOB_METADATA_KEY
from zenml.integrations.kubernetes.orchestrators import KubernetesOrchestrator
from zenml.models import RunMetadataResource, ScheduleResponse
from zenml.orchestrators.publish_utils import publish_failed_pipeline_run
from zenml.utils.pagination_utils import depaginate

from tokext.config.schedule import ScheduleConfig, ScheduleEntry
from tokext.errors import TokextError
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.runtime import launch
from tokext.pipelines.runtime.failures import close_mlflow_run, service_errors
from tokext.pipelines.runtime.pending import schedulers_refusal
from tokext.pipelines.runtime.pods import runs_here
from tokext.pipelines.runtime.run_file import write_run_file
from tokext.steps.support.run_inputs import check_inputs
from tokext.storage.digests import json_digest
from tokext.storage.paths import home
from tokext.storage.urls import has_credential

_DIGEST_KEY = "tokext_digest"
_MAILED_LINES = 40
Row = dict[str, str]
# cron starts with a bare environment. These say where things are, and whether the user turned telemetry on.
_CARRIED = (
    *("HF_HOME", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "TOKEXT_LANGUAGES", "ZENML_CONFIG_PATH"),
    *("ZENML_ANALYTICS_OPT_IN", "MLFLOW_DISABLE_TELEMETRY"),
)


@dataclass(frozen=True)
class _Wanted:
    """A schedule that should exist, with its compiled pipeline."""

    entry: ScheduleEntry
    pipeline: launch.TokextPipeline
    digest: str
    """Of all that a CronJob freezes, but for its cron expression, which can change in place."""


def manage_schedules(config: ScheduleConfig) -> list[Row]:
    """Apply, list or remove schedules, and return a row for each. A local stack gets `crontab` lines instead."""
    with service_errors():
        stack = Client().active_stack
        if stack.orchestrator.config.is_local and config.action == "apply":
            entries = [wanted.entry for wanted in _compile(config).values()]
            return [{"name": entry.label, "crontab": crontab_line(entry, str(stack.id))} for entry in entries]
        if stack.orchestrator.flavor != "kubernetes":
            raise TokextError(
                "schedules_unsupported",
                f"tokext keeps no schedules on a `{stack.orchestrator.flavor}` orchestrator",
                "Use a Kubernetes stack. On a local one, `apply` prints lines that you manage with `crontab`.",
            )
        cluster = _Schedules()
        if config.action == "apply":
            return cluster.apply(_compile(config), config.force)
        if config.action == "list":
            return [cluster.describe(name) for name in sorted(cluster.present)]
        return cluster.remove([config.name] if config.name else [e.label for e in config.schedules or []], config.force)


def _compile(config: ScheduleConfig) -> dict[str, _Wanted]:
    """Every entry is checked before the first schedule is touched."""
    stack = Client().active_stack_model
    setting = [stack.labels, Client().active_stack.orchestrator.config.model_dump(mode="json"), version("tokext")]
    wanted: dict[str, _Wanted] = {}
    models: dict[str, str] = {}
    for entry in config.schedules or []:
        keys, zenml_keys = entry.read()
        if runs_here():
            check_inputs(keys)
        other = models.setdefault(keys.registered_name, entry.label)
        if other != entry.label:
            cause = f"{other} and {entry.label} both register {keys.registered_name}, so their runs could overlap"
            raise TokextError("duplicate_schedule", cause, "Set `registry.name` in one of their configs.")
        run_file = write_run_file(keys, {"run_name": f"{entry.label}-{{date}}-{{time}}", **zenml_keys})
        pipeline = extend_and_eval.with_options(config_path=run_file)
        digest = json_digest([keys.as_configured(), str(zenml_keys), setting, pipeline.version_hash(run_file)])
        wanted[entry.label] = _Wanted(entry, pipeline, digest)
    return wanted


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except ApiException as error:
        if error.status != 404:
            raise


class _Schedules:
    """The schedules that tokext made on the active stack. Others are never touched."""

    def __init__(self) -> None:
        self.client = Client()
        orchestrator = cast(KubernetesOrchestrator, self.client.active_stack.orchestrator)
        self.api, self.namespace = orchestrator.get_kube_client(), orchestrator.config.kubernetes_namespace
        self.prefix = f"tokext:{self.client.active_stack.name}:"
        found = depaginate(self.client.list_schedules, orchestrator_id=orchestrator.id, hydrate=True)
        self.present = {
            schedule.name.removeprefix(self.prefix): schedule
            for schedule in found
            if schedule.name.startswith(self.prefix) and not schedule.is_archived
        }
        self.cron_jobs = {name: self._cron_job(schedule) for name, schedule in self.present.items()}

    def apply(self, wanted: dict[str, _Wanted], force: bool) -> list[Row]:
        """Create, update and remove schedules until they are those that are wanted."""
        kept = {
            name
            for name, schedule in self.present.items()
            if name in wanted and self.cron_jobs[name] and schedule.run_metadata.get(_DIGEST_KEY) == wanted[name].digest
        }
        rows = {row["name"]: row for row in self.remove(sorted(self.present.keys() - kept), force)}
        for name, each in wanted.items():
            if name not in kept:
                self._create(name, each)
                change = "replaced" if name in rows else "created"
            elif self.cron_jobs[name].spec.schedule != each.entry.cron:
                self.client.update_schedule(self.present[name].id, cron_expression=each.entry.cron)
                change = "updated"
            else:
                change = "unchanged"
            rows[name] = {"name": name, "change": change}
        return [rows[name] for name in sorted(rows)]

    def remove(self, names: list[str], force: bool) -> list[Row]:
        """Delete the named schedules. One whose tick is running is refused unless `force` is set."""
        if not force and (busy := [name for name in names if self._state(name) == "running"]):
            cause = f"a tick of {', '.join(busy)} is running, and would be ended"
            raise TokextError("schedule_busy", cause, "Nothing was changed. Wait for it, or pass `force=true`.")
        for name in self.present.keys() & names:
            self._delete(name)
        return [{"name": name, "change": "removed" if name in self.present else "absent"} for name in names]

    def describe(self, name: str) -> Row:
        """A schedule's row in `tokext schedule list`."""
        schedule, cron_job = self.present[name], self.cron_jobs[name]
        runs = self.client.list_pipeline_runs(schedule_id=schedule.id, sort_by="desc:created", size=1).items
        return {
            "name": name,
            "cron": cron_job.spec.schedule if cron_job else "",
            "state": self._state(name),
            "cron_job": cron_job.metadata.name if cron_job else "",
            "last_run": runs[0].name if runs else "",
            "last_status": runs[0].status.value if runs else "",
        }

    def _state(self, name: str) -> str:
        cron_job = self.cron_jobs.get(name)
        if not cron_job:
            return "missing"
        if not cron_job.status.active:
            return "suspended" if cron_job.spec.suspend else "waiting"
        # Until the tick's own pod starts, there is no run that could fail.
        selector = f"job-name={cron_job.status.active[0].name}"
        for pod in CoreV1Api(self.api).list_namespaced_pod(self.namespace, label_selector=selector).items:
            reason = schedulers_refusal(pod)
            if reason:
                return f"unschedulable: {reason}"
        return "running"

    def _cron_job(self, schedule: ScheduleResponse) -> Any:
        name = schedule.run_metadata.get(KUBERNETES_CRON_JOB_METADATA_KEY)
        if name:
            with _unless_missing():
                return BatchV1Api(self.api).read_namespaced_cron_job(name, self.namespace)
        return None

    def _create(self, name: str, wanted: _Wanted) -> None:
        schedule = Schedule(name=self.prefix + name, cron_expression=wanted.entry.cron)
        pipeline = wanted.pipeline.on_schedule(schedule)
        pipeline.configure(settings={"orchestrator": {"concurrency_policy": "Forbid", "job_name_prefix": name[:16]}})
        pipeline()
        # Written last, so that the next `apply` replaces a schedule that was left half made.
        created = self.client.get_schedule(self.prefix + name, allow_name_prefix_match=False)
        resource = RunMetadataResource(id=created.id, type=MetadataResourceTypes.SCHEDULE)
        self.client.create_run_metadata({_DIGEST_KEY: wanted.digest}, [resource])

    def _delete(self, name: str) -> None:
        schedule = self.present[name]
        orchestrator = cast(KubernetesOrchestrator, self.client.active_stack.orchestrator)
        snapshots = depaginate(self.client.list_snapshots, schedule_id=schedule.id, named_only=False)
        self.client.delete_schedule(schedule.id)
        for run in depaginate(self.client.list_pipeline_runs, schedule_id=schedule.id, in_progress=True, hydrate=True):
            publish_failed_pipeline_run(run.id)
            close_mlflow_run(run, f"The schedule {name} was removed during the run.")
        for snapshot in snapshots:  # ZenML leaves the token's Secret behind
            with _unless_missing():
                secret = orchestrator.get_token_secret_name(snapshot.id)
                CoreV1Api(self.api).delete_namespaced_secret(secret, self.namespace)


def crontab_line(entry: ScheduleEntry, stack_id: str) -> str:
    """A crontab line that runs the entry's pipeline on the stack, under a lock that keeps ticks from overlapping."""
    folder = home() / "schedules"
    variables = {name: os.environ[name] for name in _CARRIED if name in os.environ}
    for name, value in variables.items():
        if has_credential(value):
            remedy = "Take it out, and keep it in ~/.mlflow/credentials, or in the database client's own file."
            raise TokextError("credential_in_url", f"{name} holds a credential, which the crontab would show", remedy)
    variables |= {"TOKEXT_HOME": str(home()), "ZENML_ACTIVE_STACK_ID": stack_id}
    words = [
        *("flock", "-n", "-E", "0", str(folder / f"{entry.label}.lock")),
        *("env", *(f"{name}={value}" for name, value in variables.items())),
        *(sys.executable, "-m", "tokext", "run", "-c", entry.config),
        *([f"language={entry.language}"] if entry.language else []),
    ]
    prepare = f"mkdir -p {_quote(str(folder))} && cd {_quote(str(Path.cwd()))}"
    log = _quote(str(folder / f"{entry.label}.log"))
    # cron mails whatever a line prints.
    on_failure = f"{{ tail -n {_MAILED_LINES} {log}; exit 1; }}"
    return f"{entry.cron} {prepare} && {' '.join(map(_quote, words))} >>{log} 2>&1 || {on_failure}"


def _quote(word: str) -> str:
    if set(word) & set("\n\r\\"):  # a line can't hold the first two, and crons differ over the third
        raise TokextError("invalid_value", f"a crontab line can't hold {word!r}", "Rename it.")
    # cron ends the command at a bare `%`, even inside quotes.
    return r"\%".join(map(shlex.quote, word.split("%")))
