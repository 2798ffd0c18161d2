"""Making a ZenML stack match a small file."""

from importlib.util import find_spec
from typing import Any
from uuid import UUID

from zenml.client import Client
from zenml.enums import StackComponentType
from zenml.models import StackUpdate

from tokext.config.stack import StackConfig
from tokext.errors import TokextError
from tokext.pipelines.runtime.failures import service_errors
from tokext.pipelines.runtime.pods import CACHE_PATH, IMAGE_LABEL, KUBEFLOW

_WEEK_SECONDS = 7 * 24 * 3600


def register_stack(config: StackConfig) -> dict[str, str]:
    """Create or update the stack, and make it the active one. Says what happened to each part."""
    _require("s3fs", "s3")
    with service_errors():
        client = Client()
        if client.zen_store.is_local_store():
            raise TokextError(
                "zenml_server_required", "pods can't reach ZenML's local database", "Run `zenml login URL` first."
            )
        host, slash, _ = config.image.partition("/")
        endpoint = {"endpoint_url": config.s3_endpoint} if config.s3_endpoint else None
        wanted = {
            StackComponentType.ORCHESTRATOR: (_kubeflow if config.orchestrator == "kubeflow" else _kubernetes)(config),
            StackComponentType.ARTIFACT_STORE: ("s3", {"path": config.artifact_store, "client_kwargs": endpoint}),
            # ZenML insists on one, though with a prebuilt image it never calls it.
            StackComponentType.CONTAINER_REGISTRY: ("default", {"uri": host if slash else "docker.io"}),
        }
        ids, changes = {}, {}
        for kind, (flavor, settings) in wanted.items():
            ids[kind], changes[kind.value] = _component(client, kind, config.name, flavor, settings)
        stack_id, changes["stack"] = _stack(client, config, ids)
        client.activate_stack(stack_id)
    return changes


def _require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise TokextError("missing_extra", f"{module} is not installed", f"Install tokext with its `{extra}` extra.")


def _kubernetes(config: StackConfig) -> tuple[str, dict[str, Any]]:
    secret, claim = config.credentials_secret, config.cache_claim
    pod = {
        "env_from": [{"secretRef": {"name": secret}}] if secret else [],
        # What the `restricted` Pod Security Standard asks for.
        "container_security_context": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "additional_pod_spec_args": {
            "security_context": {
                "runAsNonRoot": True,
                "fsGroup": 1000,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            }
        },
    }
    cache = {
        "volumes": [{"name": "cache", "persistentVolumeClaim": {"claimName": claim}}],
        "volume_mounts": [{"name": "cache", "mountPath": CACHE_PATH}],
    }
    return "kubernetes", {
        "kubernetes_context": config.context,
        "kubernetes_namespace": config.namespace,
        "service_account_name": "tokext-orchestrator",
        "step_pod_service_account_name": "tokext-step",
        "pass_zenml_token_as_secret": True,
        "ttl_seconds_after_finished": _WEEK_SECONDS,
        "orchestrator_pod_settings": pod,
        "pod_settings": pod | cache if claim else pod,
    }


def _kubeflow(config: StackConfig) -> tuple[str, dict[str, Any]]:
    _require("kfp", "kubeflow")
    if not Client().list_flavors(name=KUBEFLOW).total:
        Client().create_flavor("tokext.pipelines.kubeflow.TokextKubeflowFlavor", StackComponentType.ORCHESTRATOR)
    return KUBEFLOW, {
        "kubernetes_context": config.context,
        "kubeflow_namespace": config.namespace,
        "user_namespace": config.namespace if config.kubeflow_url else None,
        "kubeflow_hostname": config.kubeflow_url,
        "token_file": config.kubeflow_token_file,
        "scratch_class": config.kubeflow_scratch_class,
        "timeout": _WEEK_SECONDS,  # how long the command waits; ZenML's 20 minutes are less than a real run
        "credentials_secret": config.credentials_secret,
        "cache_claim": config.cache_claim,
    }


def _component(
    client: Client, kind: StackComponentType, name: str, flavor: str, settings: dict[str, Any]
) -> tuple[UUID, str]:
    """Keys that `settings` doesn't name stay as the user set them. None removes a key."""
    found = client.list_stack_components(name=name, type=kind, hydrate=True).items
    if not found:
        given = {key: value for key, value in settings.items() if value is not None}
        return client.create_stack_component(name, flavor, kind, given).id, "created"
    component = found[0]
    # ZenML loads an artifact only through the store that wrote it, and the cache would go on naming the old ones.
    if component.flavor_name != flavor or component.configuration.get("path") != settings.get("path"):
        raise TokextError(
            "stack_conflict",
            f"the {kind.value} {name} exists with another flavor or path",
            "Give the stack a new `name`.",
        )
    if all(component.configuration.get(key) == value for key, value in settings.items()):
        return component.id, "unchanged"
    client.update_stack_component(component.id, kind, configuration=settings)
    return component.id, "updated"


def _stack(client: Client, config: StackConfig, ids: dict[StackComponentType, UUID]) -> tuple[UUID, str]:
    # Not an experiment tracker, since ZenML's would keep MLflow's login in ZenML's database.
    variables = {
        "MLFLOW_TRACKING_URI": config.mlflow_uri,
        "TOKEXT_MLFLOW_UI_URL": config.mlflow_ui_url,
        "TOKEXT_ZENML_UI_URL": config.zenml_ui_url,
        "AWS_ENDPOINT_URL": config.s3_endpoint,
        "XDG_CACHE_HOME": CACHE_PATH if config.cache_claim else None,
    }
    found = client.list_stacks(name=config.name, hydrate=True).items
    stack = found[0] if found else client.create_stack(config.name, {**ids})
    before = {kind: [component.id for component in components] for kind, components in stack.components.items()}
    components = before | {kind: [id_] for kind, id_ in ids.items()}
    environment = {name: value for name, value in (stack.environment | variables).items() if value}
    labels = (stack.labels or {}) | {IMAGE_LABEL: config.image}
    if (components, environment, labels) == (before, stack.environment, stack.labels):
        return stack.id, "unchanged"
    client.zen_store.update_stack(stack.id, StackUpdate(components=components, environment=environment, labels=labels))
    return stack.id, "updated" if found else "created"
