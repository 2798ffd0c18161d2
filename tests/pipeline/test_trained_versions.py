"""What happens to a model after training: its gates, its figures, its ids, and what `clean` may take."""

import json
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient
from safetensors.torch import load_file, save_file

from tests.pipeline.conftest import make_project
from tokext.cli.main import main
from tokext.pipelines.runtime.launch import run_report

ENGLISH = (Path(__file__).parents[2] / "tokext" / "samples" / "english.txt").read_text("utf-8").splitlines(True)
# The model is random, so its new rows take their full share of the probability.
LOOSE = "gates.max_trained_retention_bpb_ratio=1.1"


@pytest.fixture
def tokext(capsys):
    def run(*arguments):
        capsys.readouterr()
        code = main([*map(str, arguments), "--json"])
        return code, json.loads(capsys.readouterr().out or "null")

    return run


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A project with version 1, whose retention corpora are the user's own and have since been deleted."""
    project = make_project(tmp_path_factory.mktemp("trained"))
    files = {"english": ENGLISH[20:], "code": ["x = [1, 2, 3]\n", "print(sum(x))\n"]}
    for name, lines in files.items():
        (project.root / f"{name}.txt").write_text("".join(lines))
    english, code = ({"path": str(project.root / f"{name}.txt")} for name in files)
    report = run_report(project.run(retention_corpus=english, retention_corpora={"code": code}))
    for name in files:
        (project.root / f"{name}.txt").unlink()
    return project, report


def train(report, folder, scale):
    """Stands in for training: the same files, with other weights."""
    shutil.copytree(report.checkpoint_uri, folder)
    weights = {name: tensor * scale for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_a_model_that_forgot_gets_no_alias_and_is_not_handed_off(first, tokext, mlflow, tmp_path):
    project, parent = first
    arguments = "register", train(parent, tmp_path / "forgot", 6), f"parent=models:/{project.name}/1", LOOSE
    code, report = tokext(*arguments)
    assert report["bpb"]["retention"]["trained"] > 1.1 * report["bpb"]["retention"]["base"]
    assert (code, report["alias"]) == (1, None)
    assert mlflow.get_model_version(project.name, report["model_uri"].rpartition("/")[2]).aliases == []
    assert mlflow.get_run(report["mlflow_run_id"]).info.status == "FAILED"
    assert tokext("handoff", report["model_uri"], f"output_dir={tmp_path}/job")[0] == 2
    assert tokext(*arguments, "gates.on_failure=register")[0] == 0


def test_a_trained_model_is_scored_on_its_parents_texts(first, tokext, tmp_path):
    project, parent = first
    code, report = tokext(
        "register", train(parent, tmp_path / "same", 1.001), f"parent=models:/{project.name}/1", LOOSE
    )
    assert (code, report["alias"]) == (0, "trained")
    for text in ("retention", "code"):
        assert report["bpb"][text]["parent"] == pytest.approx(parent.metrics[f"{text}_bpb"], rel=1e-6)
    listed = {each["model_uri"]: each["texts"] for each in tokext("versions", project.name)[1]}
    before, after = listed[f"models:/{project.name}/1"], listed[report["model_uri"]]
    assert list(before) == list(after) == ["Hindi", "code", "English"]
    for name, figures in before.items():
        assert after[name] == pytest.approx(figures, rel=1e-3)


def test_trained_ids_stay_guarded_after_a_larger_run_from_the_base_takes_ready(first, tokext, tmp_path):
    project, parent = first
    assert (
        tokext("register", train(parent, tmp_path / "kept", 1.002), f"parent=models:/{project.name}/1", LOOSE)[0] == 0
    )
    gates = {"max_retention_bpb_ratio": "off"}
    larger = run_report(project.run(extend={"extension_size": 150, "target_script_only": True}, gates=gates))
    assert "ready" in larger.aliases
    other_ids = run_report(project.run(extend={"extension_size": 250, "terms": ["New Delhi"]}, gates=gates))
    assert [check.name for check in other_ids.gates.checks if check.status == "fail"] == ["keep_ids"]
    assert other_ids.aliases == ["candidate"]


def test_clean_keeps_what_was_ready_and_finds_what_has_no_version(project, tokext, mlflow, tmp_path, monkeypatch):
    def run(size):
        return run_report(project.run(extend={"extension_size": size, "target_script_only": True}))

    def die(*_, **__):
        raise KeyboardInterrupt

    once_ready, deleted, _ = run(60), run(40), run(100)
    mlflow.delete_model_version(project.name, deleted.version)
    with monkeypatch.context() as killed:  # its files are stored, and nothing more is ever written
        killed.setattr(MlflowClient, "create_model_version", die)
        killed.setattr(MlflowClient, "set_terminated", die)
        killed.setattr("os.getpid", lambda: 2**22 + 1)  # above any real process's
        assert tokext("register", train(once_ready, tmp_path / "trained", 1.01), f"parent=models:/{project.name}/1")[0]
    (unfinished,) = mlflow.search_runs(
        [mlflow.get_experiment_by_name("tokext").experiment_id],
        f"tags.`tokext.model_name` = '{project.name}' and status = 'RUNNING'",
    )
    left = Path(unfinished.info.artifact_uri.removeprefix("file://")) / "checkpoint"
    folders = [Path(once_ready.checkpoint_uri), Path(deleted.checkpoint_uri), left]
    assert all((folder / "model.safetensors").exists() for folder in folders)

    assert tokext("clean", f"name={project.name}", "delete=true")[0] == 0
    assert [(folder / "model.safetensors").exists() for folder in folders] == [True, False, False]
    assert mlflow.get_run(unfinished.info.run_id).info.status == "KILLED"
