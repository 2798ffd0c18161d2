import json
import os
import shutil
import socket
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import yaml
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from tests.golden.stored import V1, contents
from tokext.cli.main import main
from tokext.config.clean import CleanConfig
from tokext.config.pipeline import PipelineConfig
from tokext.tokenizer.portability import SUBCLASS_FILE, SUBCLASS_SOURCE


def hand_off(version, folder):
    return main(["handoff", f"models:/{version.name}/{version.version}", f"output_dir={folder}"])


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(("overtaker", "exit_code"), [("registry/2", 2), ("registry/1", 0)])
def test_of_two_hand_offs_into_one_folder_the_first_stays(add_version, tmp_path, monkeypatch, overtaker, exit_code):
    slow, quick = add_version("registry/1").version, add_version(overtaker).version
    download = LocalArtifactRepository.download_artifacts

    def overtaken(*arguments):
        monkeypatch.setattr(LocalArtifactRepository, "download_artifacts", download)
        assert hand_off(quick, tmp_path / "job") == 0
        return download(*arguments)

    monkeypatch.setattr(LocalArtifactRepository, "download_artifacts", overtaken)
    assert hand_off(slow, tmp_path / "job") == exit_code
    assert contents(tmp_path / "job" / "checkpoint") == contents(V1 / overtaker)


def test_a_missing_file_is_fetched_again_but_another_registrys_stays(add_version, store, tmp_path, capsys):
    version = add_version("registry/1").version
    hand_off(version, tmp_path / "job")
    (tmp_path / "job" / "checkpoint" / "config.json").unlink()
    assert hand_off(version, tmp_path / "job") == 0
    store.delete_registered_model(version.name)
    assert hand_off(add_version("registry/2").version, tmp_path / "job") == 2
    assert "output_dir_not_empty" in capsys.readouterr().err
    assert contents(tmp_path / "job" / "checkpoint") == contents(V1 / "registry/1")


@pytest.mark.parametrize("saved", ["model.safetensors", "config.json", "optimizer.pt"])
def test_what_a_job_saved_into_a_hand_off_is_never_replaced(add_version, tmp_path, capsys, saved):
    version, job = add_version("registry/1").version, tmp_path / "job"
    hand_off(version, job)
    (job / "checkpoint" / saved).write_bytes(b"hours of training")
    before = contents(job)
    assert hand_off(version, job) == 2 and contents(job) == before
    assert f"output_dir_not_empty: {job / 'checkpoint' / saved}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["हिन्दी", "ไทย.น้ำ-1", "می\u200cخواهم", unicodedata.normalize("NFD", "việt"), "m²-hindi"]
)
def test_a_name_that_registers_can_be_handed_off_and_cleaned(add_version, tmp_path, name):
    assert hand_off(add_version("registry/1", name).version, tmp_path / "job") == 0
    assert PipelineConfig.parse({"registry": {"name": name}}).registered_name == CleanConfig(name=name).name == name


@pytest.mark.parametrize(
    ("arguments", "environment", "error"),
    [
        *((f"run registry.name={name}", {}, "invalid_value") for name in ("a/b", "a'b", "..", "a@b")),
        ("run gates.min_token_reduction=5", {}, "invalid_value"),
        ("run gates.min_gain_over_ready=1", {}, "invalid_value"),
        ("run gates.max_target_bpb_ratio=0", {}, "invalid_value"),
        ("run gates.max_retention_bpb_ratio=nan", {}, "invalid_value"),
        *((f"run -c {name}.yaml", {}, "invalid_config_file") for name in ("empty", "comment", "heading")),
        ("evaluate tokenizer=x corpus.path=sample:hindi output=~no-such-user/x", {}, "invalid_value"),
        ("handoff models:/x/1", {"TOKEXT_HOME": "what?now"}, "invalid_value"),
        ("handoff models:/x/1", {"TOKEXT_HOME": "~no-such-user/x"}, "invalid_value"),
        ("handoff models:/x/1", {"TOKEXT_HOME": "empty.yaml/x"}, "output_not_writable"),
    ],
)
def test_a_bad_setting_is_a_named_error(tmp_path, monkeypatch, capsys, arguments, environment, error):
    monkeypatch.chdir(tmp_path)
    files = {"empty.yaml": "", "comment.yaml": "# to do\n", "heading.yaml": "parameters:\n"}
    for name, text in files.items():
        Path(name).write_text(text)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert main(arguments.split()) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith(f"{error}: ")
    assert {path.name for path in tmp_path.iterdir()} == files.keys()


def test_an_mlflow_server_that_is_down_is_named_without_long_waits(closed_port, monkeypatch, capsys):
    waits = []
    monkeypatch.setattr("urllib3.util.retry.Retry.sleep", lambda self, _=None: waits.append(self.get_backoff_time()))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed_port}")
    assert main(["handoff", "models:/x@ready"]) == 2
    assert "mlflow_error" in capsys.readouterr().err
    assert waits and sum(waits) < 10


WITH_EACH_ACTIVE_STACK = """
import json, os, sys
from tokext.cli.main import main

for stack, arguments in json.loads(sys.argv[1]):
    os.environ.pop("ZENML_ACTIVE_STACK_ID", None)
    os.environ.update({"ZENML_ACTIVE_STACK_ID": stack} if stack else {})
    print("exit", main(arguments), flush=True)
"""


def test_a_hand_off_needs_no_zenml_server_and_never_guesses_the_registry(add_version, store, tmp_path, closed_port):
    from zenml.client import Client
    from zenml.config.global_config import GlobalConfiguration
    from zenml.models import StackUpdate

    version, zenml = add_version("registry/1").version, Client()
    components = {kind: found[0].id for kind, found in zenml.active_stack_model.components.items()}
    elsewhere = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{closed_port}"}
    with_a_server = zenml.create_stack(version.name, components)
    zenml.zen_store.update_stack(with_a_server.id, StackUpdate(environment=elsewhere))

    # What `zenml login --local` leaves after a reboot: the database, and the address of a server that is gone.
    config = yaml.safe_load(Path(GlobalConfiguration().config_directory, "config.yaml").read_text())
    config["store"] = {"type": "rest", "url": f"http://127.0.0.1:{closed_port}"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": "",
        "TOKEXT_HOME": str(Path(store.tracking_uri.removeprefix("sqlite:///")).parent),
        "ZENML_CONFIG_PATH": str(tmp_path),
        "ZENML_LOCAL_STORES_PATH": GlobalConfiguration().local_stores_path,
    }
    fetch = ["handoff", f"models:/{version.name}/1", f"output_dir={tmp_path}/job"]
    cases = [(None, fetch), (str(with_a_server.id), fetch), ("0" * 32, fetch), (None, ["clean"])]
    command = [sys.executable, "-c", WITH_EACH_ACTIVE_STACK, json.dumps(cases)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.stdout.splitlines() == [f"{tmp_path}/job/checkpoint", "exit 0", *["exit 2"] * 3], done.stderr
    errors = [line.partition(": ")[0] for line in done.stderr.splitlines()]
    assert [name for name in errors if name.isidentifier()] == ["mlflow_error", *["zenml_unreachable"] * 2]
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["store"]["type"] == "rest"


def test_a_tokenizer_with_its_own_class_is_trusted_by_the_trainer(add_version, tmp_path):
    folder = shutil.copytree(V1 / "registry/1", tmp_path / "own")
    (folder / SUBCLASS_FILE).write_text(SUBCLASS_SOURCE)
    for job, checkpoint, trust in (("a", folder, True), ("b", "registry/1", None)):
        assert hand_off(add_version(checkpoint).version, tmp_path / job) == 0
        settings = json.loads((tmp_path / job / "handoff.json").read_text())["hf_trainer"]
        assert settings["tokenizer"].get("trust_remote_code") is trust
