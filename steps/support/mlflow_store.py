"""The MLflow store that goes with the active ZenML stack."""

import os
from contextlib import AbstractContextManager

import mlflow
from mlflow import MlflowClient
from zenml.client import Client

from tokext.registry import store


def connect() -> AbstractContextManager[MlflowClient]:
    """A client of `MLFLOW_TRACKING_URI`, else of the active stack's server, else of the local store."""
    return store.connect(stack_tracking_uri())


def stack_tracking_uri() -> str | None:
    """The active stack's MLflow address. None if it has none, or if `MLFLOW_TRACKING_URI` overrules it."""
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return None
    stack = Client().active_stack
    if uri := stack.environment.get("MLFLOW_TRACKING_URI"):  # where `tokext stack` points the pods
        return uri
    tracker = stack.experiment_tracker
    if tracker is None or tracker.flavor != "mlflow":
        return None
    tracker.configure_mlflow()  # type: ignore[attr-defined]  # puts its credentials where MLflow looks
    # Left in place, the address would outrank the tracker of any stack that is activated later.
    uri = mlflow.get_tracking_uri()
    mlflow.set_tracking_uri(None)  # type: ignore[arg-type]
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    return uri
