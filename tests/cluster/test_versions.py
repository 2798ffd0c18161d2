"""A schedule on a trained version grows its vocabulary only when that pays. The tests run in order."""

import mlflow
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from zenml.client import Client

from tests.cluster.harness import GPU, LINES, MLFLOW, objects, pipeline_keys, tokext, wait_for, write_yaml
from tests.other_scripts import sample_in
from tokext.pipelines.runtime.launch import run_report


@pytest.fixture(scope="module")
def tick(cluster, direct):
    """Trains the direct run's result and schedules runs on it. Gives a function that lets one tick run."""
    folder, trained = tokext("handoff", f"models:/{cluster.name}@ready")["hf_model_path"], cluster.folder / "trained"
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(LINES[0], return_tensors="pt").input_ids[:, :32]
    model(ids, labels=ids).loss.backward()
    torch.optim.SGD(model.parameters(), lr=1e-2).step()
    model.save_pretrained(trained)
    tokenizer.save_pretrained(trained)
    ungated = "gates.max_trained_target_bpb_ratio=off", "gates.max_trained_retention_bpb_ratio=off"  # it is random
    tokext("register", str(trained), f"parent=models:/{cluster.name}/1", *ungated)

    cluster.store.pipe(f"{cluster.prefix}/bengali/0.txt", "".join([*LINES, "নদী নদী\n"]).encode())
    keys = pipeline_keys(cluster.prefix, model_id=f"models:/{cluster.name}@trained")
    keys["corpus"] = {"path": f"s3://{cluster.prefix}/bengali/*.txt"}
    keys["extend"]["allow_text"] = ["other_script"]  # at first the corpus has next to no Bengali
    keys["gates"] = {"on_failure": "stop", "max_retention_bpb_ratio": 1.2}
    write_yaml(cluster.folder / "bengali.yaml", keys)

    def apply(cron):
        entries = [{"language": "bengali", "cron": cron, "config": "bengali.yaml"}]
        tokext("schedule", "apply", "-c", write_yaml(cluster.folder / "growing.yaml", {"schedules": entries}))

    def ticks():
        schedule = Client().get_schedule("tokext:tokext:bengali", allow_name_prefix_match=False)
        return Client().list_pipeline_runs(schedule_id=schedule.id, sort_by="asc:created").items

    def run_tick(index):
        apply("* * * * *")
        (started,) = wait_for("a tick", lambda: ticks()[index:])
        apply("0 0 30 2 *")
        wait_for("its end", lambda: all(row["state"] == "waiting" for row in tokext("schedule", "list")), interval=5)
        run = Client().get_pipeline_run(started.id)
        limits = [
            pod["spec"]["containers"][0]["resources"].get("limits", {})
            for pod in objects("pods", "-l", f"run_id={run.id}")
        ]
        assert limits
        return run, sum(GPU in each for each in limits)

    yield run_tick
    tokext("schedule", "remove", "name=bengali", "force=true")


def aliases(cluster):
    return {alias: int(number) for alias, number in cluster.mlflow.get_registered_model(cluster.name).aliases.items()}


def test_a_tick_with_no_gain_starts_no_gpu_pod_and_registers_nothing(tick, cluster):
    run, gpu_pods = tick(0)
    assert (run.status.value, gpu_pods, "init_embeddings" in run.steps) == ("stopped", 0, False)
    assert cluster.mlflow.get_run(run_report(run).mlflow_run_id).info.status == "FAILED"
    assert aliases(cluster) == {"candidate": 1, "ready": 1, "trained": 2}
    assert len(cluster.mlflow.search_model_versions(f"name = '{cluster.name}'")) == 2


def test_a_tick_after_new_data_appends_and_moves_ready(tick, cluster):
    cluster.store.pipe(f"{cluster.prefix}/bengali/1.txt", sample_in("bengali").encode())
    run, gpu_pods = tick(1)
    assert run.status.value == "completed" and gpu_pods
    assert aliases(cluster) == {"candidate": 3, "ready": 3, "trained": 2}
    manifest = tokext("handoff", f"models:/{cluster.name}@ready")
    assert manifest["parent"] == f"models:/{cluster.name}/2"
    assert {1, 2} <= set(map(int, manifest["compatible_versions"]))


def test_both_of_mlflows_loaders_generate_text_from_the_server(direct, cluster, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", MLFLOW)
    uri, prompt = f"models:/{cluster.name}@ready", LINES[0][:20]
    (generated,) = mlflow.transformers.load_model(uri)(prompt, max_new_tokens=4, min_new_tokens=4)
    assert generated["generated_text"].startswith(prompt) and generated["generated_text"] != prompt
    (text,) = mlflow.pyfunc.load_model(uri).predict([prompt])
    assert isinstance(text, str) and text
