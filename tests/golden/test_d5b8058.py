"""What d5b8058 added to storage: token files, several languages, trained versions, MLflow models and a crontab."""

import json
import re
import shlex

import mlflow
import numpy as np
import pytest
from transformers import AutoTokenizer

import tokext
from tests.golden.stored import D5B8058, contents, lost_fields, lost_values, restore_versions, stored
from tokext.cli.main import main
from tokext.pipelines.extend_and_eval import extend_and_eval

TOKEN_FOLDERS = sorted(str(path.parent.relative_to(D5B8058)) for path in D5B8058.glob("*tokens/**/tokens.json"))


@pytest.fixture
def release():
    return D5B8058


@pytest.fixture
def name(mlflow_store, workspace, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_store.tracking_uri)
    name = restore_versions(mlflow_store, workspace, 3, D5B8058)
    yield name
    mlflow_store.delete_registered_model(name)


@pytest.mark.parametrize("folder", TOKEN_FOLDERS)
def test_stored_token_files_give_every_id(workspace, folder):
    manifest = stored(f"{folder}/tokens.json", D5B8058)
    assert lost_values(manifest, tokext.TokenFiles.model_validate(manifest)) == []
    (file,) = (workspace / folder).glob("*.bin")
    dataset = tokext.TokenDataset(folder, AutoTokenizer.from_pretrained("handoff/checkpoint"), manifest["tokens"])
    assert dataset[0]["input_ids"].tolist() == np.fromfile(file, manifest["dtype"]).tolist()


def test_a_stored_hand_off_keeps_its_checkpoint_and_names_its_token_files(name, command, workspace):
    old = json.loads((workspace / "handoff" / "handoff.json").read_bytes())
    printed = command("handoff")
    assert lost_fields(old, printed) == []
    assert old["token_files"].keys() == {"bengali", "hindi"}
    facts = {key: old[key] for key in ("model_uri", "token_files", "tokenizer_digest", "sha256", "new_rows")}
    assert lost_values(facts, printed) == []
    assert contents(workspace / "handoff" / "checkpoint") == contents(D5B8058 / "handoff" / "checkpoint")


def test_stored_versions_are_listed_with_their_figures(name, command, workspace):
    old = json.loads(json.dumps(stored("printed/versions.json", D5B8058)).replace("/srv/tokext", str(workspace)))
    assert lost_values(old, command("versions")) == []


def test_versions_share_a_table_only_if_their_figures_are_of_the_same_text(name, capsys):
    assert main(["versions", name]) == 0
    _, first, second, _ = capsys.readouterr().out.split("\n\n")
    assert re.findall(r"BPB, (\w+)", first) == ["Bengali", "Hindi", "French", "English"]
    assert re.findall(r"(?m)^models:/two/(\d) ", first) == ["1", "2"]
    assert re.findall(r"(?m)^models:/two/(\d)( .base.)?", second) == [("2", " (base)"), ("3", "")]


def test_a_stored_version_that_failed_is_handed_off_only_on_request(name, capsys):
    arguments = ["handoff", f"models:/{name}/3", "output_dir=third"]
    assert main(arguments) == 2 and "did not pass `min_token_reduction`" in capsys.readouterr().err
    assert main([*arguments, "allow_failed=true"]) == 0


def test_the_stored_trained_version_is_known_again_and_scores_as_it_did(name, command):
    old, new = stored("printed/register.json", D5B8058), command("register", exit_codes=(0, 1))
    assert lost_fields(old, new) == []
    assert (new["model_uri"], new["new_version"]) == (old["model_uri"], False)
    for text, scores in old["bpb"].items():
        assert new["bpb"][text] == pytest.approx(scores, rel=1e-4)


def test_mlflow_loads_the_stored_trained_version(name, workspace):
    loaded = mlflow.transformers.load_model(f"models:/{name}@trained", return_type="components")
    assert len(loaded["tokenizer"]) == stored("printed/versions.json", D5B8058)[1]["vocab_size"]
    weights = loaded["model"].get_input_embeddings().weight
    assert weights.equal(type(loaded["model"]).from_pretrained("trained").get_input_embeddings().weight)


def test_a_run_on_the_stored_trained_version_is_measured_on_its_stored_texts(name, capsys):
    assert main(["run", "-c", "configs/run_that_fails.yaml", "--json"]) == 0
    old, new = stored("printed/run_that_fails.json", D5B8058), json.loads(capsys.readouterr().out)
    assert lost_fields(old, new) == []
    assert (new["parent"], new["texts"]) == (old["parent"], old["texts"])
    assert new["metrics"]["base_bengali_bpb"] == pytest.approx(old["metrics"]["base_bengali_bpb"], rel=1e-4)


def test_the_stored_crontab_line_still_starts_its_run(workspace, capsys):
    words = shlex.split((workspace / "crontab").read_text().replace("/srv/tokext", str(workspace)))
    arguments = words[words.index("-m") + 2 : -2]  # between `python -m tokext` and the log's redirection
    assert arguments[0] == "run"
    assert main([*arguments, "--dry-run"]) == 0, capsys.readouterr()


def test_the_parameters_that_a_stored_schedule_froze_still_compile(workspace):
    pipeline = extend_and_eval.with_options()
    pipeline.prepare(**stored("pipelines/run.json", D5B8058)["parameters"])
    assert {"count_words_1", "tokenize_corpus_1", "gate_and_register"} <= pipeline.invocations.keys()
