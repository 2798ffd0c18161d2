import os
import time

import pytest

from tokext import TokextError
from tokext.formats import FORMAT_VERSION, write_json
from tokext.storage.staging import check_report_path, list_files, staged_folder


def write(folder, text, kind="tokenizer", name="a.txt"):
    with staged_folder(folder, kind) as staging:
        (staging / name).write_text(text)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_rerun_replaces_our_own_output_whole(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr("tokext.storage.staging._exchange", lambda first, second: False)
    write(tmp_path / "out", "old")
    write(tmp_path / "out", "new", name="b.txt")
    assert list_files(tmp_path) == ["out/b.txt", "out/tokext.json"]


def test_a_killed_runs_folder_is_cleared_but_not_that_of_a_run_about_to_lock_it(tmp_path):
    (tmp_path / ".out.partial-killed" / "files").mkdir(parents=True)
    (starting := tmp_path / ".out.partial-starting").mkdir()
    write(tmp_path / "out", "new")
    assert list(tmp_path.glob(".*")) == [starting]


def test_files_that_are_not_ours_are_never_replaced(tmp_path):
    write(tmp_path / "out", "old")
    with pytest.raises(TokextError, match="output_dir_not_empty"):
        write(tmp_path / "out", "new", kind="checkpoint")
    (tmp_path / "out" / "notes.md").write_text("mine")
    with pytest.raises(TokextError, match=r"output_dir_not_empty.*notes\.md"):
        write(tmp_path / "out", "new")
    assert (tmp_path / "out" / "a.txt").read_text() == "old"


def test_a_failure_leaves_no_folder_behind(tmp_path):
    with pytest.raises(ZeroDivisionError), staged_folder(tmp_path / "new" / "out", "tokenizer") as staging:
        (staging / "a.txt").write_text(str(1 / 0))
    assert list(tmp_path.iterdir()) == []


def test_a_concurrent_writers_work_is_not_taken_for_leftovers(tmp_path):
    with staged_folder(tmp_path / "out", "tokenizer") as staging:
        (staging / "a.txt").write_text("slow")
        write(tmp_path / "out", "quick")
    assert (tmp_path / "out" / "a.txt").read_text() == "slow"


def test_a_newer_format_is_refused(tmp_path):
    write(tmp_path / "out", "old")
    write_json(tmp_path / "out" / "tokext.json", {"format_version": FORMAT_VERSION + 1})
    with pytest.raises(TokextError, match="newer_format"):
        write(tmp_path / "out", "new")


@pytest.mark.parametrize("text", ["a corpus\n", '{"tokens_spliced": 3}', "[1]"])
def test_a_report_replaces_no_other_kind_of_file(tmp_path, text):
    (tmp_path / "out.json").write_text(text)
    with pytest.raises(TokextError, match="output_exists"):
        check_report_path(f"{tmp_path}/out.json", "results")


def test_weights_that_a_trainer_saved_over_ours_are_not_replaced(tmp_path):
    def write():
        with staged_folder(tmp_path / "out", "checkpoint") as staging:
            (staging / "model.safetensors").write_bytes(b"initialized")

    write()
    write()
    weights = tmp_path / "out" / "model.safetensors"
    weights.write_bytes(b"trained")
    os.utime(weights, (time.time() + 1,) * 2)  # a clock may tick too slowly to tell the two writes apart
    with pytest.raises(TokextError, match="may hold trained weights"):
        write()
    assert weights.read_bytes() == b"trained"
