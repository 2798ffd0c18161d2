"""What a failed gate does to the run, under each value of `gates.on_failure`."""

import json
from pathlib import Path

import pytest
import yaml
from zenml.client import Client

from tokext import TokextError
from tokext.cli.main import main
from tokext.pipelines.runtime.launch import run_report
from tokext.steps.support.mlflow_store import connect

TOO_MUCH = {"min_token_reduction": 0.99, "max_retention_bpb_ratio": 1.1}


def test_stop_reads_no_weights(project, mlflow, capsys):
    run = project.run(gates=TOO_MUCH | {"on_failure": "stop"})
    report = run_report(run)
    assert run.status == "stopped"
    assert not {"init_embeddings", "score_base", "gate_and_register"} & run.steps.keys()
    assert (report.version, report.gates.passed) == ("", False)
    assert mlflow.search_model_versions(f"name = '{project.name}'") == []
    record = mlflow.get_run(report.mlflow_run_id)
    assert (record.info.status, record.data.metrics["gates_passed"]) == ("FAILED", 0)
    assert 0 < record.data.metrics["token_reduction"] < 0.99
    assert "The run stopped with no model" in Path(report.report_uri).read_text()
    assert "handoff" not in record.data.tags["mlflow.note.content"]
    assert run.run_metadata["verdict"].startswith("The run stopped with no model")

    (file := project.root / "run.yaml").write_text(yaml.safe_dump(project.keys(gates=TOO_MUCH)))
    capsys.readouterr()
    assert main(["run", "-c", str(file), "gates.on_failure=stop"]) == 0
    printed = capsys.readouterr()
    assert "stopped before any weights" in printed.out
    assert "handoff" not in printed.out and "Traceback" not in printed.err

    assert main(["run", "-c", str(file), "gates.on_failure=stop", "gates.min_token_reduction=0.05"]) == 0
    assert set(mlflow.get_registered_model(project.name).aliases) == {"candidate", "ready"}


@pytest.fixture
def run(project, capsys):
    """Runs the command, and returns its exit code, its report, and its status in ZenML and in MLflow."""

    def run(*overrides, **keys):
        (file := project.root / "run.yaml").write_text(yaml.safe_dump(project.keys(**keys)))
        capsys.readouterr()
        code = main(["run", "-c", str(file), "--json", *overrides])
        report = json.loads(capsys.readouterr().out)
        with connect() as client:
            record = client.get_run(report["mlflow_run_id"])
        statuses = Client().get_pipeline_run(record.data.tags["zenml.run_id"]).status.value, record.info.status
        return code, report, statuses

    return run


def test_a_failed_result_goes_no_further_unless_the_user_insists(project, run, mlflow, capsys):
    tokens, job = project.root / "tokens", project.root / "job"
    hand_off = ["handoff", f"models:/{project.name}@candidate", f"output_dir={job}"]
    for policy, exit_code in (([], 1), (["gates.on_failure=register"], 0)):
        code, report, statuses = run(*policy, gates=TOO_MUCH, tokenize={"output_dir": str(tokens)})
        assert (code, report["aliases"], statuses) == (exit_code, ["candidate"], ("failed", "FAILED"))
        assert not list(tokens.rglob("*.bin"))
    assert "Don't train on version 1" in mlflow.get_run(report["mlflow_run_id"]).data.tags["mlflow.note.content"]
    assert main(hand_off) == 2 and not job.exists()
    assert f"version_failed: models:/{project.name}/1 did not pass `min_token_reduction`" in capsys.readouterr().err
    assert main([*hand_off, "allow_failed=true"]) == 0
    with pytest.raises(TokextError, match=r"^version_failed"):
        project.run(model_id=f"models:/{project.name}/1")

    code, report, statuses = run()  # the same checkpoint, under gates that it meets
    assert (code, report["version"], statuses) == (0, "1", ("completed", "FINISHED"))
    assert main(hand_off) == 0

    code, report, statuses = run("extend.extension_size=90")  # sound, and no better
    assert (code, report["aliases"], statuses) == (0, ["candidate"], ("completed", "FINISHED"))
    assert "Version 2 is sound, but" in Path(report["report_uri"]).read_text()
    assert main(["handoff", f"models:/{project.name}/2", f"output_dir={job}2"]) == 0


def test_a_tokenizer_that_fails_its_gates_fails_its_run(run):
    code, _, statuses = run(gates=TOO_MUCH, tokenizer_only=True)
    assert (code, statuses) == (1, ("failed", "FAILED"))


def test_too_little_text_leaves_a_gate_undecided_unless_the_user_capped_it(project, run):
    (kept := project.root / "kept.txt").write_text("The river runs south.\nIt reaches the sea in a week.\n")
    code, report, _ = run("eval_init.max_docs=3", retention_corpus={"path": str(kept)})
    unmet = {check["name"]: check["status"] for check in report["gates"]["checks"] if check["status"] != "skip"}
    assert (code, report["aliases"], unmet.pop("max_retention_bpb_ratio")) == (1, ["candidate"], "undecided")
    assert set(unmet.values()) == {"pass"}
    assert "there is too little of the text of kept.txt" in Path(report["report_uri"]).read_text()

    code, report, _ = run("eval_init.max_docs=2", retention_corpus={"path": str(kept)})
    assert (code, report["aliases"]) == (0, ["candidate", "ready"])
