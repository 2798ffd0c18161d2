import pytest
import yaml
from zenml.client import Client

from tests.cluster.harness import ROOT, kubectl, state, tokext

pytestmark = pytest.mark.usefixtures("cluster")


def test_the_api_server_accepts_every_manifest():
    files = [path for folder in ("pipeline", "servers") for path in (ROOT / "deploy" / folder).glob("*.yaml")]
    files = [path for path in files if path.name != "kustomization.yaml"]
    written = [document for path in files for document in yaml.safe_load_all(path.read_text())]
    checks = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    accepted = kubectl("apply", "-k", ROOT / "deploy", *checks, "-o", "name", namespace=None).split()
    assert len([name for name in accepted if not name.startswith("configmap/")]) == len(written) > 10
    assert "Secret" not in {document["kind"] for document in written}


def test_kubeflows_job_left_the_cache_writable_for_the_steps_group():
    group, mode = (state() / "opened-cache").read_text().split()
    assert (group, mode[4:7]) == ("1000", "rws")


@pytest.mark.parametrize(
    ("account", "request_", "namespace", "answer"),
    [
        ("tokext-orchestrator", "create jobs", "tokext", "yes"),
        ("tokext-orchestrator", "get secrets", "tokext", "no"),
        ("tokext-orchestrator", "create jobs", "tokext-servers", "no"),
        ("tokext-step", "create jobs", "tokext", "no"),
        ("tokext-step", "list pods", "tokext", "no"),
        ("submitter", "create rolebindings", "tokext", "no"),
    ],
)
def test_roles_grant_little(account, request_, namespace, answer):
    who = f"--as=system:serviceaccount:tokext:{account}"
    assert kubectl("auth", "can-i", *request_.split(), who, namespace=namespace, check=False).strip() == answer


def test_registering_the_stack_again_changes_only_what_differs(cluster):
    assert set(tokext("stack", "-c", cluster.stack_file).values()) == {"unchanged"}
    for overrides in (["cache_claim=null"], []):
        changes = tokext("stack", "-c", cluster.stack_file, *overrides)
        assert {part for part, change in changes.items() if change == "updated"} == {"orchestrator", "stack"}
        assert ("XDG_CACHE_HOME" in Client().get_stack("tokext").environment) == (not overrides)
    assert Client().list_stacks(name="tokext").total == 1
