"""The addresses at which a browser finds a run in ZenML's dashboard and in MLflow's."""

import os
import shlex
from urllib.parse import quote

from mlflow import MlflowClient
from zenml.client import Client
from zenml.models import PipelineRunResponse
from zenml.utils.dashboard_utils import get_run_url

from tokext.errors import TokextError
from tokext.storage.urls import redact

ZENML_URL_KEY, MLFLOW_URL_KEY, TRACKING_URI_KEY = "zenml_run_url", "mlflow_run_url", "mlflow_tracking_uri"
"""Keys of a ZenML run's metadata."""

# Where `zenml login --local` and `mlflow ui` listen.
_LOCAL_ZENML, _LOCAL_MLFLOW = "http://127.0.0.1:8237", "http://127.0.0.1:5000"
_WEB = ("http://", "https://")


def zenml_run_url(run: PipelineRunResponse) -> str:
    """The run's page under `TOKEXT_ZENML_UI_URL`, else on the server in use, else on that of `zenml login --local`."""
    path = f"/projects/{quote(run.project.name)}/runs/{run.id}"
    if site := _configured_site("TOKEXT_ZENML_UI_URL"):
        return site + path
    return get_run_url(run) or _LOCAL_ZENML + path


def mlflow_run_url(client: MlflowClient, run_id: str) -> str:
    """The run's page under `TOKEXT_MLFLOW_UI_URL`, else on the tracking server, else on that of `mlflow ui`."""
    server = client.tracking_uri if client.tracking_uri.startswith(_WEB) else _LOCAL_MLFLOW
    site = _configured_site("TOKEXT_MLFLOW_UI_URL") or redact(server).rstrip("/")
    return f"{site}/#/experiments/{client.get_run(run_id).info.experiment_id}/runs/{run_id}"


def describe_pages(run: PipelineRunResponse) -> dict[str, str]:
    """The run's address in each dashboard that has it yet, with the command that serves it if no server is in use."""
    pages = {"ZenML": zenml_run_url(run)}
    if Client().zen_store.is_local_store() and pages["ZenML"].startswith(_LOCAL_ZENML):
        pages["ZenML"] += " (after `zenml login --local`)"
    if url := run.run_metadata.get(MLFLOW_URL_KEY):
        pages["MLflow"], store = str(url), str(run.run_metadata[TRACKING_URI_KEY])
        if not store.startswith(_WEB) and pages["MLflow"].startswith(_LOCAL_MLFLOW):
            pages["MLflow"] += f" (after `mlflow ui --backend-store-uri {shlex.quote(store)}`)"
    return pages


def _configured_site(variable: str) -> str | None:
    """A dashboard's address from the environment, else from the stack's. Pods reach the servers by other names."""
    site = os.environ.get(variable) or Client().active_stack_model.environment.get(variable)
    if site and not site.startswith(_WEB):
        remedy = "Start it with http:// or https://."
        raise TokextError("invalid_value", f"{variable} is not a web address: {redact(site)}", remedy)
    return redact(site).rstrip("/") if site else None
