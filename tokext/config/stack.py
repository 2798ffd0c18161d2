"""Keys of `tokext stack`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tokext.config.base import Config
from tokext.config.cluster import KubernetesName
from tokext.errors import TokextError
from tokext.storage.urls import redact


class StackConfig(Config):
    """The keys of `tokext stack`: a cluster, an image, a bucket and an MLflow server."""

    name: KubernetesName = Field("tokext", description="The name of the stack, and of its components.")
    orchestrator: Literal["kubernetes", "kubeflow"] = Field("kubernetes", description="What runs the steps.")
    context: str | None = Field(
        None,
        min_length=1,
        description="The kubeconfig context that submits runs. Required, except with `kubeflow_url`.",
    )
    namespace: KubernetesName = Field("tokext", description="Where the pods run. With `kubeflow_url`, your profile.")
    image: str = Field(pattern=r"^\S+$", description="An image built from `deploy/Dockerfile`, with its tag or digest.")
    artifact_store: str = Field(pattern=r"^s3://[^/]", description="`s3://BUCKET/PREFIX`, for ZenML's artifacts.")
    s3_endpoint: str | None = Field(None, pattern=r"^https?://", description="The store's URL, unless it is AWS.")
    mlflow_uri: str = Field(pattern=r"^https?://", description="The MLflow server, as both you and the pods reach it.")
    mlflow_ui_url: str | None = Field(
        None, pattern=r"^https?://", description="MLflow's address in a browser. Unset, links use `mlflow_uri`."
    )
    zenml_ui_url: str | None = Field(
        None, pattern=r"^https?://", description="ZenML's address in a browser. Unset, links use the login's URL."
    )
    credentials_secret: KubernetesName | None = Field(None, description="A Secret of variables for the pods.")
    cache_claim: KubernetesName | None = Field(None, description="A volume claim that keeps downloaded models.")
    kubeflow_url: str | None = Field(
        None, pattern=r"^https?://", description="A multi-user Kubeflow's Pipelines API: `https://HOST/pipeline`."
    )
    kubeflow_token_file: str | None = Field(
        None, pattern=r"^(/|~/)", description="The file, on each submitter's machine, of a token for `kubeflow_url`."
    )
    kubeflow_scratch_class: KubernetesName | None = Field(
        None, description="A storage class for the steps' disk, which user 1000 can write. Unset: the node's disk."
    )

    @model_validator(mode="after")
    def _credentials_are_in_the_secret(self) -> Self:
        for key in ("artifact_store", "s3_endpoint", "mlflow_uri", "mlflow_ui_url", "zenml_ui_url", "kubeflow_url"):
            if (url := getattr(self, key)) and redact(url) != url:
                raise TokextError(
                    "invalid_value",
                    f"`{key}` holds a credential, which every pod's spec would show",
                    "Use `kubeflow_token_file`."
                    if key == "kubeflow_url"
                    else "Move it to the Secret that `credentials_secret` names.",
                )
        if self.orchestrator == "kubeflow" and not self.credentials_secret:
            raise TokextError(
                "missing_key", "Kubeflow needs `credentials_secret`", "Name a Secret that holds ZENML_STORE_API_KEY."
            )
        return self

    @model_validator(mode="after")
    def _one_way_to_submit(self) -> Self:
        for key in ("kubeflow_url", "kubeflow_token_file", "kubeflow_scratch_class"):
            if getattr(self, key) and self.orchestrator != "kubeflow":
                raise TokextError("invalid_value", f"`{key}` is for Kubeflow", "Set `orchestrator: kubeflow`.")
        if self.kubeflow_token_file and not self.kubeflow_url:
            raise TokextError("missing_key", "`kubeflow_token_file` needs `kubeflow_url`", "Set both, or neither.")
        if self.context and self.kubeflow_url:
            raise TokextError("invalid_value", "ZenML would ignore `kubeflow_url` for `context`", "Remove `context`.")
        if not (self.context or self.kubeflow_url):
            raise TokextError("missing_key", "`context` is not set", "Add it to the file, or pass `context=VALUE`.")
        return self
