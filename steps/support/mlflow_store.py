"""The MLflow store that goes with the active ZenML stack."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from uuid import UUID

import mlflow
import requests
from mlflow import MlflowClient
from zenml.client import Client, ClientConfiguration
from zenml.config.global_config import GlobalConfiguration
from zenml.enums import StackComponentType, StoreType
from zenml.exceptions import ZenMLBaseException
from zenml.models import StackResponse
from zenml.zen_stores.base_zen_store import BaseZenStore

from tokext.errors import TokextError, first_line
from tokext.registry import store
from tokext.registry.model_source import CachedVersion
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

_VARIABLE = "MLFLOW_TRACKING_URI"
_WAIT_SECONDS = 6
_RESTART = "Start it (`zenml login --local --restart`), or log in again"


def connect() -> AbstractContextManager[MlflowClient]:
    """A client of `MLFLOW_TRACKING_URI`, else of the active stack's server, else of the local store."""
    return store.connect(stack_tracking_uri())


@contextmanager
def open_version(uri: str) -> Iterator[CachedVersion]:
    """The version that a `models:/` URI names: the plug-in that `tokext.storage.hub` looks up."""
    with connect() as client:
        yield CachedVersion(client, uri)


def stack_tracking_uri() -> str | None:
    """The active stack's MLflow address. None if it has none, or if `MLFLOW_TRACKING_URI` overrules it."""
    if os.environ.get(_VARIABLE):
        return None
    try:
        require_zenml()
    except TokextError as error:
        stored = _active_stack_on_disk()
        # A tracker's address and credentials may be secrets, which only ZenML's client resolves.
        if stored is None or (_VARIABLE not in stored.environment and _has_mlflow_tracker(stored)):
            remedy = f"{_RESTART}, or name the registry with {_VARIABLE} (the local one: {store.tracking_uri()})."
            raise TokextError(error.name, f"{error.cause}, so the stack's registry is unknown", remedy) from None
        logger.info("ZenML's server is down, so the stack %s was read from its local database.", stored.name)
        return stored.environment.get(_VARIABLE)
    stack = Client().active_stack
    uri = stack.environment.get(_VARIABLE)
    if uri:  # where `tokext stack` points the pods
        return uri
    tracker = stack.experiment_tracker
    if tracker is None or tracker.flavor != "mlflow":
        return None
    tracker.configure_mlflow()  # type: ignore[attr-defined]  # puts its credentials where MLflow looks
    # Left in place, the address would outrank the tracker of any stack that is activated later.
    uri = mlflow.get_tracking_uri()
    mlflow.set_tracking_uri(None)  # type: ignore[arg-type]
    os.environ.pop(_VARIABLE, None)
    return uri


def require_zenml() -> None:
    """Raise `zenml_unreachable` if ZenML uses a server that is down or refuses the login. Its client waits minutes."""
    config = GlobalConfiguration()
    server = config.get_store_configuration(allow_default=False)
    if config.is_initialized or server is None or server.type != StoreType.REST:
        return
    try:
        with suppress(requests.exceptions.SSLError):  # it is up, and ZenML's client has its own certificates
            answer = requests.get(f"{server.url}/health", timeout=_WAIT_SECONDS)
            if answer.status_code >= 500:
                answer.raise_for_status()
        Client().active_stack_model  # noqa: B018
    except (requests.RequestException, RuntimeError, ZenMLBaseException) as error:
        problem = "it doesn't answer" if isinstance(error, requests.RequestException) else first_line(error)
        cause = redact(f"can't use the ZenML server at {server.url}: {problem}")
        raise TokextError("zenml_unreachable", cause, f"{_RESTART}.") from None


def _active_stack_on_disk() -> StackResponse | None:
    """The active stack from ZenML's SQLite file, which `zenml login --local` serves. Another server's isn't there."""
    config, repository = GlobalConfiguration(), Client.find_repository()
    stack_id = (
        os.environ.get("ZENML_ACTIVE_STACK_ID")
        or (repository and ClientConfiguration(config_file=str(repository / ".zen" / "config.yaml")).active_stack_id)
        or config.active_stack_id
    )
    if stack_id and any(Path(config.local_stores_path).glob("*/zenml.db")):
        database = BaseZenStore.create_store(config.get_default_store(), skip_default_registrations=True)
        with suppress(KeyError):
            return database.get_stack(UUID(str(stack_id)))
    return None


def _has_mlflow_tracker(stack: StackResponse) -> bool:
    return any(each.flavor_name == "mlflow" for each in stack.components.get(StackComponentType.EXPERIMENT_TRACKER, []))
