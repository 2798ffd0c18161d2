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
    context: str = Field(min_length=1, description="The kubeconfig context that submits runs.")
    namespace: KubernetesName = Field("tokext", description="Where the pods run.")
    image: str = Field(pattern=r"^\S+$", description="An image built from `deploy/Dockerfile`, with its tag or digest.")
    artifact_store: str = Field(pattern=r"^s3://[^/]", description="`s3://BUCKET/PREFIX`, for ZenML's artifacts.")
    s3_endpoint: str | None = Field(None, pattern=r"^https?://", description="The store's URL, unless it is AWS.")
    mlflow_uri: str = Field(pattern=r"^https?://", description="The MLflow server, as both you and the pods reach it.")
    credentials_secret: KubernetesName | None = Field(None, description="A Secret of variables for the pods.")
    cache_claim: KubernetesName | None = Field(None, description="A volume claim that keeps downloaded models.")

    @model_validator(mode="after")
    def _credentials_are_in_the_secret(self) -> Self:
        for key in ("artifact_store", "s3_endpoint", "mlflow_uri"):
            if (url := getattr(self, key)) and redact(url) != url:
                raise TokextError(
                    "invalid_value",
                    f"`{key}` holds a credential, which every pod's spec would show",
                    "Move it to the Secret that `credentials_secret` names.",
                )
        if self.orchestrator == "kubeflow" and not self.credentials_secret:
            raise TokextError(
                "missing_key", "Kubeflow needs `credentials_secret`", "Name a Secret that holds ZENML_STORE_API_KEY."
            )
        return self
