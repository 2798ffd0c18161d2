"""Nothing is cached or compared unless it was made from the inputs that it is filed under."""

import os
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from zenml.client import Client

import tokext
from tests.decision.measurements import eval_set
from tests.pipeline.conftest import executed, make_project
from tokext import TokextError
from tokext.config.pipeline import PipelineConfig
from tokext.decision.compare import compare
from tokext.inference import placement
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.runtime.launch import run_report
from tokext.steps import build, measure, texts
from tokext.steps.support.pinning import fingerprint_model


def overwrite(weights):
    """With other values, of the same size and date."""
    before = weights.stat()
    save_file({name: tensor * 2 for name, tensor in load_file(weights).items()}, weights, {"format": "pt"})
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_base_that_is_overwritten_during_a_run_leaves_nothing_in_the_cache(project, mlflow, monkeypatch):
    weights, init_embeddings = project.base / "model.safetensors", tokext.init_embeddings
    original = shutil.copyfile(weights, project.root / "original")

    def on_other_weights(config, **options):
        overwrite(weights)
        return init_embeddings(config, **options)

    with monkeypatch.context() as patch, pytest.raises(TokextError, match=r"^model_changed"):
        patch.setattr("tokext.stages.init_embeddings.init_embeddings", on_other_weights)
        project.run()
    assert mlflow.search_model_versions(f"name = '{project.name}'") == []
    shutil.copyfile(original, weights)
    run = project.run()
    assert "init_embeddings" in executed(run) and "extend_tokenizer" not in executed(run)
    built = load_file(Path(run_report(run).checkpoint_uri) / "model.safetensors")
    assert built["model.norm.weight"].equal(load_file(original)["model.norm.weight"])


def test_each_step_that_reads_the_base_checks_it_by_contents(project):
    base = fingerprint_model(PipelineConfig.parse(project.keys()).base)
    text = eval_set(target=["नदी"], retention=["river"])
    (project.base / "config.json").touch()
    assert measure.measure_tokens.entrypoint(base, text, "base").counts["target"].words == [1]
    overwrite(project.base / "model.safetensors")
    calls = [
        (measure.measure_tokens, 2),
        (measure.score_model, 3),
        (build.extend_tokenizer, 5),
        (build.init_embeddings, 3),
    ]
    for step, other_arguments in calls:
        with pytest.raises(TokextError, match=r"^model_changed"):
            step.entrypoint(base, *[None] * other_arguments)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("finished"))
    return project, project.run()


def test_a_truncated_artifact_is_named_and_then_rebuilt(finished, mlflow):
    project, run = finished
    counts = Path(run.steps["count_words"].regular_outputs["word_counts"].uri) / "word_counts.json.gz"
    counts.write_bytes(counts.read_bytes()[:100])
    with pytest.raises(TokextError, match=r"^artifact_corrupt: word_counts\.json\.gz"):
        project.run(extend={"extension_size": 90})
    failed = Client().list_pipeline_runs(sort_by="desc:created", size=1, hydrate=True)[0]
    assert mlflow.get_run(failed.run_metadata["mlflow_run_id"]).info.status == "FAILED"
    assert executed(project.run()) == {"count_words"}


def test_an_altered_folder_is_refused_when_it_is_loaded(finished):
    artifact = finished[1].steps["extend_tokenizer"].regular_outputs["tokenizer"]
    file = artifact.load().path / "tokenizer_config.json"
    original = file.read_bytes()
    file.write_bytes(original.replace(b"\n", b" "))
    with pytest.raises(TokextError, match=r"^artifact_corrupt: tokenizer_config\.json"):
        artifact.load()
    file.write_bytes(original)
    (Path(artifact.uri) / "damaged").unlink()


def test_the_gates_score_passages_and_never_compare_unlike_scores(finished):
    steps = finished[1].steps
    evaluated, before, after = (
        steps[name].output.load() for name in ("gather_texts", "score_base", "score_checkpoint")
    )
    scores = after.scores["target"]
    assert before.scores["target"].report.passage_bytes == scores.report.passage_bytes == 1024
    assert compare(evaluated, before, after).first.bpb.after == run_report(finished[1]).metrics["target_bpb"]
    unlike = [
        {"report": scores.report.model_copy(update=keys)}
        for keys in ({"dtype": "bfloat16"}, {"passage_bytes": None}, {"max_length": 7})
    ]
    for change in [*unlike, {"num_bytes": [size - 1 for size in scores.num_bytes]}]:
        with pytest.raises(TokextError, match=r"^incomparable_scores"):
            compare(
                evaluated, before, after.model_copy(update={"scores": {"target": scores.model_copy(update=change)}})
            )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_dtype_that_auto_resolves_to_is_a_parameter_of_both_scoring_steps(monkeypatch, dtype):
    monkeypatch.setattr(placement, "choose_placement", lambda device: placement.Placement(device, dtype))
    pipeline = extend_and_eval.copy()
    pipeline.prepare()
    steps = [pipeline.invocations[name] for name in ("score_base", "score_checkpoint")]
    assert [step.parameters["keys"]["dtype"] for step in steps] == [dtype, dtype]


def test_max_docs_is_spread_over_the_files_of_the_evaluation_corpus(project):
    (folder := project.root / "eval").mkdir()
    for name in "ab":
        (folder / f"{name}.txt").write_text("".join(f"{name} नदी {n}\n" for n in range(5)))
    given = texts.read_given_texts(PipelineConfig.parse(project.keys(eval_corpus={"path": str(folder)})))
    assert {text[0] for text in given.texts["target"].documents[:2]} == {"a", "b"}
