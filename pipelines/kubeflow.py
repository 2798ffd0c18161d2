"""ZenML's Kubeflow orchestrator, mended: the stock one drops GPU requests and fails to compile a memory request."""

import logging
from typing import Any, cast

from kfp import dsl, kubernetes
from kfp.client.set_volume_credentials import ServiceAccountTokenVolumeCredentials
from kfp_server_api import ApiException
from zenml.config.base_settings import BaseSettings
from zenml.config.step_configurations import StepConfiguration
from zenml.integrations.kubeflow.flavors import KubeflowOrchestratorConfig, KubeflowOrchestratorFlavor
from zenml.integrations.kubeflow.orchestrators import KubeflowOrchestrator
from zenml.models import PipelineRunResponse, PipelineSnapshotResponse
from zenml.orchestrators import SubmissionResult
from zenml.stack import Stack

from tokext.config.cluster import ClusterConfig, PodConfig, cpu_quantity, size_quantity
from tokext.errors import TokextError
from tokext.materializers.sources import pin_source
from tokext.pipelines.runtime.pods import CACHE_PATH, GPU, KUBEFLOW, workers_variables
from tokext.pipelines.runtime.zenml_private import KubeflowTaskHook
from tokext.storage.paths import expand_home

logger = logging.getLogger(__name__)

# Kubeflow takes a Secret key by key.
_OPTIONAL_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_DEFAULT_REGION",
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
)
_SCRATCH_PATH = "/tmp"
# Kubeflow can't set `fsGroup`, so a volume may be root's alone. Python would then pass over /tmp without a word.
_IF_WRITABLE = (
    'test -w "$0" && exec "$@"; '
    'echo "volume_unwritable: this user may not write to $0. See Kubeflow in the manual." >&2; exit 1'
)


class TokextKubeflowConfig(KubeflowOrchestratorConfig):
    """The stock Kubeflow settings, with the Secret and the volumes that our pods use, and the submitter's token."""

    credentials_secret: str
    cache_claim: str | None = None
    scratch_class: str | None = None
    token_file: str | None = None


class TokextKubeflowOrchestrator(KubeflowTaskHook, KubeflowOrchestrator):
    """A Kubeflow orchestrator that passes on GPU and memory requests, and keeps tokens out of the spec."""

    @property
    def config(self) -> TokextKubeflowConfig:
        return cast(TokextKubeflowConfig, super().config)

    def get_settings(self, container: Any) -> BaseSettings:
        """ZenML's settings, with a login that reads the token's file at each request, so that it can be renewed."""
        settings = super().get_settings(container)
        if not self.config.token_file:
            return settings
        login = {"credentials": ServiceAccountTokenVolumeCredentials(str(expand_home(self.config.token_file)))}
        return settings.model_copy(update={"client_args": settings.model_dump()["client_args"] | login})

    def submit_pipeline(
        self,
        snapshot: PipelineSnapshotResponse,
        stack: Stack,
        base_environment: dict[str, str],
        step_environments: dict[str, dict[str, str]],
        placeholder_run: PipelineRunResponse | None = None,
    ) -> SubmissionResult | None:
        path = self.config.token_file
        if path and not expand_home(path).is_file():
            raise TokextError("cluster_error", f"can't read Kubeflow's token from {path}", "Write your token to it.")
        steps = snapshot.step_configurations.values()
        if not self.config.scratch_class and any("disk" in step.config.extra.get("pod", {}) for step in steps):
            logger.warning("Kubeflow can't reserve a node's disk. For volumes, set the stack's kubeflow_scratch_class.")
        # The token would stand in the spec as plain text. The pods log in with the Secret's API key instead.
        for environment in step_environments.values():
            environment.pop("ZENML_STORE_API_TOKEN", None)
        try:
            return super().submit_pipeline(snapshot, stack, base_environment, step_environments, placeholder_run)
        except RuntimeError as error:
            if not isinstance(answer := error.__context__, ApiException):  # ZenML's message leaves the answer out
                raise
            remedy = "Check the stack's `namespace`, and that the token is valid and may create runs there."
            raise TokextError("cluster_error", f"Kubeflow answered {answer.status} {answer.reason}", remedy) from None

    def configure_task(self, task: dsl.PipelineTask, step: StepConfiguration, parameters: dict[str, Any]) -> None:
        """Give a step's task its resources, retries, Secrets and volumes."""
        config, cluster = self.config, ClusterConfig.parse(parameters.get("cluster", {}))
        _request(task, pod := PodConfig.parse(step.extra.get("pod", {})))
        if step.retry:
            task.set_retry(step.retry.max_retries)
        _use_secret(task, config.credentials_secret, "ZENML_STORE_API_KEY")
        _use_secret(task, config.credentials_secret, *_OPTIONAL_CREDENTIALS, optional=True)
        if cluster.hf_token_secret:
            _use_secret(task, cluster.hf_token_secret, "HF_TOKEN")
        if config.cache_claim:
            kubernetes.mount_pvc(task, config.cache_claim, CACHE_PATH)
            _require_writable(task, CACHE_PATH)
        if pod.disk and config.scratch_class:  # Kubeflow can't request ephemeral storage, but a volume can stand in
            size = size_quantity(pod.disk)
            kubernetes.add_ephemeral_volume(
                task, "scratch", _SCRATCH_PATH, ["ReadWriteOnce"], size, config.scratch_class
            )
            _require_writable(task, _SCRATCH_PATH)


def _require_writable(task: dsl.PipelineTask, path: str) -> None:
    task.container_spec.command = ["sh", "-c", _IF_WRITABLE, path, *task.container_spec.command]


def _use_secret(task: dsl.PipelineTask, secret: str, *keys: str, optional: bool = False) -> None:
    kubernetes.use_secret_as_env(task, secret, {key: key for key in keys}, optional=optional)


def _request(task: dsl.PipelineTask, pod: PodConfig) -> None:
    for variable in workers_variables(pod.cpus):
        task.set_env_variable(**variable)
    if pod.cpus:
        task.set_cpu_request(cpu_quantity(pod.cpus))
    if pod.memory:
        task.set_memory_request(size_quantity(pod.memory)).set_memory_limit(size_quantity(pod.memory))
    if pod.gpus:
        task.set_accelerator_type(GPU).set_accelerator_limit(pod.gpus)
    for label, value in (pod.node_selector or {}).items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in pod.tolerations or []:
        kubernetes.add_toleration(task, **toleration.model_dump(exclude_none=True))


@pin_source
class TokextKubeflowFlavor(KubeflowOrchestratorFlavor):
    """The ZenML flavor under which `tokext stack` registers that orchestrator."""

    @property
    def name(self) -> str:
        return KUBEFLOW

    @property
    def config_class(self) -> type[TokextKubeflowConfig]:
        return TokextKubeflowConfig

    @property
    def implementation_class(self) -> type[TokextKubeflowOrchestrator]:
        return TokextKubeflowOrchestrator
