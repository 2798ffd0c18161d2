import json
from pathlib import Path

import pytest
from mlflow import MlflowClient
from zenml.utils.source_utils import set_custom_source_root

from tests.golden.stored import V1, copy_workspace, stored
from tokext.cli.main import main


@pytest.fixture
def release():
    """The folder of the fixtures under test."""
    return V1


@pytest.fixture
def workspace(tmp_path, monkeypatch, release):
    """A copy of the fixtures as the working folder, where the stored configs' relative paths hold."""
    start, folder = Path.cwd(), copy_workspace(tmp_path.resolve() / "workspace", release)
    monkeypatch.chdir(folder)
    yield folder
    set_custom_source_root(str(start))  # a command moves it to the working folder


@pytest.fixture
def command(workspace, capsys):
    """Runs a command from its stored config, and returns what `--json` prints."""

    def run(name, *overrides, exit_codes=(0,)):
        capsys.readouterr()
        code = main([name, "-c", f"configs/{name}.yaml", "--json", *overrides])
        printed = capsys.readouterr()
        assert code in exit_codes, printed.err
        return json.loads(printed.out)

    return run


@pytest.fixture(scope="session")
def mlflow_store(tmp_path_factory):
    """A real store of its own, which each test leaves without registered models."""
    folder = tmp_path_factory.mktemp("golden-mlflow")
    client = MlflowClient(*[f"sqlite:///{folder}/mlflow.db"] * 2)
    client.create_experiment(stored("registry/versions.json")["experiment"], (folder / "mlartifacts").as_uri())
    return client
