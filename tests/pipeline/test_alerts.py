"""A failed run in both dashboards and at the stack's alerter, for which a flavor that writes a file stands in."""

from pathlib import Path

import pytest
from zenml.alerter import BaseAlerter, BaseAlerterConfig, BaseAlerterFlavor
from zenml.client import Client
from zenml.enums import StackComponentType

from tokext import TokextError

ALERTER = StackComponentType.ALERTER


class FileAlerterConfig(BaseAlerterConfig):
    path: str


class FileAlerter(BaseAlerter):
    def post(self, message, params=None):
        with Path(self.config.path).open("a") as file:
            file.write(f"{message}\0")
        return True


class FileAlerterFlavor(BaseAlerterFlavor):
    name, config_class, implementation_class = "file", FileAlerterConfig, FileAlerter


@pytest.fixture(scope="module")
def flavor():
    return Client().create_flavor(f"{__name__}.FileAlerterFlavor", ALERTER)


@pytest.fixture
def alerts(flavor, tmp_path):
    (file := tmp_path / "alerts").touch()
    client, before = Client(), Client().active_stack_model
    alerter = client.create_stack_component(tmp_path.name, flavor.name, ALERTER, {"path": str(file)})
    parts = {kind: each[0].id for kind, each in before.components.items()}
    client.activate_stack(client.create_stack(tmp_path.name, parts | {ALERTER: alerter.id}).id)
    yield lambda: file.read_text().split("\0")[:-1]
    client.activate_stack(before.id)


def test_a_missing_corpus_is_a_failed_run_in_both_dashboards_and_one_alert(project, mlflow, alerts):
    project.corpus.unlink()
    with pytest.raises(TokextError, match="corpus"):
        project.run()
    run = Client().list_pipeline_runs(sort_by="desc:created")[0]
    assert (run.status.value, mlflow.get_run(run.run_metadata["mlflow_run_id"]).info.status) == ("failed", "FAILED")
    (alert,) = alerts()
    assert run.name in alert and str(project.corpus) in alert and run.run_metadata["mlflow_run_id"] in alert


def test_a_failed_gate_is_one_alert_and_a_good_run_is_none(project, alerts):
    project.run()
    assert alerts() == []
    project.run(gates={"max_retention_bpb_ratio": 0.5})
    (alert,) = alerts()
    assert "max_retention_bpb_ratio" in alert


def test_an_alerter_that_is_down_does_not_hide_the_cause(project, alerts, tmp_path):
    (tmp_path / "alerts").unlink()
    (tmp_path / "alerts").mkdir()
    project.corpus.unlink()
    with pytest.raises(TokextError, match=str(project.corpus)):
        project.run()
