"""Stored pipeline configs compile, and run against the versions that were stored with them."""

import hashlib
from pathlib import Path

import pytest
from zenml.utils import source_utils

from tests.golden.stored import V1, copy_workspace, lost_fields, restore_versions, stored
from tokext.config.cluster import ClusterConfig
from tokext.pipelines.extend_and_eval import extend_and_eval
from tokext.pipelines.runtime.pods import pods
from tokext.pipelines.sweep import sweep

RECORDED = {name: stored(f"pipelines/{name}.json") for name in ("run", "run_with_every_step", "sweep")}


@pytest.mark.parametrize(
    ("config", "recorded"),
    [*((f"configs/{name}.yaml", name) for name in RECORDED), ("sweep/recommended.yaml", "run")],
)
def test_a_stored_config_compiles_and_may_size_every_step_that_it_had(workspace, config, recorded):
    configured = (sweep if recorded == "sweep" else extend_and_eval).with_options(config_path=config)
    configured.prepare()
    assert configured.name == RECORDED[recorded]["name"]
    sizes = ClusterConfig.parse({"steps": {name: {"memory": "7Gi"} for name in RECORDED[recorded]["steps"]}})
    placed = pods(sizes, configured.invocations)
    assert {placed[name].memory for name in RECORDED[recorded]["steps"].keys() & placed.keys()} == {"7Gi"}
    assert {"extend_tokenizer", "init_embeddings"} <= placed.keys() or recorded == "sweep"


def test_the_flavor_of_a_stored_kubeflow_stack_loads_with_its_settings():
    recorded = stored("flavor.json")
    flavor = source_utils.load(recorded["source"])()
    assert flavor.name == recorded["name"]
    assert flavor.config_class is source_utils.load(recorded["config_class"])
    assert flavor.implementation_class is source_utils.load(recorded["implementation_class"])
    config = flavor.config_class(**recorded["configuration"])
    assert {key: getattr(config, key) for key in recorded["configuration"]} == recorded["configuration"]


@pytest.fixture(scope="module")
def replayed(mlflow_store, tmp_path_factory):
    """The stored run with every step, against a registry in which a stored version holds `ready`."""
    folder = copy_workspace(tmp_path_factory.mktemp("golden-replay") / "workspace")
    name = restore_versions(mlflow_store, folder, 1)
    # Without its noted score, the holder's own files have to be fetched, checked and loaded.
    mlflow_store.delete_model_version_tag(name, "1", "tokext.last_score")
    source_utils.set_custom_source_root(str(Path.cwd()))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", mlflow_store.tracking_uri)
        run = extend_and_eval(**RECORDED["run_with_every_step"]["parameters"])
    yield run
    mlflow_store.delete_registered_model(name)


def test_a_stored_config_challenges_the_stored_holder(replayed, mlflow_store):
    old, report = stored("reports/run_with_every_step.json"), replayed.steps["gate_and_register"].output.load()
    assert (report.model_name, report.version, report.aliases) == (old["model_name"], "2", ["candidate"])
    for key in ("ready_version", "ready_tokens", "base_fertility", "tokens_spliced"):
        assert report.metrics[key] == old["metrics"][key]
    assert str(mlflow_store.get_model_version_by_alias(report.model_name, "ready").version) == "1"


def test_a_run_still_records_every_field_gate_metric_and_tag(replayed, mlflow_store):
    old, report = stored("artifacts/RunReport/report.json"), replayed.steps["gate_and_register"].output.load()
    assert lost_fields(old, report) == []
    assert {check["name"] for check in old["gates"]["checks"]} <= {check.name for check in report.gates.checks}
    version = stored("registry/versions.json")["versions"][1]
    del version["tags"]["tokext.sizes_digest"]  # a shortcut for finding damage, which a release may do without
    assert lost_fields(version["tags"], mlflow_store.get_model_version(report.model_name, report.version).tags) == []
    assert lost_fields(version["run"]["metrics"], mlflow_store.get_run(report.mlflow_run_id).data.metrics) == []


def test_the_hold_out_hash_has_a_known_answer(workspace):
    def position(text):
        return int(hashlib.blake2b("".join(text.split()).encode(), digest_size=8).hexdigest(), 16) / 2**64

    lines = (V1 / "hindi.txt").read_text("utf-8").splitlines()
    run = extend_and_eval(**RECORDED["run"]["parameters"], tokenizer_only=True)
    held_out = run.steps["count_words"].regular_outputs["eval_text"].load().texts
    assert held_out == [line for line in sorted(lines, key=position) if position(line) < 0.2][:5]
    assert held_out == stored("held_out.json")
    assert [lines.index(text) for text in held_out] == [28, 6, 10, 7, 22]
