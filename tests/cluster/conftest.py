"""One stack, one base and one direct run, shared by the tests: each pod costs seconds of imports."""

import json
import os
import uuid
from types import SimpleNamespace

import pytest
import requests
import s3fs
from mlflow import MlflowClient
from zenml.client import Client
from zenml.utils.pagination_utils import depaginate

from tests.cluster import harness
from tests.cluster.harness import LINES, MLFLOW, S3, ZENML, Process, kubectl, secret, wait_for, write_yaml
from tests.tiny_models import write_model
from tests.tiny_tokenizers import write_tokenizer


def new_api_key():
    session = requests.Session()

    def post(path, **arguments):
        response = session.post(f"{ZENML}/api/v1/{path}", timeout=60, **arguments)
        response.raise_for_status()
        return response.json()

    password = secret("zenml", "ZENML_DEFAULT_USER_PASSWORD", "tokext-servers")
    token = post("login", data={"username": "admin", "password": password})["access_token"]
    session.headers["Authorization"] = f"Bearer {token}"
    account = post("service_accounts", json={"name": f"tests-{uuid.uuid4().hex}", "active": True})
    return post(f"service_accounts/{account['id']}/api_keys", json={"name": "tests"})["body"]["key"]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    if "CLUSTER_ROOT" not in os.environ or os.uname().nodename != "local":
        pytest.exit("these tests run inside their own cluster: use `make test-cluster`")
    folder, name = tmp_path_factory.mktemp("cluster"), f"t{uuid.uuid4().hex[:6]}"
    os.environ.update(
        ZENML_STORE_URL=ZENML,
        ZENML_STORE_API_KEY=new_api_key(),
        AWS_ENDPOINT_URL=S3,
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY=secret("tokext-credentials", "AWS_SECRET_ACCESS_KEY"),
        MLFLOW_TRACKING_USERNAME=secret("tokext-credentials", "MLFLOW_TRACKING_USERNAME"),
        MLFLOW_TRACKING_PASSWORD=secret("tokext-credentials", "MLFLOW_TRACKING_PASSWORD"),
    )
    for step in depaginate(Client().list_run_steps, status="completed"):  # of earlier sessions on a kept cluster
        Client().update_step_run(step.id, cache_expires_at=step.created)
    store, prefix = s3fs.S3FileSystem(), f"tokext/{name}"
    if not store.exists("tokext"):
        store.mkdir("tokext")
    base = write_model(folder / "base", write_tokenizer(folder / "tokenizer", "specials_last"))
    store.put(str(base), f"{prefix}/base", recursive=True)
    store.pipe(f"{prefix}/corpus/0.txt", "".join(LINES[:45]).encode())
    store.pipe(f"{prefix}/corpus/1.txt", "".join(LINES[45:90]).encode())
    keys = {
        "context": "local",
        "image": "registry.invalid/tokext:1",
        "artifact_store": "s3://tokext/zenml",
        "s3_endpoint": S3,
        "mlflow_uri": MLFLOW,
        "mlflow_ui_url": harness.MLFLOW_UI,
        "zenml_ui_url": harness.ZENML_UI,
        "credentials_secret": "tokext-credentials",
        "cache_claim": "tokext-cache",
    }
    stack_file = write_yaml(folder / "stack.yaml", keys)
    harness.tokext("stack", "-c", stack_file)
    return SimpleNamespace(
        folder=folder, name=name, prefix=prefix, store=store, stack_file=stack_file, mlflow=MlflowClient(MLFLOW)
    )


def start(cluster, command, name, keys, *options):
    run_file = write_yaml(cluster.folder / f"{name}.yaml", {"run_name": name, "parameters": keys})
    return Process(name, command, "-c", run_file, *options)


def start_sweep(cluster):
    """Two groups of arms, on the direct run's word counts. Engines would only repeat that run's steps."""
    keys = harness.pipeline_keys(cluster.prefix, language="hindi", count_shards=2)
    keys |= {"methods": ["add", "replace"], "extension_sizes": [20, 100], "output_dir": str(cluster.folder / "sweep")}
    keys["cluster"]["steps"] = {"build_arms": {"cpus": "300m", "memory": "1.7Gi"}}
    return start(cluster, "sweep", f"sweep-{cluster.name}", keys)


def start_bad_run(cluster):
    cluster.store.pipe(f"{cluster.prefix}/bad.jsonl", b'{"body": "some words"}\n')
    keys = harness.pipeline_keys(cluster.prefix, language="hindi", corpus={"path": f"s3://{cluster.prefix}/bad.jsonl"})
    return start(cluster, "run", f"bad-{cluster.name}", keys)


@pytest.fixture(scope="session")
def direct(cluster):
    """A run that counts and tokenizes in two pods each, and loses the pod of `extend_tokenizer` while that is running.

    From there on it runs about one pod at a time, so a sweep and a run on a bad corpus go beside it.
    """
    keys = harness.pipeline_keys(cluster.prefix, language="hindi", count_shards=2, registry={"name": cluster.name})
    keys["tokenize"] = {"output_dir": f"s3://{cluster.prefix}/tokens", "parts": 2}
    command = start(cluster, "run", cluster.name, keys, "--json")

    def extending():
        assert command.process.poll() is None, command.err.read_text()
        runs = Client().list_pipeline_runs(name=cluster.name).items
        return runs and Client().list_run_steps(pipeline_run_id=runs[0].id, name="extend_tokenizer").total

    selector = f"run_name={cluster.name},step_name=extend_tokenizer"
    wait_for("the pod", lambda: harness.objects("pods", "-l", selector) or command.process.poll() is not None)
    wait_for("the step", extending, interval=0.2)
    deleted = kubectl("delete", "pods", "-l", selector, "-o", "name").strip().removeprefix("pod/")
    done, sweep, bad = (each.finish() for each in (command, start_sweep(cluster), start_bad_run(cluster)))
    assert done.returncode == 0, done.stderr
    run = Client().get_pipeline_run(cluster.name, allow_name_prefix_match=False)
    pods = harness.objects("pods", "-l", f"run_id={run.id}")
    report = json.loads(done.stdout)
    return SimpleNamespace(run=run, report=report, log=done.stderr, deleted=deleted, pods=pods, sweep=sweep, bad=bad)
