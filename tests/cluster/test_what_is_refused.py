"""What the cluster turns away: a request with no login, a pod that fits no node, and a failed result.

These come after the direct run, which must find no step in the cache.
"""

import json

import pytest
import requests
from mlflow import MlflowClient
from zenml.client import Client

from tests.cluster import harness
from tests.cluster.harness import MLFLOW, ZENML, kubectl, objects, pipeline_keys, secret, tokext, wait_for, write_yaml
from tokext.cli.main import main

pytestmark = pytest.mark.usefixtures("cluster")
NO_SUCH_NODE = {"node_selector": {"pool": "none"}}
STUCK_ORCHESTRATOR = {"orchestrator": {"orchestrator_pod_settings": {"node_selectors": {"pool": "none"}}}}
SCHEDULERS_REASON = "didn't match Pod's node affinity/selector"


@pytest.mark.parametrize(
    "path", ["", "api/2.0/mlflow/registered-models/search", "ajax-api/2.0/mlflow/experiments/search?max_results=1"]
)
def test_mlflow_refuses_a_request_without_its_login(path):
    logins = [None, ("pipeline", "not the password"), harness.mlflow_login()]
    assert [requests.get(f"{MLFLOW}/{path}", auth=login, timeout=60).status_code for login in logins] == [401, 401, 200]


def test_a_command_without_the_login_says_so(monkeypatch, capsys):
    monkeypatch.delenv("MLFLOW_TRACKING_PASSWORD")
    assert main(["versions"]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("mlflow_login_refused: ")


def test_so_does_a_run_whose_pods_lack_it_in_its_first_step(cluster):
    name, keys = f"login-{cluster.name}", pipeline_keys(cluster.prefix, language="hindi")
    keys["cluster"]["retries"] = 0
    run = {"run_name": name, "environment": {"MLFLOW_TRACKING_USERNAME": "nobody"}, "parameters": keys}
    done = harness.Process(name, "run", "-c", write_yaml(cluster.folder / f"{name}.yaml", run)).finish()
    assert done.returncode == 2 and done.stderr.splitlines()[-1].startswith("mlflow_login_refused: "), done.stderr
    assert Client().get_pipeline_run(name).steps.keys() == {"open_run"}


def test_an_account_can_use_what_was_stored_before_there_was_a_login(cluster):
    database = MlflowClient(*[f"sqlite:///{harness.state()}/volume-mlflow/mlflow.db"] * 2)
    name = f"{cluster.name}-earlier"
    experiment = database.create_experiment(name, "s3://tokext/mlflow/earlier")
    run = database.create_run(experiment).info
    database.create_registered_model(name)
    database.create_model_version(name, f"{run.artifact_uri}/checkpoint", run.run_id)
    cluster.mlflow.set_registered_model_alias(name, "ready", "1")
    new_run = cluster.mlflow.create_run(experiment).info.run_id
    assert {each.info.run_id for each in cluster.mlflow.search_runs([experiment])} == {run.run_id, new_run}
    assert int(database.get_model_version_by_alias(name, "ready").version) == 1
    cluster.mlflow.delete_registered_model(name)


def test_the_network_policy_selects_mlflow_and_admits_the_pods_namespace_alone():
    """This cluster's network enforces no policy, so the API server is asked what the selectors match."""

    def matching(kind, selector):
        labels = ",".join(f"{key}={value}" for key, value in selector["matchLabels"].items())
        return kubectl("get", kind, "-l", labels, "-o", "name", namespace="tokext-servers").split()

    policy = json.loads(kubectl("get", "networkpolicy", "mlflow", "-o", "json", namespace="tokext-servers"))["spec"]
    (pod,), (rule,) = matching("pods", policy["podSelector"]), policy["ingress"]
    assert pod.startswith("pod/mlflow-")
    assert [matching("namespaces", peer["namespaceSelector"]) for peer in rule["from"]] == [["namespace/tokext"]]


def test_neither_server_sends_telemetry():
    assert requests.get(f"{ZENML}/api/v1/info", timeout=60).json()["analytics_enabled"] is False
    login = "admin", secret("mlflow", "MLFLOW_AUTH_ADMIN_PASSWORD", "tokext-servers")
    settings = requests.get(f"{MLFLOW}/ajax-api/3.0/mlflow/ui-telemetry", auth=login, timeout=60).json()
    assert settings["disable_ui_telemetry"] is True


def impatient_keys(cluster, **pods):
    keys = pipeline_keys(cluster.prefix, language="hindi", registry={"name": f"{cluster.name}-stuck"})
    keys["cluster"] |= {"max_pending_minutes": 0.2, **pods}
    return keys


@pytest.mark.parametrize("owner", ["open_run", "the orchestrator"])
def test_a_pod_that_fits_no_node_ends_the_command_with_the_reason(cluster, owner):
    name = f"stuck-{owner[:3]}-{cluster.name}"
    settings = STUCK_ORCHESTRATOR if owner == "the orchestrator" else {}
    run = {"run_name": name, "settings": settings, "parameters": impatient_keys(cluster, cpu=NO_SUCH_NODE)}
    done = harness.Process(name, "run", "-c", write_yaml(cluster.folder / f"{name}.yaml", run)).finish()
    error = done.stderr.splitlines()[-1]
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    assert error.startswith(f"pod_unschedulable: the pod of {owner} ") and SCHEDULERS_REASON in error
    ended = Client().get_pipeline_run(name)
    assert ended.status.value == "failed"
    assert not objects("pods", "-l", f"run_name={name}", "--field-selector", "status.phase=Pending")
    assert f"zenml-token-{ended.snapshot.id}" not in kubectl("get", "secrets")


@pytest.fixture
def schedule(cluster):
    """Gives a function that applies one schedule, and one that reads a column of its row."""

    def apply(run, cron):
        write_yaml(cluster.folder / "stuck.yaml", run)
        entries = [{"name": "stuck", "cron": cron, "config": "stuck.yaml"}]
        tokext("schedule", "apply", "-c", write_yaml(cluster.folder / "stuck-schedule.yaml", {"schedules": entries}))

    yield apply, lambda column: tokext("schedule", "list")[0][column]
    tokext("schedule", "remove", "name=stuck", "force=true")


def test_a_tick_whose_own_pod_fits_no_node_is_listed_with_the_reason(cluster, schedule):
    apply, listed = schedule
    apply({"settings": STUCK_ORCHESTRATOR, "parameters": impatient_keys(cluster)}, "* * * * *")
    wait_for("a tick", lambda: listed("state").startswith("unschedulable: ") or listed("last_run"))
    assert SCHEDULERS_REASON in listed("state")


def one_tick(schedule, keys):
    apply, listed = schedule
    apply(keys, "* * * * *")
    name = wait_for("a tick", lambda: listed("last_run"))
    apply(keys, "0 0 30 2 *")
    wait_for("its end", lambda: listed("state") == "waiting")
    return Client().get_pipeline_run(name)


def test_a_failed_gate_fails_a_scheduled_run_in_both_dashboards(cluster, schedule):
    keys = pipeline_keys(cluster.prefix, language="hindi", tokenizer_only=True, gates={"min_token_reduction": 0.99})
    keys["cluster"] = {"retries": 0}
    run = one_tick(schedule, keys)
    tracked = cluster.mlflow.get_run(run.run_metadata["mlflow_run_id"])
    assert (run.status.value, tracked.info.status) == ("failed", "FAILED")
    assert run.steps["fail_on_gates"].exception_info.message.startswith("gate_failed: ")


def test_a_step_that_fits_no_node_ends_a_scheduled_run_in_both_dashboards(cluster, schedule):
    keys = impatient_keys(cluster, steps={"count_words": NO_SUCH_NODE})
    keys["corpus"]["samples"] = 77  # so that the step isn't cached
    run = one_tick(schedule, keys)
    tracked = cluster.mlflow.get_run(run.run_metadata["mlflow_run_id"])
    assert (run.status.value, tracked.info.status) == ("failed", "FAILED")
    assert SCHEDULERS_REASON in run.run_metadata["pod_unschedulable"]
    assert tracked.data.tags["tokext.error"].startswith("count_words: pod_unschedulable: ")
