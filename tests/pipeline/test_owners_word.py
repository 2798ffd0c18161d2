"""`promote`, `rollback` and deletion against later runs, and the file that repeats a run."""

import json
import re
from pathlib import Path

import pytest
import yaml
from zenml.client import Client

from tokext.cli.main import main
from tokext.pipelines.runtime.launch import exit_code, run_report

SMALL, LARGE = ({"extension_size": size, "target_script_only": True} for size in (50, 150))


@pytest.fixture
def command(capsys):
    def run(*arguments, code=0):
        capsys.readouterr()
        exit_code, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert exit_code == code, printed.err
        return printed.err if code == 2 else printed.out

    return run


@pytest.fixture
def ready(project, mlflow):
    return lambda: int(mlflow.get_registered_model(project.name).aliases.get("ready", 0))


def unmet(report):
    return [check.name for check in report.gates.checks if check.is_unmet]


def test_a_rollback_holds_until_the_owner_promotes(project, mlflow, command, ready, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "owner")
    project.run(extend=SMALL)
    project.run(extend=LARGE)
    assert ready() == 2
    assert command("rollback", project.name, "reason=it is <slow>").startswith("Version 1 has `ready`.")

    run = project.run(extend=LARGE)
    report = run_report(run)
    assert (ready(), report.version, report.aliases, unmet(report)) == (1, "2", ["candidate"], ["owners_choice"])
    assert (run.status.value, report.failed) == ("completed", False)  # or a schedule would raise an alarm every time
    # The same tokens with other weights are the same result.
    report = run_report(project.run(extend=LARGE, init_embeddings={"method": "baseline"}))
    assert (ready(), report.version, unmet(report)) == (1, "3", ["owners_choice"])
    assert re.match(r"\*\*owner took ready from it on .*slow", mlflow.get_model_version(project.name, "2").description)

    command("promote", f"models:/{project.name}/2")
    run = project.run(extend=LARGE)
    assert (ready(), exit_code(run), unmet(run_report(run))) == (2, 0, [])
    project.run(extend=SMALL, gates={"min_gain_over_ready": 0, "max_retention_bpb_ratio": 1.1})
    assert ready() == 2

    listed = command("versions", project.name)
    moves = re.findall(r"\d{4}-\d\d-\d\d \d\d:\d\d +owner +(\w+) +(\w+ → \w+) *(.*)", listed)
    assert moves[2:] == [("rollback", "2 → 1", "it is <slow>"), ("promote", "1 → 2", "")]
    assert [move[:2] for move in moves[:2]] == [("run", "none → 1"), ("run", "1 → 2")]

    assert command("promote", f"models:/{project.name}/2") == "Version 2 has `ready`.\n"  # which is no move to undo
    for expected in (1, 0):
        command("rollback", project.name)
        assert ready() == expected
    assert "@ready" not in mlflow.get_registered_model(project.name).description
    assert "unknown_model_version" in command("rollback", project.name, code=2)


def test_a_deleted_version_does_not_come_back_as_ready(project, mlflow, command, ready):
    project.run(extend=SMALL)
    project.run(extend=LARGE)
    mlflow.delete_model_version(project.name, "2")
    for _ in range(2):
        report = run_report(project.run(extend=LARGE))
        assert (ready(), unmet(report)) == (0, ["owners_choice"])
    command("promote", f"models:/{project.name}/{report.version}")
    assert unmet(run_report(project.run(extend=LARGE))) == [] and ready() == int(report.version)


def test_a_version_that_a_run_displaced_stays_deleted(project, mlflow, ready):
    project.run(extend=SMALL)
    project.run(extend=LARGE)
    for number in "12":
        mlflow.delete_model_version(project.name, number)
    assert (unmet(run_report(project.run(extend=SMALL))), ready()) == (["owners_choice"], 0)


def test_a_failed_version_is_described_truly_and_is_promoted_only_on_purpose(project, mlflow, command, ready):
    report = run_report(project.run(gates={"max_retention_bpb_ratio": 0.5}))
    version, model = mlflow.get_model_version(project.name, "1"), mlflow.get_registered_model(project.name)
    assert "handoff" not in version.description + model.description and "@ready" not in model.description
    assert f"{report.mlflow_run_id}/artifacts/report.html" in version.description and "ZenML](" in version.description
    assert "allow_failed" in command("promote", f"models:/{project.name}/{report.version}", code=2) and not ready()

    project.run()
    version, model = mlflow.get_model_version(project.name, "1"), mlflow.get_registered_model(project.name)
    assert ready() == 1 and "short of" not in version.description and "@ready" in model.description


def test_a_runs_own_file_repeats_it_and_notices_a_changed_input(project, mlflow, command, tmp_path):
    run = project.run()
    first = run_report(run)
    assert run.name.startswith(f"hindi-{project.base.name}")
    file = Path(mlflow.download_artifacts(first.mlflow_run_id, "run.yaml", tmp_path))
    assert len(yaml.safe_load(file.read_text())["parameters"]["pins"]) == 2  # the base and the corpus
    again = json.loads(command("run", "-c", file, "--json"))
    assert (again["version"], again["new_version"]) == ("1", False)

    project.corpus.write_text(project.corpus.read_text() + "एक और पंक्ति\n")
    assert f"input_changed: {project.corpus}" in command("run", "-c", file, code=2)
    assert Client().list_pipeline_runs(sort_by="desc:created")[0].status.value == "failed"
    command("run", "-c", file, "pins=[]")
