"""What a whole Python process costs, with all the workers that it starts."""

import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]

_TICK_SEC = 0.05
_TICKS_PER_MEMORY_SAMPLE = 8  # the kernel walks every page to answer


class BenchmarkError(Exception):
    """A job failed, or two sides that must agree don't."""


@dataclass(frozen=True)
class Process:
    wall_sec: float
    """From the interpreter's start to its exit."""
    cpu_sec: float
    peak_gb: float
    """The largest sample of all its processes' memory together, with a shared page counted once."""
    one_core_sec: float
    """For how long at most one of its threads was running or waiting for a core."""
    stdout: str


def run_python(module: str, *arguments: str, exit_code: int = 0) -> Process:
    """Run `python -m module`, and watch it."""
    command = [sys.executable, "-m", module, *arguments]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        before, started = os.times(), time.perf_counter()
        with psutil.Popen(command, cwd=ROOT, stdout=stdout, stderr=stderr) as process:
            watcher = _Watcher(process)
            watcher.start()
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            wall_sec = time.perf_counter() - started
            watcher.ended.set()
            watcher.join()
        after = os.times()
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != exit_code:
            raise BenchmarkError(f"{' '.join(command[2:])} exited with {process.returncode}:\n{stderr.read()[-3000:]}")
        cpu_sec = after.children_user + after.children_system - before.children_user - before.children_system
        one_core_share = sum(busy <= 1 for busy in watcher.busy_threads) / len(watcher.busy_threads)
        return Process(wall_sec, cpu_sec, watcher.peak_bytes / 1e9, wall_sec * one_core_share, stdout.read())


class _Watcher(threading.Thread):
    """Samples a process and its descendants until `ended` is set."""

    def __init__(self, root: psutil.Process) -> None:
        super().__init__(daemon=True)
        self._root, self.ended = root, threading.Event()
        self.busy_threads, self.peak_bytes = [1], 0

    def run(self) -> None:
        while not self.ended.wait(_TICK_SEC):
            with suppress(psutil.Error, OSError):  # a worker ended during the sample
                family = [self._root, *self._root.children(recursive=True)]
                states = [stat.read_text() for each in family for stat in Path(f"/proc/{each.pid}/task").glob("*/stat")]
                self.busy_threads.append(sum(state.rpartition(") ")[2].startswith("R") for state in states))
                if len(self.busy_threads) % _TICKS_PER_MEMORY_SAMPLE == 0:
                    self.peak_bytes = max(self.peak_bytes, sum(each.memory_full_info().pss for each in family))
