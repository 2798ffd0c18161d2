"""ZenML's and MLflow's real servers on loopback, over the stores that the tests write to."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import requests
from zenml.client import Client
from zenml.config.global_config import GlobalConfiguration
from zenml.models import UserUpdate

START_SECONDS = 300


class Server:
    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.log, self.url = log, f"http://127.0.0.1:{self.port}"

    @contextmanager
    def running(self, *arguments, **environment):
        command = [sys.executable, "-m", *arguments, "--host", "127.0.0.1", "--port", str(self.port)]
        with self.log.open("w") as log:
            options = {"cwd": self.log.parent, "stdout": log, "stderr": log, "start_new_session": True}
            self.process = subprocess.Popen(command, env=os.environ | environment, **options)
        try:
            yield self
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def wait(self):
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(requests.RequestException):
                return requests.get(f"{self.url}/health", timeout=10).raise_for_status()
            time.sleep(0.2)
        raise AssertionError(self.log.read_text())


def zenml_server(folder):
    """The server of `zenml login --local`, without its daemon, for a user who has answered its first questions."""
    client = Client()
    answered = UserUpdate(email_opted_in=False, user_metadata={"finished_onboarding_survey": True})
    client.zen_store.update_user(client.active_user.id, answered)
    return Server(folder / "zenml.log").running(
        *("uvicorn", "zenml.zen_server.zen_server_api:app"),
        ZENML_CONFIG_PATH=str(folder / "zenml"),
        ZENML_LOCAL_STORES_PATH=GlobalConfiguration().local_stores_path,
        ZENML_SERVER="true",
        ZENML_SERVER_ALLOW_LOCAL_FILE_ACCESS="true",
        ZENML_SERVER_AUTH_SCHEME="NO_AUTH",
        ZENML_SERVER_AUTO_ACTIVATE="true",
        ZENML_SERVER_DEPLOYMENT_TYPE="local",
        DISABLE_DATABASE_MIGRATION="true",
    )


def mlflow_server(folder, store_uri, ingress_host):
    """`mlflow ui`, which also answers to the name of an Ingress, as deploy/servers/mlflow.yaml does."""
    return Server(folder / "mlflow.log").running(
        *("mlflow", "ui", "--backend-store-uri", store_uri, "--workers", "1"),
        MLFLOW_SERVER_ALLOWED_HOSTS=f"127.0.0.1:*,{ingress_host}",
        MLFLOW_SERVER_CORS_ALLOWED_ORIGINS=f"http://{ingress_host}",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_MODEL_CATALOG_URI="",
    )
