import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from mlflow import MlflowClient, pyfunc
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments
from zenml.client import Client

from tokext import TokextError
from tokext.artifacts import ModelRef
from tokext.config.clean import CleanConfig
from tokext.config.handoff import HandoffConfig
from tokext.ops.clean import clean
from tokext.pipelines.runtime.launch import run_report
from tokext.registry import publish
from tokext.registry.handoff import handoff
from tokext.storage import disk
from tokext.storage.digests import file_digests
from tokext.storage.hub import fetch_model


def run(project, size, **gates):
    keys = project.keys()
    return project.run(extend=keys["extend"] | {"extension_size": size}, gates=keys["gates"] | gates)


def challenge(run):
    report = run_report(run)
    return report.gates.checks[-1].status, report.aliases


def hand_off(project, suffix, folder):
    return handoff(HandoffConfig.parse({"model": f"models:/{project.name}{suffix}", "output_dir": folder}))


def clean_up(project, **keys):
    return clean(CleanConfig.parse({"name": project.name, **keys}))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An MLflow server that proxies its artifacts. Yields the folder that stands for its bucket."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    stores = [f"--backend-store-uri=sqlite:///{tmp_path}/server.db", f"--artifacts-destination={tmp_path}/bucket"]
    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    with (tmp_path / "server.log").open("w") as log:
        process = psutil.Popen([*command, *stores], cwd=tmp_path, stdout=log, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + 180
        while "Application startup complete" not in (printed := (tmp_path / "server.log").read_text()):
            assert process.poll() is None and time.monotonic() < deadline, printed
            time.sleep(0.2)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        yield tmp_path / "bucket"
    finally:
        if process.poll() is None:
            for started in [*process.children(recursive=True), process]:
                started.kill()
        process.wait()


def test_promotion_hand_off_and_clean_up_on_a_server(project, server, tmp_path, monkeypatch):
    first = run(project, 60)
    fetched, download = [], HttpArtifactRepository._download_file

    def watched(self, remote_file_path, local_path):
        fetched.append(remote_file_path)
        download(self, remote_file_path, local_path)

    monkeypatch.setattr(HttpArtifactRepository, "_download_file", watched)
    second = run(project, 100)
    assert challenge(second) == ("pass", ["candidate", "ready"])
    assert "tokenizer.json" in fetched and "model.safetensors" not in fetched
    before, after = (
        sum(each.steps["evaluate_tokenizer"].output.load().counts["target"].tokens) for each in (first, second)
    )
    assert run_report(second).metrics["gain_over_ready"] == pytest.approx(1 - after / before)

    shutil.rmtree(second.steps["init_embeddings"].output.uri)
    manifest = hand_off(project, "@ready", tmp_path / "job")
    assert manifest["model_uri"] == f"models:/{project.name}/2"
    assert manifest["sha256"] == file_digests(tmp_path / "job" / "checkpoint")
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    assert file_digests(fetch_model(ModelRef(manifest["model_uri"]))) == manifest["sha256"]
    assert pyfunc.load_model(manifest["model_uri"]).predict(["a"], params={"max_new_tokens": 2})[0].startswith("a")
    model = AutoModelForCausalLM.from_pretrained(**manifest["hf_trainer"]["model"])
    tokenizer = AutoTokenizer.from_pretrained(**manifest["hf_trainer"]["tokenizer"])
    assert manifest["megatron_bridge"]["model"]["vocab_size"] == len(model.get_input_embeddings().weight)
    ids = tokenizer(project.corpus.read_text()[:300])["input_ids"][:32]
    new_ids = [id_ for id_ in ids if id_ in range(*manifest["new_rows"])]
    rows = model.get_input_embeddings().weight[new_ids].clone()
    arguments = TrainingArguments(tmp_path / "trained", max_steps=2, use_cpu=True, report_to="none", save_strategy="no")
    Trainer(model, arguments, train_dataset=[{"input_ids": ids, "labels": ids}] * 2).train()
    assert new_ids and not torch.equal(rows, model.get_input_embeddings().weight[new_ids])

    assert clean_up(project, delete=True, release=[f"models:/{project.name}/1"]).freed_bytes > 0
    (weights,) = server.rglob("model.safetensors")
    assert MlflowClient().list_artifacts(run_report(first).mlflow_run_id, "reports")
    weights.write_bytes(weights.read_bytes()[:-4] + b"flip")
    with pytest.raises(TokextError, match="checkpoint_corrupt"):
        hand_off(project, "@ready", tmp_path / "other")
    assert run_report(run(project, 100)).version == "3"  # not "already registered", though the size is the same
    assert hand_off(project, "@ready", tmp_path / "mended")["sha256"] == manifest["sha256"]
    assert not run_report(run(project, 100)).new_version
    shutil.rmtree(weights.parent)
    with pytest.raises(TokextError, match="checkpoint_corrupt"):
        hand_off(project, "/2", tmp_path / "other")


def test_ready_stays_unless_it_is_beaten_by_the_margin(project, mlflow):
    holder = run_report(run(project, 100))
    assert challenge(run(project, 100)) == ("skip", ["candidate", "ready"])
    close = run(project, 130, min_gain_over_ready=0.5)
    assert challenge(close) == ("fail", ["candidate"])
    gain = run_report(close).metrics["gain_over_ready"]
    assert 0 < gain < 0.5

    # The holder's score is remembered for that text alone, and an altered tokenizer is not scored.
    (Path(holder.checkpoint_uri) / "tokenizer_config.json").write_text("{}")
    unscored = project.run(holdout={"max_docs": 3}, extend={"extension_size": 130})
    assert challenge(unscored) == ("fail", ["candidate"])
    assert "gone, altered" in run_report(unscored).gates.checks[-1].detail
    assert challenge(run(project, 130, min_gain_over_ready=gain)) == ("pass", ["candidate", "ready"])


def test_clean_frees_only_what_nothing_needs(project, mlflow, tmp_path, monkeypatch):
    runs = [run(project, size, min_gain_over_ready="off") for size in (70, 80, 90)]
    versions = [Path(run_report(each).checkpoint_uri) for each in runs]
    artifacts = [Path(each.steps["init_embeddings"].output.uri) for each in runs]
    hand_off(project, "/2", tmp_path / "job")

    def stored():
        return [any(folder.rglob("*.safetensors")) for folder in (*versions, *artifacts)]

    def used_bytes():
        files = [file.stat() for folder in (*versions, *artifacts) for file in folder.rglob("*") if file.is_file()]
        return sum({stat.st_ino: stat.st_size for stat in files}.values())

    first = [f"models:/{project.name}/1"]
    assert "once `ready`" in next(each.kept_because for each in clean_up(project).checkpoints if each.name in first)
    planned, before = clean_up(project, release=first), used_bytes()
    assert all(stored()) and not planned.deleted
    assert clean_up(project, delete=True, release=first).checkpoints == planned.checkpoints
    assert stored() == [False, True, True, False, False, True]
    assert before - used_bytes() == planned.freed_bytes
    assert (
        hand_off(project, "/2", tmp_path / "again")["vocab_size"]
        == json.loads((tmp_path / "job" / "handoff.json").read_text())["vocab_size"]
    )
    with pytest.raises(TokextError, match="version_cleaned"):
        hand_off(project, "/1", tmp_path / "gone")
    with pytest.raises(TokextError, match="unknown_model_version"):
        clean_up(project, release=[f"models:/{project.name}/9"])

    release = [f"models:/{project.name}/{version}" for version in (2, 3)]
    mlflow.copy_model_version(release[0], f"{project.name}-copy")
    clean_up(project, delete=True, release=release)
    assert stored()[:3] == [False, True, True]
    mlflow.delete_registered_model(f"{project.name}-copy")
    clean_up(project, delete=True, release=release)
    assert stored()[:3] == [False, False, True]

    # A clean-up in the middle of a run, before its rebuilt checkpoint is registered.
    during, register = [], publish.register
    monkeypatch.setattr(
        publish, "register", lambda *args: during.append(clean_up(project, delete=True)) or register(*args)
    )
    rebuilt = run(project, 70)
    assert "a running run uses it" in [entry.kept_because for entry in during[0].checkpoints]
    assert hand_off(project, "@candidate", tmp_path / "rebuilt")["model_uri"].endswith("/4")
    assert rebuilt.steps["init_embeddings"].status == "completed"


def test_a_full_disk_stops_new_work_before_counting_but_not_a_repeat(project, monkeypatch):
    project.run()
    free = (project.base / "model.safetensors").stat().st_size
    monkeypatch.setattr(disk, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=free)))
    assert not run_report(project.run()).new_version
    with pytest.raises(TokextError, match=r"not_enough_disk: .* for the checkpoint"):
        project.run(holdout={"max_docs": 3})
    assert set(Client().list_pipeline_runs(sort_by="desc:created")[0].steps) == {"open_run"}
