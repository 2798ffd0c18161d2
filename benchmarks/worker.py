"""The process in which one job is measured: `python -m benchmarks.worker MODULE.JOB ARGUMENTS REPORT`."""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path


def main(job: str, arguments: str, report: str) -> None:
    module, name = job.split(".")
    work = getattr(import_module(f"benchmarks.jobs.{module}"), name)(**json.loads(arguments))
    wall, cpu = time.perf_counter(), _cpu_sec()
    result = work()
    figures = {"wall_sec": time.perf_counter() - wall, "cpu_sec": _cpu_sec() - cpu, "peak_gb": _peak_gb()}
    Path(report).write_text(json.dumps({**figures, "result": result}))


def _cpu_sec() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def _peak_gb() -> float:
    # Not `getrusage`, whose peak starts from that of the parent process.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e9


if __name__ == "__main__":
    main(*sys.argv[1:])
