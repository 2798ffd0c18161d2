"""Runs in this process on the cluster's bucket and servers. They come last, since later runs would use their cache."""

import pytest
from zenml.client import Client

from tests.cluster.harness import MLFLOW, pipeline_keys, tokext, write_yaml


@pytest.fixture
def two_versions(cluster, monkeypatch):
    """A model whose second version is `ready`, and has too few ids to read the first one's token files."""
    name = f"{cluster.name}-cleaned"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", MLFLOW)
    stack = Client().create_stack(name, {"orchestrator": "default", "artifact_store": "tokext"})
    Client().activate_stack(stack.id)
    try:
        for size in (100, 40):
            keys = pipeline_keys(cluster.prefix, language="hindi", count_shards=2, registry={"name": name})
            keys["tokenize"] = {"output_dir": f"s3://{cluster.prefix}/cleaned"}
            keys["extend"]["extension_size"] = size
            tokext("run", "-c", write_yaml(cluster.folder / "cleaned.yaml", keys))
    finally:
        Client().activate_stack("tokext")
    cluster.mlflow.set_registered_model_alias(name, "ready", "2")
    return name


def test_clean_frees_the_bucket_but_not_a_version_with_an_alias(cluster, two_versions):
    name = two_versions
    tokens = [tokext("handoff", f"models:/{name}/{number}")["token_files"]["hindi"]["path"] for number in "12"]
    keys = (f"name={name}", f"release=[models:/{name}/1,{','.join(tokens)}]")
    for delete in ("false", "true"):
        listed = tokext("clean", *keys, f"delete={delete}")["checkpoints"]
        kept = {each["name"]: bool(each["kept_because"]) for each in listed if each["kind"] != "artifact"}
        assert kept == {f"models:/{name}/1": False, f"models:/{name}/2": True, tokens[0]: False, tokens[1]: True}
    cluster.store.invalidate_cache()
    folders = [*(cluster.mlflow.get_model_version(name, number).source for number in "12"), *tokens]
    # By bytes, since SeaweedFS lists an emptied folder for a while.
    stored = [any(entry["size"] for entry in cluster.store.find(each, detail=True).values()) for each in folders]
    assert stored == [False, True, False, True]
    assert tokext("handoff", f"models:/{name}@ready")["token_files"]["hindi"]["path"] == tokens[1]
