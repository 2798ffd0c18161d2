import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tokext.compute import cores, workers
from tokext.compute.workers import meanwhile, parallel_stream
from tokext.errors import TokextError


def results(work, tasks, count=3):
    return list(parallel_stream(work, tasks, count))


@pytest.mark.parametrize("early_bytes", [2**29, 1])
def test_results_come_in_order_whichever_worker_is_first(monkeypatch, early_bytes):
    monkeypatch.setattr(workers, "_EARLY_BYTES", early_bytes)

    def work(task):
        time.sleep(0.05 * (task % 4 == 0))
        return [bytes(100_000 * task)] * (task % 3)

    assert results(work, range(12)) == [(task, bytes(100_000 * task)) for task in range(12) for _ in range(task % 3)]


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


@pytest.mark.parametrize(
    ("error", "kind"),
    [(TokextError("name", "two words", ""), TokextError), (UnpicklableError("two", "words"), RuntimeError)],
)
def test_the_first_failure_is_raised_and_no_worker_is_left(error, kind):
    def work(task):
        if task:
            time.sleep(600)
        raise error

    before = psutil.Process().children()
    with pytest.raises(kind, match="two words"):
        results(work, range(3))
    assert psutil.Process().children() == before


def test_a_killed_worker_is_named():
    with pytest.raises(TokextError, match="worker_died"):
        results(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(2))


def test_a_job_in_the_background_logs_here_and_may_have_workers(caplog):
    def job():
        logging.getLogger("tokext.job").warning("%s records dropped", 3)
        both_busy = multiprocessing.Barrier(2)
        found = results(lambda _: [(both_busy.wait(60), os.getpid())], range(2))
        return {pid for _, (_, pid) in found} | {os.getpid()}

    with cores.using_workers(2), meanwhile(job) as result:
        assert len(result() - {os.getpid()}) == 3
    assert caplog.messages == ["3 records dropped"]


def test_a_worker_that_is_killed_in_the_middle_of_a_result_is_named():
    def work(task):
        yield os.getpid()
        time.sleep(0.2 + 600 * task)
        yield bytes(2**24)  # more than the pipe holds

    stream = parallel_stream(work, range(2), 2)
    _, pid = next(stream)
    time.sleep(0.5)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(TokextError, match="worker_died"):
        list(stream)


def test_results_that_nobody_takes_hold_the_workers_up(monkeypatch):
    monkeypatch.setattr(workers, "_EARLY_BYTES", 2**21)
    made = multiprocessing.Value("i", 0)

    def work(task):
        if task == 0:
            time.sleep(0.5)
            yield made.value
        while True:
            made.value += 1
            yield bytes(2**20)

    assert next(parallel_stream(work, range(2), 2))[1] < 6


def test_a_daemonic_process_works_alone():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(cores.worker_count, [4]) == 1


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "raise SystemExit"])
def test_workers_end_with_their_parent(ending):
    script = (
        "import itertools, os, psutil; from tokext.compute.workers import parallel_stream\n"
        "stream = parallel_stream(lambda _: itertools.count(), range(3), 3); next(stream)\n"
        f"print(*(child.pid for child in psutil.Process().children()), flush=True); {ending}"
    )
    # Each worker holds the pipe open, so this returns only when all have ended.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert len(set(done.stdout.split())) == 3


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_a_containers_cpu_limit_is_respected(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cores.usable_cores(tmp_path) == expected


def test_the_key_beats_the_environment(monkeypatch):
    monkeypatch.setenv("TOKEXT_WORKERS", "7")
    assert (cores.worker_count(), cores.worker_count(2)) == (7, 2)
    monkeypatch.setenv("TOKEXT_WORKERS", "500m")
    with pytest.raises(TokextError, match="TOKEXT_WORKERS"):
        cores.worker_count()
