"""What stands between a wrong checkpoint and the alias `ready`."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

import tokext
from tests.decision.measurements import eval_set, pair
from tests.tiny_models import edit_json
from tokext import TokextError
from tokext.artifacts import ModelRef
from tokext.config.handoff import HandoffConfig
from tokext.config.pipeline import GatesConfig, PipelineConfig
from tokext.decision.compare import compare
from tokext.decision.gates import gate_report, model_gates, token_gates
from tokext.pipelines.runtime.launch import run_report
from tokext.registry.handoff import handoff
from tokext.steps import inputs
from tokext.steps.support import pinning

AT_THE_LIMITS = {
    "tokens_requested": 100,
    "tokens_spliced": 100,
    "token_reduction": 0.05,
    "retention_bpb_ratio": 1.01,
    "target_bpb_ratio": 2.0,
}


@pytest.mark.parametrize(
    ("gate", "beyond"),
    [
        ("budget_delivered", {"tokens_spliced": 99}),
        ("min_token_reduction", {"token_reduction": 0.049}),
        ("max_retention_bpb_ratio", {"retention_bpb_ratio": 1.011}),
        ("max_target_bpb_ratio", {"target_bpb_ratio": 2.01}),
    ],
)
def test_each_gate_fails_just_past_its_default_unless_it_is_off(gate, beyond):
    def failures(keys, metrics):
        gates, ratios = GatesConfig.parse(keys), {key: metrics[f"{key}_bpb_ratio"] for key in ("target", "retention")}
        comparison = compare(eval_set(), *pair(eval_set(), {"target": metrics["token_reduction"]}, ratios))
        report = gate_report(token_gates(gates, metrics, comparison) + model_gates(gates, comparison))
        return report.passed, [check.name for check in report.checks if check.status == "fail"]

    assert failures({}, AT_THE_LIMITS) == failures({gate: "off"}, AT_THE_LIMITS | beyond) == (True, [])
    assert failures({}, AT_THE_LIMITS | beyond) == failures({gate: None}, AT_THE_LIMITS | beyond) == (False, [gate])


def test_a_faulty_checkpoint_is_not_registered(project, mlflow, monkeypatch):
    init_embeddings = tokext.init_embeddings

    def with_a_stale_id(config, **options):
        checkpoint = init_embeddings(config, **options)
        edit_json(checkpoint.path / "config.json", eos_token_id=7)
        return checkpoint

    monkeypatch.setattr("tokext.stages.init_embeddings.init_embeddings", with_a_stale_id)
    with pytest.raises(TokextError, match=r"verification_failed.*config_ids"):
        project.run()
    assert mlflow.search_model_versions(f"name = '{project.name}'") == []


def test_a_damaged_version_is_not_reused_and_a_namesake_is_refused(project, tmp_path):
    weights = Path(run_report(project.run()).checkpoint_uri) / "model.safetensors"
    job = HandoffConfig.parse({"model": f"models:/{project.name}@ready", "output_dir": tmp_path / "job"})
    handoff(job)
    weights.unlink()
    again = run_report(project.run())
    assert (again.version, again.aliases) == ("2", ["candidate", "ready"])
    assert (Path(again.checkpoint_uri) / "model.safetensors").exists()
    with pytest.raises(TokextError, match=r"output_dir_not_empty.*/1, not .*/2"):
        handoff(job)
    namesake = shutil.copytree(project.base, tmp_path / "elsewhere" / project.base.name)
    with pytest.raises(TokextError, match="registered_name_taken"):
        project.run(model_id=str(namesake))


def test_the_demo_on_another_base_has_a_name_of_its_own():
    assert PipelineConfig.parse({"model_id": "org/big"}).registered_name == "org-big-hindi-demo"


def test_counting_refuses_a_corpus_that_changed_or_holds_nothing_out(project):
    source = pinning.fingerprint_corpus(tokext.CorpusConfig(path=str(project.corpus)))
    with pytest.raises(TokextError, match="empty_holdout"):
        inputs.count_words.entrypoint(source, {"language": "hindi", "extend": {}, "holdout": {"fraction": 1e-12}}, [])
    project.corpus.write_text("नया पाठ\n")
    with pytest.raises(TokextError, match="corpus_changed"):
        inputs.count_words.entrypoint(source, {"language": "hindi", "extend": {}, "holdout": {}}, [])


def test_the_fingerprint_follows_the_commit_that_a_hub_branch_names(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "models--org--base"
    (repository / "refs").mkdir(parents=True)

    def at(commit):
        (repository / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        (repository / "snapshots" / commit / "tokenizer_config.json").write_text("{}")
        (repository / "refs" / "main").write_text(commit)
        return pinning.fingerprint_model(ModelRef("org/base"))

    old, new, same = at("a" * 40), at("b" * 40), at("b" * 40)
    assert old.digest != new.digest == same.digest
    assert new.pinned["revision"] == "b" * 40
