"""From the `cluster` block to ZenML's settings for each step."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, SupportsFloat

from zenml.client import Client
from zenml.config import DockerSettings, StepRetryConfig
from zenml.enums import ExecutionMode
from zenml.pipelines.pipeline_definition import Pipeline
from zenml.steps.step_invocation import StepInvocation

from tokext.config.cluster import ClusterConfig, PodConfig, cpu_quantity, size_in_bytes, size_quantity
from tokext.config.pipeline import PipelineConfig
from tokext.errors import TokextError, did_you_mean
from tokext.steps.definition import needs_of

CACHE_PATH = "/cache"
GPU = "nvidia.com/gpu"
IMAGE_LABEL = "tokext.image"
REQUIRE_GPU = "TOKEXT_REQUIRE_GPU"
KUBEFLOW = "tokext_kubeflow"

_GROWTH = Fraction(11, 10)  # for the new rows
# Stored configs may name steps that 0.1.0 had. Their keys go to the step that now does that work.
_SUCCESSORS = {
    r"evaluate_other_texts|study_tokens": "evaluate_tokenizer",
    r"score_base_1": "score_base",
    r"score_checkpoint_1": "score_checkpoint",
    r"(read|pin)_(retention_.+|other_corpus.*|eval_corpus.*|engine.*|version_text)": "open_run",
}


def runs_here() -> bool:
    """Whether the active stack runs the steps on this machine."""
    return Client().active_stack.orchestrator.config.is_local


def pods(cluster: ClusterConfig, steps: Mapping[str, StepInvocation]) -> dict[str, PodConfig]:
    """The pod of each step, by id: its pool's keys, then those of its kind and its id, and disk for weights."""
    kinds = {step_id: _kind(step_id) for step_id in steps}
    known = sorted({*kinds, *kinds.values()})
    overrides: dict[str, PodConfig] = {}
    for name, pod in (cluster.steps or {}).items():
        successor = next((new for old, new in _SUCCESSORS.items() if re.fullmatch(old, name)), None)
        if name in known or not successor:
            overrides[name] = pod
        else:
            overrides.setdefault(successor if successor in known else next(iter(steps)), pod)
    for name in sorted(overrides.keys() - known):
        remedy = f"{did_you_mean(name, known)}Steps here: {', '.join(known)}."
        raise TokextError("unknown_key", f"`cluster.steps.{name}` is not a step", remedy)
    found = {}
    for step_id, kind in kinds.items():
        own: dict[str, Any] = {}
        for name in (kind, step_id):
            own |= overrides.get(name, PodConfig()).model_dump(exclude_none=True)
        needs, step_keys = needs_of(steps[step_id].step), steps[step_id].parameters.get("keys", {})
        on_gpu = own.get("gpus", cluster.gpu.gpus != 0 and needs.gpu(step_keys))
        if on_gpu and needs.gpu_count:
            own = {"gpus": needs.gpu_count(step_keys)} | own
        pool = cluster.gpu if on_gpu else cluster.cpu
        keys: dict[str, Any] = {"gpus": int(bool(on_gpu))} | pool.model_dump(exclude_none=True) | own
        if cluster.checkpoint_size and needs.checkpoint_copies:
            copies = needs.checkpoint_copies * _GROWTH * size_in_bytes(cluster.checkpoint_size)
            besides = size_in_bytes(keys["disk"]) if "disk" in keys else 0
            keys["disk"] = f"{math.ceil((copies + besides) / 2**20)}Mi"
        found[step_id] = PodConfig.parse(keys)
    return found


def _kind(step_id: str) -> str:
    return re.sub(r"(_\d+)+$", "", step_id)


def place(pipeline: Pipeline, config: PipelineConfig, steps: Mapping[str, StepInvocation]) -> None:
    """Configure a pipeline and our steps in it for the active stack. ZenML's own `settings` and `steps` apply later."""
    orchestrator, cluster = Client().active_stack.orchestrator, config.cluster
    wanted = pods(cluster, steps)
    if orchestrator.flavor == "kubernetes":
        # FAIL_FAST would delete the failed step's pod while it is telling MLflow.
        pipeline.configure(execution_mode=ExecutionMode.STOP_ON_FAILURE)
    elif pipeline.configuration.execution_mode not in orchestrator.supported_execution_modes:
        pipeline.configure(execution_mode=ExecutionMode.CONTINUE_ON_FAILURE)
    if config.gates.on_failure == "stop" and orchestrator.flavor not in ("local", "kubernetes"):
        cause = f"a run on `{orchestrator.flavor}` can't be stopped before its GPU pods start"
        raise TokextError("unsupported_orchestrator", cause, "Leave `gates.on_failure` unset, or use Kubernetes.")
    if orchestrator.flavor not in ("kubernetes", KUBEFLOW):
        if not orchestrator.config.is_local and (cluster.as_configured() or orchestrator.flavor == "kubeflow"):
            raise TokextError(
                "unsupported_orchestrator",
                f"ZenML's `{orchestrator.flavor}` orchestrator would drop the steps' GPU and memory requests",
                "Register a stack with `tokext stack`.",
            )
        return
    if "docker" not in pipeline.configuration.settings:
        pipeline.configure(settings={"docker": _prebuilt(_image(config))})
    retry = StepRetryConfig(max_retries=cluster.retries, delay=0, backoff=0) if cluster.retries else None
    shared = _shared_pod_settings(pipeline)
    for step_id, invocation in steps.items():
        options: dict[str, Any] = {"extra": {"pod": wanted[step_id].as_configured()}}
        if orchestrator.flavor == "kubernetes":
            options = {"settings": {"orchestrator": {"pod_settings": _pod_settings(wanted[step_id], config, shared)}}}
        environment = {REQUIRE_GPU: "1"} if wanted[step_id].gpus else None
        own_retry = retry if needs_of(invocation.step).retries else None
        invocation.step = invocation.step.with_options(retry=own_retry, environment=environment, **options)


def workers_variables(cpus: SupportsFloat | None) -> list[dict[str, str]]:
    """The variable that gives a pod a worker for each core that it requests. With no limit, it sees all of its node's.

    It belongs on the pod, not on the step, whose variables are part of its cache key.
    """
    return [{"name": "TOKEXT_WORKERS", "value": str(max(1, math.floor(cpus)))}] if cpus else []


def _image(config: PipelineConfig) -> str:
    stack = Client().active_stack_model
    name = config.cluster.image or (stack.labels or {}).get(IMAGE_LABEL)
    if not name:
        raise TokextError(
            "image_unset", f"the stack {stack.name} names no image", "Set `cluster.image`, or run `tokext stack`."
        )
    return str(name)


def _prebuilt(name: str) -> DockerSettings:
    # The image holds the code. Left to itself, ZenML would upload the working directory, corpora and all.
    return DockerSettings(
        parent_image=name,
        skip_build=True,
        allow_download_from_artifact_store=False,
        allow_download_from_code_repository=False,
    )


def _shared_pod_settings(pipeline: Pipeline) -> dict[str, Any]:
    """What the stack, and then the run's `settings`, give every pod."""
    holders = Client().active_stack.orchestrator.config, pipeline.configuration.settings.get("orchestrator")
    given = [each.model_dump(exclude_unset=True).get("pod_settings") or {} for each in holders if each]
    return {key: value for settings in given for key, value in settings.items()}


def _unlimited_request(pod: PodConfig, shared: dict[str, dict[str, str]]) -> SupportsFloat | None:
    """The cores that a pod requests, itself or through the shared resources, unless those set a limit."""
    from kubernetes.utils import parse_quantity  # a local run needs no Kubernetes client

    if "cpu" in shared.get("limits", {}):
        return None
    return pod.cpus or parse_quantity(shared.get("requests", {}).get("cpu", 0))


def _pod_settings(pod: PodConfig, config: PipelineConfig, shared: dict[str, Any]) -> dict[str, Any]:
    limits = {"memory": pod.memory and size_quantity(pod.memory), GPU: pod.gpus}
    requests = limits | {
        "cpu": pod.cpus and cpu_quantity(pod.cpus),
        "ephemeral-storage": pod.disk and size_quantity(pod.disk),
    }
    settings: dict[str, Any] = {
        "resources": {
            section: {name: str(amount) for name, amount in amounts.items() if amount}
            for section, amounts in (("requests", requests), ("limits", limits))
        },
        "node_selectors": pod.node_selector or {},
    }
    # ZenML merges a step's mappings into the shared ones, but a list takes the place of the shared list.
    workers = workers_variables(_unlimited_request(pod, shared.get("resources", {})))
    settings["env"] = [*workers, *shared.get("env", [])]  # of two values, Kubernetes keeps the last
    if pod.tolerations:
        tolerations = [toleration.model_dump(exclude_none=True) for toleration in pod.tolerations]
        settings["tolerations"] = [*shared.get("tolerations", []), *tolerations]
    if (pod.gpus or 0) > 1:  # NCCL passes gradients through shared memory, of which a container has 64 MB
        settings["volumes"] = [*shared.get("volumes", []), {"name": "shm", "emptyDir": {"medium": "Memory"}}]
        settings["volume_mounts"] = [*shared.get("volume_mounts", []), {"name": "shm", "mountPath": "/dev/shm"}]
    secret = config.cluster.hf_token_secret
    if secret:
        token = {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": secret, "key": "HF_TOKEN"}}}
        settings["env"].append(token)
    return settings
