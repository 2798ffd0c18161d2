import json
import shutil
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer
from zenml.client import Client
from zenml.enums import StackComponentType
from zenml.steps import BaseStep

import tokext
from tests.pipeline.conftest import executed, make_project
from tokext import TokextError, steps
from tokext.artifacts import Checkpoint, Documents, ExtendedTokenizer, IdRemap, WordCounts
from tokext.cli.main import main
from tokext.config.pipeline import PipelineConfig, read_pipeline_file
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.runtime.launch import run_report
from tokext.steps import caching
from tokext.steps.support.mlflow_store import connect

AFTER_EXTEND = {"evaluate_tokenizer", "init_embeddings", "verify_checkpoint", "score_checkpoint"}


def aliases(mlflow, project):
    return {alias: int(version) for alias, version in mlflow.get_registered_model(project.name).aliases.items()}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("first"))
    return project, project.run(extend={"extension_size": 100, "method": "replace"})


def test_the_steps_are_few_and_take_few_arguments():
    modules = [import_module(each.name) for each in iter_modules(steps.__path__, "tokext.steps.")]
    defined = {each.name: each for module in modules for each in vars(module).values() if isinstance(each, BaseStep)}
    assert 20 < len(defined) <= 32
    assert max(len(each.entrypoint_definition.inputs) for each in defined.values()) <= 8


def test_artifacts_are_typed_described_and_recorded_under_stable_paths(first):
    _, run = first
    outputs = {name: artifact for step in run.steps.values() for name, artifact in step.regular_outputs.items()}
    kinds = {"tokenizer": ExtendedTokenizer, "id_remap": IdRemap, "checkpoint": Checkpoint, "word_counts": WordCounts}
    loaded = {name: artifact.load() for name, artifact in outputs.items()}
    assert {name: type(loaded[name]) for name in kinds} == kinds
    for artifact in outputs.values():
        assert artifact.materializer.module.startswith("tokext.materializers.")
        assert artifact.data_type.module in ("tokext.artifacts", "tokext.measurements")
        assert len(artifact.run_metadata) > 1
        assert "<script>" not in Path(artifact.visualizations[0].uri).read_text()
    assert "&lt;script&gt;" in Path(outputs["word_counts"].visualizations[0].uri).read_text()
    on_disk = json.loads((loaded["tokenizer"].path / "id_remap.json").read_text())
    assert loaded["id_remap"].new_ids == {int(old): new for old, new in on_disk.items()}


def test_the_figures_are_those_of_the_stages_on_text_that_was_held_out(first, tmp_path):
    project, run = first
    held, counts = (run.steps["count_words"].regular_outputs[name].load() for name in ("eval_text", "word_counts"))
    assert isinstance(held, Documents)
    training = [line for line in project.corpus.read_text().splitlines() if line not in held.texts]
    assert counts.stats["words"] == sum(len(line.split()) for line in training)
    (tmp_path / "held.txt").write_text("\n".join(held.texts))
    report, corpus = run_report(run), {"path": tmp_path / "held.txt"}
    fertility = tokext.evaluate(tokext.EvaluateConfig.parse({"tokenizer": report.checkpoint_uri, "corpus": corpus}))
    keys = {"base_model": project.base, "models": [report.checkpoint_uri], "corpus": corpus, "max_docs": 2}
    results = tokext.eval_init(tokext.EvalInitConfig.parse(keys)).results
    assert report.metrics["fertility"] == fertility.metrics.fertility < report.metrics["base_fertility"]
    assert report.metrics["base_target_bpb"] == pytest.approx(results["base_model (reference)"].bpb)
    assert report.metrics["target_bpb"] == pytest.approx(results["checkpoint"].bpb)


def test_mlflow_and_zenml_point_at_each_other(first, mlflow):
    _, run = first
    record = mlflow.get_run(run.run_metadata["mlflow_run_id"])
    assert (record.info.status, record.data.tags["zenml.run_id"]) == ("FINISHED", str(run.id))
    assert record.data.tags["zenml.artifact.init_embeddings.checkpoint"] == str(run.steps["init_embeddings"].output.id)
    assert record.data.tags["corpus.digest"] == run.steps["pin_corpus"].output.load().digest
    assert (record.data.params["extend.method"], record.data.metrics["tokens_spliced"]) == ("replace", 100)
    assert "reports/verification.json" in {file.path for file in mlflow.list_artifacts(record.info.run_id, "reports")}


def test_the_report_is_in_both_dashboards(first, mlflow, tmp_path):
    _, run = first
    report = run_report(run)
    page = Path(report.report_uri).read_text()
    assert page == Path(run.steps["gate_and_register"].output.visualizations[0].uri).read_text()
    assert page == Path(mlflow.download_artifacts(report.mlflow_run_id, "report.html", str(tmp_path))).read_text()
    assert ("is ready for pretraining" in page) == ("handoff" in page) == report.gates.passed
    for shown in (f"{report.metrics['target_bpb']:.3f}", "surviving_rows", "Most used", str(run.id)):
        assert shown in page.replace("<wbr>", "")


def test_handoff_gives_a_checkpoint_that_loads(first, tmp_path, capsys):
    project, _ = first
    assert main(["handoff", f"models:/{project.name}@candidate", f"output_dir={tmp_path}/job"]) == 0
    folder = Path(capsys.readouterr().out.strip())
    manifest = json.loads((tmp_path / "job" / "handoff.json").read_text())
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    assert (manifest["vocab_size"], manifest["padded_vocab_size"]) == (len(tokenizer), model.config.vocab_size)
    assert (manifest["model_uri"], manifest["token_dtype"]) == (f"models:/{project.name}/1", "uint16")
    assert manifest["old_token_files_valid"] is False
    for uri, name in ((f"models:/{project.name}@nothing", "unknown_model_version"), ("runs:/x", "invalid_model_uri")):
        assert main(["handoff", uri]) == 2
        assert name in capsys.readouterr().err


def test_the_cache_hits_only_when_nothing_changed(project, mlflow, monkeypatch):
    first_run = project.run()
    project.corpus.touch()
    repeat = project.run()
    assert executed(repeat) == set()
    assert repeat.run_metadata["mlflow_run_id"] != first_run.run_metadata["mlflow_run_id"]
    assert mlflow.get_run(repeat.run_metadata["mlflow_run_id"]).data.metrics["tokens_spliced"] == 100
    assert aliases(mlflow, project) == {"candidate": 1, "ready": 1}

    assert executed(project.run(extend={"extension_size": 90})) == {"extend_tokenizer", *AFTER_EXTEND}

    # ZenML's own switch must not hide a change of the same length.
    project.corpus.write_text(project.corpus.read_text().replace("है", "था"))
    forced = extend_and_eval.with_options(enable_cache=True)(**project.keys())
    assert {"count_words", "extend_tokenizer"} <= executed(forced)

    (project.base / "README.md").write_text("another revision")
    assert executed(project.run()) >= {"extend_tokenizer", "score_base", "init_embeddings"}

    versions = len(mlflow.search_model_versions(f"name = '{project.name}'"))
    edited = caching._installed_code() | {"tokext.stages.extend.train.py": "edited"}
    monkeypatch.setattr(caching, "_installed_code", lambda: edited)
    assert executed(project.run()) >= {"count_words", "extend_tokenizer", *AFTER_EXTEND}
    assert len(mlflow.search_model_versions(f"name = '{project.name}'")) == versions


def test_ready_moves_only_when_the_gates_pass(project, mlflow):
    project.run()
    failing = run_report(project.run(extend={"extension_size": 90}, gates={"min_token_reduction": 0.99}))
    assert {check.name: check.status for check in failing.gates.checks}["min_token_reduction"] == "fail"
    assert aliases(mlflow, project) == {"candidate": 2, "ready": 1}
    off = {"min_token_reduction": "off", "max_retention_bpb_ratio": False, "min_gain_over_ready": "off"}
    project.run(extend={"extension_size": 90}, gates=off)
    assert aliases(mlflow, project) == {"candidate": 2, "ready": 2}


def test_deleted_files_are_rebuilt_and_changed_ones_refused(project, tmp_path, capsys):
    run = project.run()
    shutil.rmtree(run.steps["init_embeddings"].output.uri)
    assert main(["handoff", f"models:/{project.name}@ready"]) == 0
    assert executed(project.run()) == {"init_embeddings"}
    (Path(run_report(run).checkpoint_uri) / "config.json").write_text("{}")
    assert main(["handoff", f"models:/{project.name}@ready", f"output_dir={tmp_path}/job"]) == 2
    assert "checkpoint_corrupt" in capsys.readouterr().err
    assert not (tmp_path / "job").exists()


def test_tokext_run_reports_overlap_and_uses_the_named_store(project, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
    (tmp_path / "own.txt").write_text(project.corpus.read_text().splitlines()[0] + "\nयह वाक्य नया है।\n")
    (tmp_path / "run.yaml").write_text(yaml.safe_dump({"run_name": "named", "parameters": project.keys()}))
    assert main(["run", "-c", f"{tmp_path}/run.yaml", f"eval_corpus.path={tmp_path}/own.txt"]) == 0
    printed = capsys.readouterr().out
    assert "1 of 2 evaluation documents are in" in " ".join(printed.split())
    with connect() as client:
        assert client.get_run(run_report(Client().get_pipeline_run("named")).mlflow_run_id).info.run_name == "named"
    assert run_report(Client().get_pipeline_run("named")).checkpoint_uri.startswith(f"{tmp_path}/mlartifacts/")
    assert main(["run", "-c", f"{tmp_path}/run.yaml"]) == 2
    assert "run_name_taken" in capsys.readouterr().err


def test_a_failed_step_fails_the_mlflow_run_in_the_stacks_tracker(project, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    client = Client()
    tracker = client.create_stack_component("tracker", "mlflow", StackComponentType.EXPERIMENT_TRACKER, {})
    components = {kind: found[0].id for kind, found in client.active_stack_model.components.items()}
    stack = client.create_stack("tracked", components | {StackComponentType.EXPERIMENT_TRACKER: tracker.id})
    monkeypatch.setenv("ZENML_ACTIVE_STACK_ID", str(stack.id))
    (tmp_path / "c.jsonl").write_text('{"body": "नमस्ते"}\n')
    with pytest.raises(TokextError, match="wrong_text_field"):
        project.run(corpus={"path": f"{tmp_path}/c.jsonl"})
    store = MlflowClient(client.active_stack.experiment_tracker.get_tracking_uri())
    (record,) = store.search_runs([store.get_experiment_by_name("tokext").experiment_id])
    assert record.info.status == "FAILED"
    assert record.data.tags["tokext.error"].startswith("count_words: wrong_text_field")
    assert "The run failed" in record.data.tags["mlflow.note.content"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("parameters: {extend: {metod: add}}", "unknown_key"),
        ("paramters: {language: hindi}", "unknown_key"),
        ("language: tamil\nparameters: {}", "unknown_key"),
        ("enable_cache: maybe\nparameters: {}", "invalid_value"),
    ],
)
def test_a_bad_config_starts_no_run(tmp_path, text, name):
    (tmp_path / "run.yaml").write_text(text)
    before = Client().list_pipeline_runs().total
    with pytest.raises(TokextError, match=name):
        extend_and_eval.with_options(config_path=f"{tmp_path}/run.yaml")()
    assert Client().list_pipeline_runs().total == before


@pytest.mark.parametrize(
    ("keys", "name"),
    [({"corpus": {"path": "nowhere.txt"}}, "missing_data_file"), ({"model_id": "./nowhere"}, "model_not_found")],
)
def test_a_missing_input_fails_the_first_step(keys, name):
    with pytest.raises(TokextError, match=name):
        extend_and_eval(**keys)
    run = Client().list_pipeline_runs(sort_by="desc:created")[0]
    assert (run.status.value, list(run.steps)) == ("failed", ["open_run"])


@pytest.mark.parametrize("language", ["hindi", "malayalam", "vietnamese"])
def test_the_shipped_configs_are_valid(language):
    path = Path(__file__).parents[2] / "pipelines" / "configs" / f"nemotron3_nano_{language}.yaml"
    config = PipelineConfig.parse(read_pipeline_file(str(path))[0])
    assert config.registered_name == f"nvidia-NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16-{language}"
