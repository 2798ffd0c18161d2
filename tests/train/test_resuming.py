"""A run that is broken off, or spread over processes, gives the weights of a plain one."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from tests.train.helpers import QUICK, changed, largest_difference, train
from tokext import TokextError
from tokext.stages.train import work

SAVING = {"trainer": {"save_steps": 3}}


class Lost(Exception):
    pass


def break_off(monkeypatch, checkpoint, output, **keys):
    """Fail when the checkpoint of step 6 is on disk, and has not yet been published."""
    publish = work.WorkFolder.publish

    def once(self, folder, step, **options):
        if step == 6:
            (folder / "optimizer.pt").write_bytes(b"torn")
            raise Lost
        publish(self, folder, step, **options)

    with monkeypatch.context() as patch, pytest.raises(Lost):
        patch.setattr(work.WorkFolder, "publish", once)
        train(checkpoint, output, **SAVING, **keys)


@pytest.mark.parametrize("in_bucket", [False, True])
def test_a_resumed_run_gives_the_same_bits(checkpoint, trained, tmp_path, monkeypatch, caplog, in_bucket):
    keys = {"work_dir": f"memory://bucket/{tmp_path.name}"} if in_bucket else {}
    break_off(monkeypatch, checkpoint, tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()
    with pytest.raises(TokextError, match=r"^other_run_in_progress.*3 steps"):
        train(checkpoint, tmp_path / "out", seed=1, **keys)
    with caplog.at_level("INFO", "tokext"):
        result = train(checkpoint, tmp_path / "out", **keys)
    assert "Resuming after step 3 of 8." in caplog.text
    assert changed(trained.path, result.path) == set()
    assert result.training.curve == trained.training.curve
    assert not fsspec.filesystem("memory").exists(f"/bucket/{tmp_path.name}")
    assert list(tmp_path.iterdir()) == [result.path]


def command(checkpoint, output, **keys):
    keys = (
        {"model": checkpoint, "output_dir": output, "corpus.path": "sample:hindi", "corpus.samples": 60} | QUICK | keys
    )
    arguments = [sys.executable, "-m", "tokext", "train", *(f"{key}={value}" for key, value in keys.items())]
    return subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


def test_a_killed_command_resumes_in_two_processes(checkpoint, tmp_path):
    long = {"tokens": 8192, "learning_rate": 1e-3, "new_rows_learning_rate": 1e-3}
    process, saved = (
        command(checkpoint, tmp_path / "out", **long, **{"trainer.save_steps": 10}),
        tmp_path / "out.work/saved.json",
    )
    while not saved.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert json.loads(saved.read_text())["step"] < 128
    resumed, unbroken = (
        train(checkpoint, tmp_path / "out", device="cpu", gpus=2, **long),
        train(checkpoint, tmp_path / "one", **long),
    )
    assert (resumed.training.processes, resumed.training.tokens) == (2, 8192)
    assert largest_difference(resumed.path, unbroken.path) < 1e-4 < 0.01 < largest_difference(checkpoint, unbroken.path)


def test_two_nodes_find_each_other_through_the_work_folder(checkpoint, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    folder = work.WorkFolder(tmp_path / "out.work")
    folder.claim()
    folder.write_json("node-1.json", {"ticket": "of a node that was lost", "beat": 7})
    follower = command(checkpoint, tmp_path / "out", device="cpu", nodes=2, node_rank=1)
    result = train(checkpoint, tmp_path / "out", device="cpu", nodes=2)
    assert follower.wait(60) == 0, follower.stderr.read()
    follower.communicate()
    assert largest_difference(trained.path, result.path) < 1e-3
    losses = [[point.loss for point in each.training.curve[1:]] for each in (result, trained)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_a_node_that_never_comes_is_named(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(work, "_WAIT_MINUTES", 0)
    with pytest.raises(TokextError, match=r"^nodes_missing"):
        train(checkpoint, tmp_path / "out", nodes=2)


def test_a_node_outwaits_its_limit_while_node_0_prepares(tmp_path, monkeypatch):
    for name, value in (("_WAIT_MINUTES", 1 / 60), ("_POLL_SECONDS", 0.05), ("_LEADER_BEAT_SECONDS", 0.05)):
        monkeypatch.setattr(work, name, value)
    folder = work.WorkFolder(str(tmp_path))
    with folder.led(), ThreadPoolExecutor(1) as pool:
        joined = pool.submit(folder.join, 1)
        time.sleep(2.5)
        folder.answer(2, port=1)
        assert joined.result()["port"] == 1


def test_two_runs_cannot_share_a_folder(checkpoint, tmp_path):
    with work.WorkFolder(tmp_path / "out.work").led(), pytest.raises(TokextError, match="another `tokext train`"):
        train(checkpoint, tmp_path / "out")
