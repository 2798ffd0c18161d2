"""Whole runs against what may wrongly take or keep `ready`: another language, damage, a race and a kill."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mlflow import MlflowClient
from zenml.client import Client

from tokext import TokextError
from tokext.cli.main import main

IN_ANOTHER_PROCESS = """
import json, os, signal, sys
from mlflow import MlflowClient
from tokext.cli.main import main

if "killed" in sys.argv:
    MlflowClient.create_model_version = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
sys.exit(main(["run", "-c", sys.argv[1]]))
"""


def report(run):
    return run.steps["gate_and_register"].output.load()


def run_elsewhere(project, *flags, **keys):
    (path := project.root / "run.yaml").write_text(json.dumps(project.keys(**keys)))
    return subprocess.run([sys.executable, "-c", IN_ANOTHER_PROCESS, path, *flags], timeout=600).returncode


@pytest.fixture
def clean(project, capsys):
    def run(*keys):
        capsys.readouterr()
        assert main(["clean", "--json", f"name={project.name}", *keys]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_another_language_does_not_take_ready(project, mlflow):
    project.run()
    thai = project.root / "thai.txt"
    thai.write_text("".join(f"วันนี้อากาศดีมาก เราไปตลาดด้วยกัน แล้วกลับบ้านตอนเย็น {n}\n" for n in range(60)))
    keys = {
        "language": "thai",
        "corpus": {"path": str(thai)},
        "extend": {"extension_size": 30},
        "gates": {"max_retention_bpb_ratio": "off", "max_target_bpb_ratio": "off"},
        "registry": {"name": project.name},
    }
    for reason in ("on that version's own hindi text", "extended for another language"):
        outcome = report(project.run(**keys))
        assert outcome.aliases == ["candidate"] and outcome.metrics["gain_over_ready"] > 0.3
        assert [reason in check.detail for check in outcome.gates.checks if check.status == "fail"] == [True]
        mlflow.delete_model_version_tag(project.name, "1", "tokext.evaluation_texts")  # as 01b7f4d registered it


def test_damage_of_the_same_size_is_not_already_registered(project):
    weights = Path(report(project.run()).checkpoint_uri) / "model.safetensors"
    whole = weights.read_bytes()
    weights.unlink()  # it is a link to ZenML's copy, which stays whole
    weights.write_bytes(whole[:-4] + b"flip")
    again = report(project.run())
    assert (again.version, again.aliases) == ("2", ["candidate", "ready"])
    weights = Path(again.checkpoint_uri) / "model.safetensors"
    assert weights.read_bytes() == whole

    weights.write_bytes(whole[:-4] + b"flip")  # now both
    try:
        assert (Path(report(project.run()).checkpoint_uri) / "model.safetensors").read_bytes() == whole
    except TokextError as error:
        assert error.name.endswith("_corrupt")


def test_clean_finds_what_a_kill_during_registration_left(project, mlflow, clean):
    assert run_elsewhere(project, "killed") == -signal.SIGKILL
    killed = Client().list_pipeline_runs(sort_by="desc:created")[0]
    run_id = killed.run_metadata["mlflow_run_id"]
    leftover = Path(mlflow.get_run(run_id).info.artifact_uri.removeprefix("file://")) / "checkpoint"
    size = sum(file.stat().st_size for file in leftover.rglob("*") if file.is_file())

    def listed():
        return {each["name"]: each for each in clean()["checkpoints"]}[f"runs:/{run_id}"]

    assert (listed()["size_bytes"], listed()["kept_because"]) == (size, None)
    assert mlflow.get_run(run_id).info.status == "RUNNING"

    # Of a run on another machine, only the user knows that it died.
    mlflow.set_tag(run_id, "tokext.process", "elsewhere 1")
    assert clean("delete=true")["freed_bytes"] == 0 and "may still be running" in listed()["kept_because"]
    assert clean("delete=true", f"release=[runs:/{run_id}]")["freed_bytes"] > size
    assert not leftover.exists() and not Path(killed.steps["init_embeddings"].output.uri).exists()
    assert mlflow.get_run(run_id).info.status == "KILLED" and Client().get_pipeline_run(killed.id).status == "failed"


@pytest.mark.slow
def test_a_better_run_that_overtakes_keeps_ready(project, mlflow, clean, monkeypatch):
    set_alias, better = MlflowClient.set_registered_model_alias, []

    def overtaken(client, name, alias, version):
        if alias == "ready" and not better:
            better.append(run_elsewhere(project))
        set_alias(client, name, alias, version)

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", overtaken)
    worse = report(project.run(extend={"extension_size": 40, "target_script_only": True}))
    assert better == [0] and "ready" not in worse.aliases and not worse.gates.passed
    clean("delete=true")
    assert main(["handoff", f"models:/{project.name}@ready", f"output_dir={project.root}/job"]) == 0
    assert json.loads((project.root / "job" / "handoff.json").read_text())["model_uri"].endswith("/2")
