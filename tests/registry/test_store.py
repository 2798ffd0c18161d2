"""The MLflow store's surroundings: a moved folder, a deleted experiment, a login and an unsupported registry."""

import shutil
import uuid
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.file_server import serving
from tests.golden.stored import V1
from tokext.config.handoff import HandoffConfig
from tokext.errors import TokextError
from tokext.registry import runs
from tokext.registry.handoff import handoff
from tokext.registry.store import connect
from tokext.registry.versions import files_of, local_path, register
from tokext.storage.digests import folder_digest


def new_run(client, experiment="tokext"):
    return runs.open_run(client, experiment, "run", {runs.ZENML_RUN_TAG: uuid.uuid4().hex})


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A store with one version, and an experiment whose files its owner keeps elsewhere."""
    root = tmp_path_factory.mktemp("stores")
    checkpoint = shutil.copytree(V1 / "checkpoint", root / "checkpoint")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKEXT_HOME", str(root / "50% #1"))
        with connect() as client:
            register(client, "tiny", new_run(client), folder_digest(checkpoint), lambda: checkpoint, {})
            client.create_experiment("elsewhere", (root / "mlartifacts").as_uri())
    return root / "50% #1"


@pytest.fixture
def copied(filled, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEXT_HOME", str(tmp_path / "new 100%"))
    return shutil.copytree(filled, tmp_path / "new 100%")


def test_a_moved_store_hands_off_its_versions_and_takes_new_runs(filled, copied, tmp_path):
    hidden = filled.rename(tmp_path / "hidden")
    try:
        manifest = handoff(HandoffConfig(model="models:/tiny/1"))
        with connect() as client:
            client.log_text(new_run(client), "text", "new.txt")
        assert not filled.exists()
    finally:
        shutil.rmtree(filled, ignore_errors=True)
        hidden.rename(filled)
    assert folder_digest(Path(manifest["hf_model_path"])) == folder_digest(filled.parent / "checkpoint")
    assert len(list(copied.glob("mlartifacts/*/artifacts/new.txt"))) == 1


def test_a_copied_store_leaves_the_original_alone(filled, copied):
    before = folder_digest(filled / "mlartifacts")
    with connect() as client:
        version = client.get_model_version("tiny", "1")
        assert local_path(version.source).is_relative_to(copied)
        client.log_text(new_run(client), "text", "new.txt")
        assert local_path(client.get_run(version.run_id).info.artifact_uri).is_relative_to(copied)
        files_of(client, version).delete_artifacts()
        elsewhere = client.get_experiment_by_name("elsewhere").artifact_location
    assert folder_digest(filled / "mlartifacts") == before
    assert not list(copied.rglob("*.safetensors"))
    assert local_path(elsewhere) == filled.parent / "mlartifacts"


def test_a_store_that_was_moved_before_any_run_wrote_a_file_is_followed_too(copied, tmp_path, monkeypatch):
    with connect() as client:
        client.delete_registered_model("tiny")
    shutil.rmtree(copied / "mlartifacts")
    monkeypatch.setenv("TOKEXT_HOME", str(copied.rename(tmp_path / "again")))
    with connect() as client:
        assert local_path(client.get_run(new_run(client)).info.artifact_uri).is_relative_to(tmp_path / "again")


def test_a_deleted_experiment_is_named_and_both_remedies_work(copied):
    with connect() as client:
        number = client.get_experiment_by_name("tokext").experiment_id
        client.delete_experiment(number)
        restore = f"experiment_deleted: .*mlflow experiments restore --experiment-id {number}"
        with pytest.raises(TokextError, match=f"{restore}.*registry.experiment"):
            new_run(client)
        beside = runs.run_beside(client, client.get_model_version("tiny", "1"), "trained", {})
        with pytest.raises(TokextError, match=restore), beside:
            pass
        assert client.get_run(new_run(client, "another")).info.experiment_id != number
        MlflowClient(client.tracking_uri).restore_experiment(number)
        assert client.get_run(new_run(client)).info.experiment_id == number


def test_a_refused_login_is_named_before_any_work():
    with serving(b"You are not authenticated.") as server:
        server.status = 401
        with pytest.raises(TokextError, match=r"mlflow_login_refused: .*MLFLOW_TRACKING_PASSWORD"), connect(server.url):
            pass


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile", "databricks-uc", "uc:http://127.0.0.1:1"])
@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_a_databricks_registry_is_refused_before_any_request(monkeypatch, variable, uri):
    monkeypatch.setenv(variable, uri)
    monkeypatch.setattr("tokext.registry.store.MlflowClient", lambda *_: pytest.fail("a client was made"))
    with pytest.raises(TokextError, match="unsupported_registry"), connect():
        pass
