"""Training across two pods, of which one is lost on the way."""

import json

from zenml.client import Client

from tests.cluster.conftest import start
from tests.cluster.harness import kubectl, pipeline_keys, wait_for
from tests.train.helpers import QUICK

STEPS = 1000


def test_a_run_that_loses_a_pod_resumes_and_ends_with_a_trained_version(cluster, direct):
    name = f"{cluster.name}-train"
    keys = pipeline_keys(cluster.prefix, language="hindi", count_shards=2, registry={"name": name})
    keys["train"] = QUICK | {"tokens": 64 * STEPS, "learning_rate": 1e-4, "new_rows_learning_rate": 1e-3}
    keys["train"] |= {"device": "cpu", "nodes": 2, "trainer": {"save_steps": 200}}
    keys["gates"]["max_trained_retention_bpb_ratio"] = 1.1
    keys["cluster"]["retries"] = 2
    for left_behind in cluster.store.glob("tokext/zenml/tokext-training/*/model"):
        cluster.store.rm(left_behind, recursive=True)
    command = start(cluster, "run", name, keys, "--json")

    def saved():
        assert command.process.poll() is None, command.err.read_text()
        cluster.store.invalidate_cache()
        return cluster.store.glob("tokext/zenml/tokext-training/*/model/saved.json")

    (marker,) = wait_for("a save", saved, interval=1)
    assert kubectl("delete", "pods", "-l", f"run_name={name},step_name=train_model_1", "-o", "name", "--now").strip()
    cluster.store.invalidate_cache()
    assert json.loads(cluster.store.cat(marker))["step"] < STEPS
    done = command.finish()
    assert done.returncode == 0, done.stderr

    report = json.loads(done.stdout)
    training = report["trained"]["training"]
    assert (training["processes"], [point["step"] for point in training["curve"]]) == (2, list(range(STEPS + 1)))
    assert int(cluster.mlflow.get_model_version_by_alias(name, "trained").version) == 2
    run = Client().get_pipeline_run(name, allow_name_prefix_match=False)
    assert run.steps["train_model"].version > 1 and run.steps["train_model_1"].version > 1
    logged = [each.step for each in cluster.mlflow.get_metric_history(report["mlflow_run_id"], "train/loss")]
    assert logged.count(1) == 1 and STEPS in logged  # the second attempt did not start over
    cluster.store.invalidate_cache()
    assert not cluster.store.exists(marker)
