"""Stored versions, registered again in a real MLflow store, and a stored hand-off."""

import json
import shutil
from pathlib import Path

import pytest

from tests.golden.stored import V1, contents, lost_fields, lost_values, restore_versions, stored
from tokext.cli.main import main

# The trainers' settings are advice that a release may correct. The blocks themselves stay.
SETTINGS = ("megatron_bridge", "hf_trainer")


@pytest.fixture
def name(mlflow_store, workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_store.tracking_uri)
    name = restore_versions(mlflow_store, workspace, 2)
    yield name
    mlflow_store.delete_registered_model(name)


@pytest.mark.parametrize("already_there", [True, False])
def test_a_stored_version_is_handed_off_as_before(name, command, workspace, mlflow_store, already_there):
    folder = workspace / "handoff"
    old = json.loads((folder / "handoff.json").read_bytes())
    old["mlflow_run_id"] = mlflow_store.get_model_version(name, "1").run_id
    (folder / "handoff.json").write_text(json.dumps(old))
    if not already_there:
        shutil.rmtree(folder)
    printed = command("handoff")
    facts = old | {key: {} for key in SETTINGS}
    del facts["format_version"]
    assert lost_values(facts, printed) == lost_values(facts, json.loads((folder / "handoff.json").read_bytes())) == []
    assert contents(folder / "checkpoint") == contents(V1 / "handoff" / "checkpoint") == contents(V1 / "registry" / "1")


def test_a_version_that_renumbered_its_ids_is_handed_off_by_number(name, command, workspace):
    printed = command("handoff", f"model=models:/{name}/2", "output_dir=second")
    assert (printed["model_uri"], printed["old_token_files_valid"]) == (f"models:/{name}/2", False)
    assert contents(Path(printed["hf_model_path"])) == contents(V1 / "registry" / "2")


def test_a_stored_hand_off_is_not_replaced_by_another_version(name, workspace, capsys):
    before = contents(workspace / "handoff")
    assert main(["handoff", f"models:/{name}@candidate", "output_dir=handoff"]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("output_dir_not_empty: ")
    assert contents(workspace / "handoff") == before


def test_the_stored_digest_finds_one_changed_bit(name, mlflow_store, capsys):
    weights = Path(mlflow_store.get_model_version(name, "1").source.removeprefix("file://")) / "model.safetensors"
    payload = weights.read_bytes()
    weights.write_bytes(payload[:-1] + bytes([payload[-1] ^ 1]))
    assert main(["handoff", f"models:/{name}/1", "output_dir=damaged"]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith("checkpoint_corrupt: ")


def test_clean_lists_stored_versions_and_keeps_one_that_was_handed_off(name, command, mlflow_store):
    def versions(report):
        found = [entry for entry in report["checkpoints"] if entry["kind"] == "version"]
        return {entry["name"]: (entry["size_bytes"], bool(entry["kept_because"])) for entry in found}

    old, new = stored("printed/clean.json"), command("clean")
    assert lost_fields(old, new) == []
    assert versions(new) == versions(old)
    mlflow_store.delete_registered_model_alias(name, "ready")
    assert versions(command("clean", "release=[]")) == versions(old)
    _, kept = versions(command("clean"))[f"models:/{name}/1"]  # the stored config releases it
    assert not kept
