"""The cluster as the tests see it. Commands act as the submitter; only `kubectl` here is the administrator."""

import base64
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from urllib.parse import urlsplit

import requests
import yaml

from tokext.cli.main import main

ROOT = Path(__file__).parents[2]
S3 = "http://10.244.0.1:8333"
ZENML = "http://zenml.tokext-servers.svc.cluster.local:8080"
MLFLOW = "http://mlflow.tokext-servers.svc.cluster.local:5000"
# As a browser would reach them. No request goes to these names: they stand in links and headers.
ZENML_UI, MLFLOW_UI = "https://zenml.example.com", "https://mlflow.example.com"
INGRESS_HEADERS = {"Host": urlsplit(MLFLOW_UI).netloc, "Origin": MLFLOW_UI}
GPU = "nvidia.com/gpu"
TIMEOUT_SECONDS = 1200
LINES = (ROOT / "tokext" / "samples" / "hindi.txt").read_text(encoding="utf-8").splitlines(keepends=True)


def state():
    return Path(os.environ["CLUSTER_ROOT"], "state")


def kubectl(*arguments, namespace="tokext", check=True):
    scope = ["-n", namespace] if namespace else []
    command = ["kubectl", "--kubeconfig", state() / "admin.conf", *scope, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout


def objects(kind, *arguments):
    return json.loads(kubectl("get", kind, "-o", "json", *arguments))["items"]


def secret(name, key, namespace="tokext"):
    data = json.loads(kubectl("get", "secret", name, "-o", "json", namespace=namespace))["data"]
    return base64.b64decode(data[key]).decode()


def mlflow_login():
    return os.environ["MLFLOW_TRACKING_USERNAME"], os.environ["MLFLOW_TRACKING_PASSWORD"]


def wait_for(what, find, interval=2):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(interval)
    return found


def write_yaml(path, data):
    path.write_text(yaml.safe_dump(data))
    return str(path)


def tokext(*arguments):
    """In this process, which saves the imports."""
    with redirect_stdout(StringIO()) as output:
        assert main([*arguments, "--json"]) == 0
    return json.loads(output.getvalue())


class Process:
    """`tokext` in a process of its own, as a user starts it."""

    def __init__(self, name, *arguments):
        self.out, self.err = (state() / "log" / f"{name}.{stream}" for stream in ("out", "err"))
        with self.out.open("w") as out, self.err.open("w") as err:
            command = [sys.executable, "-m", "tokext", *arguments]
            self.process = subprocess.Popen(command, stdout=out, stderr=err, cwd=ROOT)

    def finish(self):
        code = self.process.wait(TIMEOUT_SECONDS)
        return subprocess.CompletedProcess(self.process.args, code, self.out.read_text(), self.err.read_text())


def pipeline_keys(prefix, **keys):
    return {
        "model_id": f"s3://{prefix}/base",
        "corpus": {"path": f"s3://{prefix}/corpus/*.txt"},
        "extend": {"extension_size": 100, "target_script_only": True},
        # The node's GPU is only a count, so the steps that hold it are told to score on the CPU.
        "eval_init": {"max_docs": 2, "device": "cpu"},
        # The model is random, so its new rows take their full share of the probability.
        "gates": {"max_retention_bpb_ratio": 1.1},
        "cluster": {
            "retries": 1,
            "hf_token_secret": "huggingface",
            "checkpoint_size": "100Mi",
            "cpu": {"cpus": 0.5, "memory": "2Gi"},
            "steps": {"score_base": {"gpus": 1}, "score_checkpoint": {"gpus": 1}},
            "gpu": {
                "memory": "3Gi",
                "node_selector": {"pool": "gpu"},
                "tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}],
            },
        },
        **keys,
    }


def assert_linked(run, tracked):
    """A ZenML run and its MLflow run name each other's pages at the browser's addresses, not the pods'."""
    page = f"{MLFLOW_UI}/#/experiments/{tracked.info.experiment_id}/runs/{tracked.info.run_id}"
    assert run.run_metadata["mlflow_run_url"].split("?")[0] == page
    assert tracked.data.tags["zenml.run_url"].split("?")[0] == f"{ZENML_UI}/projects/default/runs/{run.id}"


def report_in_mlflow(tracked):
    """`report.html`, fetched as MLflow's page does through the Ingress. The server reads it from the bucket."""
    query = {"run_uuid": tracked.info.run_id, "path": "report.html"}
    answer = requests.get(f"{MLFLOW}/get-artifact", query, headers=INGRESS_HEADERS, auth=mlflow_login(), timeout=60)
    assert answer.status_code == 200, answer.text
    return answer.content.decode()
