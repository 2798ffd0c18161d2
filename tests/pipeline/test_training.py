"""A run with a `train` block, on real ZenML and MLflow. The tests of `first` run in order."""

import json
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM

import tokext
from tests.eval_init.oracles import loop_bpb
from tests.pipeline.conftest import executed, make_project
from tests.train.helpers import QUICK, changed
from tokext.cli.main import main
from tokext.config.cluster import ClusterConfig
from tokext.pipelines import training
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.runtime.launch import describe, exit_code, run_report
from tokext.pipelines.runtime.pods import pods
from tokext.stages.train import text
from tokext.steps.train import training_folder

# The model is random, so its new rows take their full share of the probability.
GATES = {"max_retention_bpb_ratio": 1.1, "max_trained_retention_bpb_ratio": 1.1}
TRAIN = QUICK | {"learning_rate": 1e-3, "control": True}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project, seen = make_project(tmp_path_factory.mktemp("training")), []
    init = text.TrainingSteps.__init__

    def noting(self, *arguments):
        init(self, *arguments)
        ids = [id_ for dataset in self._datasets for item in dataset for id_ in item["input_ids"].tolist()]
        seen.append(self._vocabulary.hf.decode(ids))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text.TrainingSteps, "__init__", noting)
        run = project.run(gates=GATES, train=TRAIN)
    return project, run, seen[0]


def aliases(mlflow, project):
    return {alias: int(number) for alias, number in mlflow.get_registered_model(project.name).aliases.items()}


def test_the_result_is_trained_measured_and_registered_as_a_child(first, mlflow, tmp_path):
    project, run, corpus = first
    report = run_report(run)
    trained = report.trained
    assert (exit_code(run), trained.model_uri, trained.parent) == (
        0,
        f"models:/{project.name}/2",
        f"models:/{project.name}/1",
    )
    assert aliases(mlflow, project) == {"candidate": 1, "ready": 1, "trained": 2}
    assert main(["handoff", f"models:/{project.name}@trained", f"output_dir={tmp_path}/job"]) == 0
    assert changed(run.steps["train_model"].output.load().path, tmp_path / "job/checkpoint") == set()
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "job/checkpoint")

    held_out = run.steps["gather_texts"].output.load().texts["target"].documents
    assert len(corpus) > 10_000 and [document for document in held_out if document in corpus] == []
    scores = trained.bpb["target"]
    assert list(scores) == ["base", "control", "parent", "trained"]
    assert scores["trained"] < scores["parent"] and scores["control"] < scores["base"]
    assert scores["trained"] == pytest.approx(loop_bpb(tmp_path / "job/checkpoint", 256, 256, held_out[:2]), rel=0.02)
    assert [path.name for path in Path(training_folder("")).rglob("checkpoint-*")] == []


def test_the_curves_are_in_mlflow_and_in_the_report(first, mlflow):
    _, run, _ = first
    report = run_report(run)
    curve = report.trained.training.curve

    def history(name):
        return [(each.step, each.value) for each in mlflow.get_metric_history(report.mlflow_run_id, name)]

    assert history("train/loss") == [(point.step, pytest.approx(point.loss)) for point in curve[1:]]
    for name in ("train/target_bpb", "train/retention_bpb", "control/target_bpb"):
        assert [step for step, _ in history(name)] == [0, 2, 4, 6, 8]
    assert mlflow.get_run(report.mlflow_run_id).info.status == "FINISHED"
    page = Path(report.trained.report_uri).read_text()
    assert page.count("<svg") == 2 and "after the same training" in page
    assert describe(run, {}).endswith(report.trained.model_uri)


def test_nothing_is_trained_again_when_nothing_changed(first, mlflow, capsys):
    project, _, _ = first
    assert main(["clean", f"name={project.name}", "delete=true"]) == 0
    run = project.run(gates=GATES, train=TRAIN)
    assert executed(run) == set()
    assert (run_report(run).trained.new_version, aliases(mlflow, project)["trained"]) == (False, 2)


def test_the_handoff_of_the_parent_has_the_rates_and_the_replay_text(first, tmp_path):
    project, run, _ = first
    assert main(["handoff", f"models:/{project.name}@ready", f"output_dir={tmp_path}/job"]) == 0
    recipe = json.loads((tmp_path / "job/handoff.json").read_text())["recipe"]
    lines = Path(recipe["replay_text"]).read_bytes().splitlines()
    assert [json.loads(line)["text"] for line in lines] == run.steps["write_replay"].output.load().texts
    keys = {"model": tmp_path / "job/checkpoint", "corpus": {"path": project.corpus}, "output_dir": tmp_path / "out"}
    own = tokext.train(
        tokext.TrainConfig.parse(keys | {"layers": "all", "replay": {"share": 0}, "batch_size": 2})
    ).training
    assert recipe["megatron_bridge"]["optimizer"] == pytest.approx(
        {"lr": own.recipe.learning_rate, "decoupled_lr": own.recipe.new_rows_learning_rate}, rel=0.05
    )
    # The command has left the version's evaluation text out, as the run did.
    assert 0 <= recipe["tokens"] - own.tokens < own.recipe.sequence_length
    assert set(own.curve[0].bpb) == {"target", "retention"}


def test_a_handoff_keeps_its_scored_text_out_beside_a_given_one(first, tmp_path):
    project, _, _ = first
    assert main(["handoff", f"models:/{project.name}@ready", f"output_dir={tmp_path}/job"]) == 0
    (tmp_path / "own.txt").write_text("यह एक नदी है और वह एक शहर है।\n")
    texts = {"corpus": {"path": project.corpus}, "eval_corpus": {"path": tmp_path / "own.txt"}}
    keys = QUICK | texts | {"model": tmp_path / "job/checkpoint", "output_dir": tmp_path / "trained"}
    assert {"target", "given_target"} <= tokext.train(tokext.TrainConfig.parse(keys)).training.curve[0].bpb.keys()


def test_an_extension_of_an_untrained_version_is_not_trained(first):
    project, _, _ = first
    with pytest.raises(tokext.TokextError, match="untrained_parent"):
        project.run(model_id=f"models:/{project.name}@ready", gates=GATES, train=TRAIN)


def test_a_deleted_trained_version_does_not_get_its_alias_back(project, mlflow):
    project.run(gates=GATES, train=TRAIN | {"control": False})
    mlflow.delete_model_version(project.name, "2")
    run = project.run(gates=GATES, train=TRAIN | {"control": False})
    assert (exit_code(run), aliases(mlflow, project)) == (0, {"candidate": 1, "ready": 1})
    assert "its owner deleted the same model" in describe(run, {})


def test_a_model_that_forgot_fails_the_run_and_takes_no_alias(first, mlflow):
    project, _, _ = first
    (project.root / "own.txt").write_text("A line of my own.\n")
    replay = {"corpora": {"own": {"path": str(project.root / "own.txt")}}}
    run = project.run(gates=GATES | {"max_trained_retention_bpb_ratio": 0.5}, train=QUICK | {"replay": replay})
    report = run_report(run)
    assert executed(run) == {"train_model", "score_trained", "sample_trained"}  # the base's replay text is in the cache
    assert (exit_code(run), run.status.value, report.failed, report.trained.alias) == (1, "failed", True, None)
    assert aliases(mlflow, project) == {"candidate": 1, "ready": 1, "trained": 2}
    assert mlflow.get_run(report.mlflow_run_id).info.status == "FAILED"
    assert "replay.corpora" in describe(run, {})


def test_a_result_that_is_no_better_than_ready_is_not_trained(first, mlflow):
    project, _, _ = first
    run = project.run(
        gates=GATES | {"keep_ids": False}, train=TRAIN, extend={"extension_size": 60, "target_script_only": True}
    )
    report = run_report(run)
    assert (exit_code(run), report.trained, "train_model" in run.steps) == (0, None, False)
    assert mlflow.get_run(report.mlflow_run_id).info.status == "FINISHED"


def test_a_later_version_is_gated_against_the_original_base(first):
    project, run, _ = first
    keys = {
        "model_id": f"models:/{project.name}@trained",
        "extend": {"extension_size": 100, "target_script_only": True},
    }
    later = run_report(
        project.run(gates=GATES, train=QUICK | {"learning_rate": 1e-3, "replay": {"share": 0}}, **keys)
    ).trained
    earlier = run_report(run).trained
    assert later.alias == "trained"
    assert later.bpb["target"]["base"] == pytest.approx(earlier.bpb["target"]["base"])


def test_a_dry_run_has_the_steps_and_their_memory(project, capsys, tmp_path):
    (tmp_path / "run.yaml").write_text(json.dumps(project.keys(train=QUICK)))
    assert main(["run", "-c", str(tmp_path / "run.yaml"), "--dry-run", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert [step["name"] for step in plan["steps"]][-2:] == ["register_trained", "fail_on_trained_gates"]
    assert {each["step"]: each["least_bytes"] for each in plan["gpu_memory"]}["train_model"] > 0
    assert "training and its result" in [each["what"] for each in plan["disk"]]


@pytest.mark.parametrize(
    ("message", "block"), [("unsupported_orchestrator", {"nodes": 2}), ("unknown_key", {"trainer": {"bf61": True}})]
)
def test_what_cannot_work_is_refused_before_any_work(project, mlflow, message, block):
    with pytest.raises(tokext.TokextError, match=f"^{message}"):
        project.run(train=block)
    assert mlflow.search_model_versions(f"name = '{project.name}'") == []


def test_every_node_asks_for_the_blocks_gpus(project, monkeypatch):
    monkeypatch.setattr(training, "runs_here", lambda: False)
    pipeline = extend_and_eval.copy()
    pipeline.prepare(**project.keys(train={"gpus": 4, "nodes": 2, "control": True}))
    cluster = ClusterConfig.parse({"gpu": {"gpus": 2}, "steps": {"train_model": {"memory": "9Gi"}}})
    wanted = pods(cluster, pipeline.invocations)
    assert {name: pod.gpus for name, pod in wanted.items() if name.startswith(("train", "write", "score_t"))} == {
        **dict.fromkeys(("train_model", "train_model_1", "train_control", "train_control_1"), 4),
        **dict.fromkeys(("write_replay", "score_trained"), 2),
    }
    assert wanted["train_model_1"].memory == "9Gi"
