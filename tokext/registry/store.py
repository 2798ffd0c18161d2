"""Which MLflow store to use, and named errors for one that doesn't answer."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from requests import RequestException
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from tokext.errors import TokextError, first_line
from tokext.registry.relocation import ARTIFACTS, former_locations, relocate
from tokext.storage.paths import home
from tokext.storage.urls import redact

_SQLITE = "sqlite:///"
_WAIT_SECONDS = 6
_DATABRICKS_SCHEMES = ("databricks", "databricks-uc", "uc")
_DATABRICKS_HOSTS = (".databricks.com", ".azuredatabricks.net")


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or else the address of the local store."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if uri:
        return uri
    folder, remedy = home(), "Set TOKEXT_HOME to another folder."
    if "?" in str(folder):  # SQLAlchemy would cut the path there, and has no escape for it
        raise TokextError("invalid_value", f"the local store can't be in {folder}, which has a `?` in it", remedy)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TokextError("output_not_writable", f"can't create {folder}: {error.strerror}", remedy) from None
    return f"{_SQLITE}{folder / 'mlflow.db'}"


def artifact_location(uri: str) -> str | None:
    """A new experiment's artifact folder: beside a SQLite file, not in the working directory. A server has its own."""
    if not uri.startswith(_SQLITE):
        return None
    return (_database(uri).parent / ARTIFACTS).as_uri()


@contextmanager
def connect(uri: str | None = None) -> Iterator[MlflowClient]:
    """A client of `uri`, else of `MLFLOW_TRACKING_URI`, else of the local store. Its failures become `mlflow_error`."""
    uri = uri or tracking_uri()
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or uri
    _refuse_databricks(registry_uri)
    try:
        for each in {uri, registry_uri}:
            _ping(each)
        client = MlflowClient(uri, registry_uri)
        if uri.startswith(_SQLITE):
            _follow_move(client, uri)
        yield client
    except (MlflowException, RequestException, SQLAlchemyError) as error:
        raise TokextError(
            "mlflow_error",
            redact(f"MLflow at {uri} failed: {first_line(error)}"),
            "Check that it is running, and MLFLOW_TRACKING_URI or the stack's experiment tracker.",
        ) from None


def _database(uri: str) -> Path:
    return Path(uri.removeprefix(_SQLITE)).resolve()


def _follow_move(client: MlflowClient, uri: str) -> None:
    for before in former_locations(client, _database(uri)):
        try:
            relocate(uri, before, str(artifact_location(uri)))
        except OperationalError as error:
            cause = f"{_database(uri)} was moved, and its paths can't be brought up to date ({error.orig})"
            raise TokextError("output_not_writable", cause, "Run `tokext versions` once with write access.") from None


def _refuse_databricks(uri: str) -> None:
    """Refuse the registries that lack the aliases, or the searches by tag, that versions rest on."""
    parts = urlsplit(uri)
    if (parts.scheme or uri) in _DATABRICKS_SCHEMES or (parts.hostname or "").endswith(_DATABRICKS_HOSTS):
        raise TokextError(
            "unsupported_registry",
            f"{redact(uri)} is a Databricks or Unity Catalog registry, in which tokext can't keep versions",
            "Point MLFLOW_TRACKING_URI and MLFLOW_REGISTRY_URI at an open-source MLflow server, or unset them.",
        )


def _ping(uri: str) -> None:
    """Fail soon if a server is down or refuses the login. MLflow's own calls retry for minutes."""
    if uri.startswith(("http://", "https://")):
        options: dict[str, Any] = {"params": {"max_results": 1}, "max_retries": 1, "timeout": _WAIT_SECONDS}
        answer = http_request(get_default_host_creds(uri), "/api/2.0/mlflow/experiments/search", "GET", **options)
        if answer.status_code == HTTPStatus.UNAUTHORIZED:
            raise TokextError(
                "mlflow_login_refused",
                f"MLflow at {redact(uri)} got no login, or a wrong one",
                "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD: in your shell, and for a cluster's pods "
                "in the Secret that the stack's `credentials_secret` names.",
            )
    elif uri.startswith(("postgresql", "mysql")):
        create_engine(uri, poolclass=NullPool, connect_args={"connect_timeout": _WAIT_SECONDS}).connect().close()


@contextmanager
def unless_missing() -> Iterator[None]:
    """Suppress MLflow's error for a model, version, alias, run or file that doesn't exist."""
    try:
        yield
    except MlflowException as error:
        # An unknown alias is reported as an invalid parameter.
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise


def all_pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """Every result of one of MLflow's searches."""
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page
