"""Which MLflow store to use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from tokext.errors import TokextError, first_line
from tokext.storage.urls import redact

_SQLITE = "sqlite:///"


def home() -> Path:
    """The folder of the local MLflow store and of hand-offs: `TOKEXT_HOME`, by default in the user's data folder."""
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(os.environ.get("TOKEXT_HOME") or f"{data}/tokext").expanduser().resolve()


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or else the address of the local store."""
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return uri
    home().mkdir(parents=True, exist_ok=True)
    return f"{_SQLITE}{home() / 'mlflow.db'}"


def artifact_location(uri: str) -> str | None:
    """A new experiment's artifact folder: beside a SQLite file, not in the working directory. A server has its own."""
    if not uri.startswith(_SQLITE):
        return None
    return (Path(uri.removeprefix(_SQLITE)).resolve().parent / "mlartifacts").as_uri()


@contextmanager
def connect(uri: str | None = None) -> Iterator[MlflowClient]:
    """A client of `uri`, else of `MLFLOW_TRACKING_URI`, else of the local store."""
    uri = uri or tracking_uri()
    try:
        yield MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    except (MlflowException, SQLAlchemyError) as error:
        raise TokextError(
            "mlflow_error",
            redact(f"MLflow at {uri} failed: {first_line(error)}"),
            "Check MLFLOW_TRACKING_URI, or the stack's experiment tracker.",
        ) from None


def is_missing(error: MlflowException) -> bool:
    """Whether MLflow's error says that a model, version, alias or file doesn't exist."""
    # An unknown alias is reported as an invalid parameter.
    return error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
