"""Submitting to a multi-user Kubeflow through kfp's own client. A stand-in on loopback answers for its API."""

import json
import random
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from kfp import dsl
from kubernetes.utils import parse_quantity
from zenml.client import Client

from tests.pipeline.test_placement import register, stack_keys  # noqa: F401
from tokext.config.cluster import cpu_quantity, size_quantity
from tokext.config.reader import read_yaml
from tokext.config.stack import StackConfig
from tokext.errors import TokextError
from tokext.pipelines.extend_and_eval import extend_and_eval

POD = {"cpus": 2.5, "memory": "1.5Gi", "disk": "0.5G"}


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        known = self.headers["Authorization"] in ("Bearer first-token", "Bearer renewed-token")
        if self.path.endswith("/runs"):
            self.server.token_file.write_text("renewed-token")
        answer = {"multi_user": True, "experiment_id": "e", "run_id": "r", "state": "FAILED"}
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def kubeflow(register, tmp_path):  # noqa: F811
    with HTTPServer(("127.0.0.1", 0), Api) as server:
        server.seen, server.token_file = [], tmp_path / "token"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url, keys = f"http://127.0.0.1:{server.server_port}/pipeline", {"context": None, "namespace": "team"}
            register(orchestrator="kubeflow", kubeflow_url=url, kubeflow_token_file=str(server.token_file), **keys)
            yield server
        finally:
            server.shutdown()


def submit():
    extend_and_eval.with_options(enable_pipeline_logs=False)(cluster={"cpu": POD})


def test_a_run_reaches_the_profile_with_a_token_that_is_stored_nowhere(kubeflow, tmp_path, caplog):
    kubeflow.token_file.write_text("first-token\n")
    with pytest.raises(TokextError, match="pipeline_failed"):  # no step ran
        submit()
    sent = {path.removeprefix("/pipeline/apis/v2beta1/"): (token, body) for path, token, body in kubeflow.seen}
    assert json.loads(sent["experiments"][1])["namespace"] == "team"
    assert (sent["runs"][0], sent["runs/r"][0]) == ("Bearer first-token", "Bearer renewed-token")
    stored = Client().active_stack_model.components["orchestrator"][0].configuration
    assert "first-token" not in json.dumps(stored) + sent["runs"][1].decode()

    spec = json.loads(sent["runs"][1])["pipeline_spec"]
    container = spec["pipeline_spec"]["deploymentSpec"]["executors"]["exec-count-words"]["container"]
    requests = container["resources"]
    assert (requests["resourceCpuRequest"], requests["resourceMemoryLimit"]) == ("2500m", "1536Mi")
    assert {"name": "TOKEXT_WORKERS", "value": "2"} in container["env"]
    assert "genericEphemeralVolume" not in json.dumps(spec) and "kubeflow_scratch_class" in caplog.text

    shell, (mount, *step) = container["command"][:3], container["command"][3:]
    assert (mount, step[:2]) == ("/cache", ["python", "-m"])
    started, refused = (
        subprocess.run([*shell, folder, "echo", "the step"], capture_output=True, text=True)
        for folder in (tmp_path, tmp_path / "absent")
    )
    assert (started.returncode, started.stdout) == (0, "the step\n")
    assert (refused.returncode, refused.stdout) == (1, "") and refused.stderr.startswith("volume_unwritable: ")


def test_a_missing_or_refused_token_is_named(kubeflow):
    with pytest.raises(TokextError, match="cluster_error: can't read Kubeflow's token"):
        submit()
    kubeflow.token_file.write_text("expired")
    with pytest.raises(TokextError, match="cluster_error: Kubeflow answered 401 Unauthorized"):
        submit()


def test_kfp_takes_every_quantity_and_none_shrinks():
    draw = random.Random(0)
    for _ in range(500):
        number = f"{draw.uniform(1, 300):.{draw.randrange(4)}f}"
        size, cpus = number + draw.choice(["M", "Mi", "G", "Gi", "T", "Ti"]), float(number) / 10 ** draw.randrange(8)
        memory = dsl.PipelineTask._validate_memory_request_limit(None, size_quantity(size))
        assert 0 <= parse_quantity(memory) - parse_quantity(size) < 2**20
        cores = dsl.PipelineTask._validate_cpu_request_limit(None, cpu_quantity(cpus))
        assert 0 <= parse_quantity(cores) - parse_quantity(str(cpus)) < parse_quantity("1m")


def test_the_example_stack_is_valid():
    example = StackConfig.parse(read_yaml(Path(__file__).parents[2] / "deploy" / "kubeflow" / "stack.yaml"))
    assert (example.context, example.namespace) == (None, "my-profile")
