"""A sweep in pods, and what a browser is shown of it through an Ingress."""

import json
from types import SimpleNamespace

import pytest
import requests
from tokenizers import Tokenizer
from zenml.client import Client

from tests.cluster import harness
from tests.cluster.harness import INGRESS_HEADERS, LINES, MLFLOW, objects
from tokext.report.pages import sweep_page
from tokext.sweep.artifacts import SweepReport


@pytest.fixture(scope="module")
def swept(cluster, direct):
    assert direct.sweep.returncode == 0, direct.sweep.stderr
    run = Client().get_pipeline_run(f"sweep-{cluster.name}", allow_name_prefix_match=False)
    output = cluster.folder / "sweep"
    return SimpleNamespace(run=run, output=output, tracked=cluster.mlflow.get_run(run.run_metadata["mlflow_run_id"]))


def test_a_sweep_builds_its_arms_in_pods_and_brings_them_home(swept, cluster):
    pods = {pod["metadata"]["labels"].get("step_name"): pod for pod in objects("pods", "-l", f"run_id={swept.run.id}")}
    for name in ("build_arms_0", "build_arms_1"):
        (container,) = pods[name]["spec"]["containers"]
        assert container["resources"]["requests"] == {"cpu": "300m", "memory": "1741Mi"}
        assert {"name": "TOKEXT_WORKERS", "value": "1"} in container["env"]
    assert {swept.run.steps[name].status.value for name in ("count_shard_0", "count_words")} == {"cached"}
    arms = {arm["name"]: arm for arm in json.loads((swept.output / "sweep.json").read_text())["arms"]}
    assert arms.keys() == {"add-20", "add-100", "replace-20", "replace-100"}
    base = Tokenizer.from_file(str(cluster.folder / "base" / "tokenizer.json"))
    built = {name: Tokenizer.from_file(str(swept.output / "arms" / name / "tokenizer.json")) for name in arms}
    lengths = [len(each.encode("".join(LINES)).ids) for each in (built["add-100"], built["add-20"], base)]
    assert lengths[0] < lengths[1] < lengths[2]
    parent = swept.tracked.info
    children = cluster.mlflow.search_runs([parent.experiment_id], f"tags.`mlflow.parentRunId` = '{parent.run_id}'")
    assert sorted(child.data.metrics["fertility"] for child in children) == sorted(
        arm["fertility"] for arm in arms.values()
    )
    assert parent.status == "FINISHED"


def test_both_dashboards_show_the_sweeps_report_from_the_bucket(swept):
    page = sweep_page(SweepReport.model_validate_json((swept.output / "sweep.json").read_text()))
    assert harness.report_in_mlflow(swept.tracked) == page
    artifact = swept.run.steps["conclude_sweep"].output
    assert Client().zen_store.get(f"/artifact_versions/{artifact.id}/visualize")["value"] == page


@pytest.mark.parametrize(
    ("headers", "status"),
    [({}, 200), ({"Origin": "https://other.example.com"}, 403), ({"Host": "other.example.com"}, 403)],
)
def test_mlflow_lists_the_sweep_to_its_ingress_alone(swept, headers, status):
    headers = INGRESS_HEADERS | headers
    query = {"experiment_ids": [swept.tracked.info.experiment_id]}
    search = f"{MLFLOW}/ajax-api/2.0/mlflow/runs/search"
    answer = requests.post(search, json=query, headers=headers, auth=harness.mlflow_login(), timeout=60)
    assert (answer.status_code, swept.tracked.info.run_id in answer.text) == (status, status == 200)


def test_the_sweeps_pages_link_to_each_other(swept):
    harness.assert_linked(swept.run, swept.tracked)
