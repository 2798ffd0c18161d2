"""ZenML's Kubeflow orchestrator, mended: the stock one drops GPU requests and fails to compile a memory request."""

from typing import Any, cast

from kfp import dsl, kubernetes
from zenml.config.step_configurations import StepConfiguration
from zenml.integrations.kubeflow.flavors import KubeflowOrchestratorConfig, KubeflowOrchestratorFlavor
from zenml.integrations.kubeflow.orchestrators import KubeflowOrchestrator
from zenml.models import PipelineRunResponse, PipelineSnapshotResponse
from zenml.orchestrators import SubmissionResult
from zenml.stack import Stack

from tokext.config.cluster import ClusterConfig, PodConfig
from tokext.materializers.sources import pin_source
from tokext.pipelines.runtime.pods import CACHE_PATH, GPU, KUBEFLOW
from tokext.pipelines.runtime.zenml_private import KubeflowTaskHook

# Kubeflow takes a Secret key by key.
_OPTIONAL_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_DEFAULT_REGION",
    "MLFLOW_TRACKING_USERNAME",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
)


class TokextKubeflowConfig(KubeflowOrchestratorConfig):
    """The stock Kubeflow settings, with the Secret and the cache volume that our pods use."""

    credentials_secret: str
    cache_claim: str | None = None


class TokextKubeflowOrchestrator(KubeflowTaskHook, KubeflowOrchestrator):
    """A Kubeflow orchestrator that passes on GPU and memory requests, and keeps tokens out of the spec."""

    def submit_pipeline(
        self,
        snapshot: PipelineSnapshotResponse,
        stack: Stack,
        base_environment: dict[str, str],
        step_environments: dict[str, dict[str, str]],
        placeholder_run: PipelineRunResponse | None = None,
    ) -> SubmissionResult | None:
        # The token would stand in the spec as plain text. The pods log in with the Secret's API key instead.
        for environment in step_environments.values():
            environment.pop("ZENML_STORE_API_TOKEN", None)
        return super().submit_pipeline(snapshot, stack, base_environment, step_environments, placeholder_run)

    def configure_task(self, task: dsl.PipelineTask, step: StepConfiguration, parameters: dict[str, Any]) -> None:
        """Give a step's task its resources, retries, Secrets and cache volume."""
        config, cluster = cast(TokextKubeflowConfig, self.config), ClusterConfig.parse(parameters.get("cluster", {}))
        _request(task, PodConfig.parse(step.extra.get("pod", {})))
        if step.retry:
            task.set_retry(step.retry.max_retries)
        _use_secret(task, config.credentials_secret, "ZENML_STORE_API_KEY")
        _use_secret(task, config.credentials_secret, *_OPTIONAL_CREDENTIALS, optional=True)
        if cluster.hf_token_secret:
            _use_secret(task, cluster.hf_token_secret, "HF_TOKEN")
        if config.cache_claim:
            kubernetes.mount_pvc(task, config.cache_claim, CACHE_PATH)


def _use_secret(task: dsl.PipelineTask, secret: str, *keys: str, optional: bool = False) -> None:
    kubernetes.use_secret_as_env(task, secret, {key: key for key in keys}, optional=optional)


def _request(task: dsl.PipelineTask, pod: PodConfig) -> None:
    if pod.cpus:
        task.set_cpu_request(str(pod.cpus))
    if pod.memory:
        task.set_memory_request(pod.memory).set_memory_limit(pod.memory)
    if pod.gpus:
        task.set_accelerator_type(GPU).set_accelerator_limit(pod.gpus)
    if pod.disk:  # Kubeflow can't request ephemeral storage, so scratch files get a volume that lasts as the pod does
        kubernetes.add_ephemeral_volume(task, "scratch", "/tmp", ["ReadWriteOnce"], pod.disk)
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
