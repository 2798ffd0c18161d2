"""Which MLflow store to use, and named errors for one that doesn't answer."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from requests import RequestException
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from tokext.errors import TokextError, first_line
from tokext.storage.paths import output_path
from tokext.storage.urls import redact

_SQLITE = "sqlite:///"
_WAIT_SECONDS = 6


def home() -> Path:
    """The folder of the local MLflow store and of hand-offs: `TOKEXT_HOME`, by default in the user's data folder."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return output_path(os.environ.get("TOKEXT_HOME") or f"{data}/tokext")


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or else the address of the local store."""
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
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
    return (Path(uri.removeprefix(_SQLITE)).resolve().parent / "mlartifacts").as_uri()


@contextmanager
def connect(uri: str | None = None) -> Iterator[MlflowClient]:
    """A client of `uri`, else of `MLFLOW_TRACKING_URI`, else of the local store. Its failures become `mlflow_error`."""
    uri = uri or tracking_uri()
    registry_uri = os.environ.get("MLFLOW_REGISTRY_URI") or uri
    try:
        for each in {uri, registry_uri}:
            _ping(each)
        yield MlflowClient(uri, registry_uri)
    except (MlflowException, RequestException, SQLAlchemyError) as error:
        raise TokextError(
            "mlflow_error",
            redact(f"MLflow at {uri} failed: {first_line(error)}"),
            "Check that it is running, and MLFLOW_TRACKING_URI or the stack's experiment tracker.",
        ) from None


def _ping(uri: str) -> None:
    """Fail soon if a server is down. MLflow's own calls retry for minutes, which suits only work that has begun."""
    if uri.startswith(("http://", "https://")):
        http_request(get_default_host_creds(uri), "/health", "GET", max_retries=1, timeout=_WAIT_SECONDS)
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
