"""What a failed gate does to the run, under each value of `gates.on_failure`."""

from pathlib import Path

import yaml

from tokext.cli.main import main
from tokext.pipelines.runtime.launch import run_report

TOO_MUCH = {"min_token_reduction": 0.99, "max_retention_bpb_ratio": 1.1}


def test_stop_reads_no_weights_and_fail_gives_an_exit_code(project, mlflow, capsys):
    run = project.run(gates=TOO_MUCH | {"on_failure": "stop"})
    report = run_report(run)
    assert run.status == "stopped"
    assert not {"init_embeddings", "score_base", "gate_and_register"} & run.steps.keys()
    assert (report.version, report.gates.passed) == ("", False)
    assert mlflow.search_model_versions(f"name = '{project.name}'") == []
    record = mlflow.get_run(report.mlflow_run_id)
    assert (record.info.status, record.data.metrics["gates_passed"]) == ("FINISHED", 0)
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

    assert main(["run", "-c", str(file), "gates.on_failure=fail"]) == 1
    assert list(mlflow.get_registered_model(project.name).aliases) == ["candidate"]
    assert main(["run", "-c", str(file), "gates.on_failure=stop", "gates.min_token_reduction=0.05"]) == 0
    assert set(mlflow.get_registered_model(project.name).aliases) == {"candidate", "ready"}
