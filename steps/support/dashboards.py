"""The addresses at which a browser finds a run in ZenML's dashboard and in MLflow's, and the alert that has them."""

import logging
import os
import shlex
from urllib.parse import quote

from mlflow import MlflowClient
from zenml import log_metadata
from zenml.client import Client
from zenml.enums import StackComponentType
from zenml.models import PipelineRunResponse
from zenml.utils.dashboard_utils import get_run_url

from tokext.errors import TokextError, first_line
from tokext.registry.runs import page_of, version_page
from tokext.report import REPORT
from tokext.report.verdict import Verdict
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_ALERTED_KEY, _MAX_ALERT_CHARS = "alerted", 1500
MLFLOW_URL_KEY, TRACKING_URI_KEY = "mlflow_run_url", "mlflow_tracking_uri"
"""Keys of a ZenML run's metadata."""

# Where `zenml login --local` and `mlflow ui` listen.
_LOCAL_ZENML, _LOCAL_MLFLOW = "http://127.0.0.1:8237", "http://127.0.0.1:5000"
_WEB = ("http://", "https://")


def zenml_run_url(run: PipelineRunResponse) -> str:
    """The run's page under `TOKEXT_ZENML_UI_URL`, else on the server in use, else on that of `zenml login --local`."""
    path = f"/projects/{quote(run.project.name)}/runs/{run.id}"
    site = _configured_site("TOKEXT_ZENML_UI_URL")
    page = site + path if site else get_run_url(run) or _LOCAL_ZENML + path
    return f"{page}?tab=metadata"  # the tab that has the link to MLflow


def mlflow_url(client: MlflowClient, page: str) -> str:
    """A page's address under `TOKEXT_MLFLOW_UI_URL`, else on the tracking server, else on that of `mlflow ui`."""
    server = client.tracking_uri if client.tracking_uri.startswith(_WEB) else _LOCAL_MLFLOW
    site = _configured_site("TOKEXT_MLFLOW_UI_URL") or redact(server).rstrip("/")
    return f"{site}/{page}"


def show_result(client: MlflowClient, run: PipelineRunResponse, run_id: str, verdict: Verdict) -> None:
    """Put a verdict's headline on the run's page in ZenML, with the address of the report in MLflow."""
    report = mlflow_url(client, page_of(client, run_id, f"/artifacts/{REPORT}"))
    headline = verdict.headline.replace("`", "").replace(":", " –")  # ZenML would take `Good: …` for a link
    log_metadata(metadata={"verdict": headline, "mlflow_report_url": report}, run_id_name_or_prefix=run.id)


def show_version(client: MlflowClient, run: PipelineRunResponse, name: str, version: str) -> None:
    """Put a registered version's URI on the run's page in ZenML, with its address in MLflow."""
    page = mlflow_url(client, version_page(name, version))
    uri = f"models:/{name}/{version}"
    log_metadata(metadata={"mlflow_model_uri": uri, "mlflow_model_url": page}, run_id_name_or_prefix=run.id)


def alert(run: PipelineRunResponse, reason: str) -> None:
    """Tell the stack's alerter that the run has failed, if there is an alerter and it has not been told yet."""
    if not Client().active_stack_model.components.get(StackComponentType.ALERTER) or _ALERTED_KEY in run.run_metadata:
        return
    try:
        alerter = Client().active_stack.alerter
        assert alerter
        pages = "".join(f"\n{name}: {page}" for name, page in describe_pages(run).items())
        is_sent = alerter.post(f"The tokext run {run.name} failed. {redact(reason)[:_MAX_ALERT_CHARS]}{pages}")
    except Exception as error:  # each service's client has its own, and none may hide why the run failed
        logger.warning("The alerter could not be told: %s", redact(first_line(error)))
        return
    if is_sent:
        log_metadata(metadata={_ALERTED_KEY: True}, run_id_name_or_prefix=run.id)
    else:
        logger.warning("The alerter refused the message that the run has failed.")


def describe_pages(run: PipelineRunResponse) -> dict[str, str]:
    """The run's address in each dashboard that has it yet, with the command that serves it if no server is in use."""
    pages = {"ZenML": zenml_run_url(run)}
    if Client().zen_store.is_local_store() and pages["ZenML"].startswith(_LOCAL_ZENML):
        pages["ZenML"] += " (after `zenml login --local`)"
    url = run.run_metadata.get(MLFLOW_URL_KEY)
    if url:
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
