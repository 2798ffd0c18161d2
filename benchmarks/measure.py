"""Running a command or a job in a fresh process, and printing what it cost."""

import json
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.process import BenchmarkError, run_python

__all__ = ["COSTS", "BenchmarkError", "Measurement", "command", "measure", "medians", "ratio", "row", "table"]

COSTS = ("Wall s", "CPU s", "Peak GB")


@dataclass(frozen=True)
class Measurement:
    wall_sec: float
    cpu_sec: float
    peak_gb: float
    one_core_sec: float
    result: Any

    def costs(self) -> list[str]:
        return [f"{value:.1f}" for value in (self.wall_sec, self.cpu_sec, self.peak_gb)]


def command(name: str, **keys: Any) -> Measurement:
    """The whole process of `tokext NAME`, whose result is its JSON. `__` in a key stands for a dot."""
    run = run_python("tokext", name, "--json", *(f"{key.replace('__', '.')}={value}" for key, value in keys.items()))
    return Measurement(run.wall_sec, run.cpu_sec, run.peak_gb, run.one_core_sec, json.loads(run.stdout))


def measure(job: str, whole_process: bool = True, **arguments: Any) -> Measurement:
    """`job` is `MODULE.FUNCTION` in `benchmarks.jobs`. Without `whole_process`, imports and set-up aren't timed."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "report.json"
        run = run_python("benchmarks.worker", job, json.dumps(arguments, default=str), str(file))
        report = json.loads(file.read_text())
    wall_sec, cpu_sec = (run.wall_sec, run.cpu_sec) if whole_process else (report["wall_sec"], report["cpu_sec"])
    return Measurement(wall_sec, cpu_sec, max(run.peak_gb, report["peak_gb"]), run.one_core_sec, report["result"])


def medians(sides: Sequence[Callable[[], Measurement]], repeats: int) -> list[Measurement]:
    """Each side's median costs, with its last result. The sides take turns, so that a slow spell falls on all."""
    rounds = [[side() for side in sides] for _ in range(repeats)]
    costs = ("wall_sec", "cpu_sec", "peak_gb", "one_core_sec")
    return [
        Measurement(
            **{cost: statistics.median(getattr(run, cost) for run in runs) for cost in costs}, result=runs[-1].result
        )
        for runs in zip(*rounds, strict=True)
    ]


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: str | Measurement) -> None:
    """A measurement fills the `COSTS` columns."""
    texts = [text for cell in cells for text in ([cell] if isinstance(cell, str) else cell.costs())]
    print(f"| {' | '.join(texts)} |", flush=True)


def ratio(numerator: float, denominator: float) -> str:
    return f"{numerator / denominator:.2f}×"
