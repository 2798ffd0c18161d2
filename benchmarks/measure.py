"""Running a job in a fresh process, and printing what it cost."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
COSTS = ("Wall s", "CPU s", "Process s", "Peak GB")


class BenchmarkError(Exception):
    """A job failed, or two sides that must agree don't."""


@dataclass(frozen=True)
class Measurement:
    wall_sec: float
    cpu_sec: float
    process_sec: float
    """From the interpreter's start to its exit, imports included."""
    peak_gb: float
    result: Any
    late_imports: list[str]
    """Modules outside the standard library that were imported while the clock ran."""

    def costs(self) -> list[str]:
        return [f"{value:.2f}" for value in (self.wall_sec, self.cpu_sec, self.process_sec, self.peak_gb)]


def measure(job: str, **arguments: Any) -> Measurement:
    """`job` is `MODULE.FUNCTION` in `benchmarks.jobs`."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.json"
        process_sec = run_python("benchmarks.worker", job, json.dumps(arguments, default=str), str(report))
        return Measurement(process_sec=process_sec, **json.loads(report.read_text()))


def run_python(module: str, *arguments: str, exit_code: int = 0) -> float:
    """The wall time of `python -m module`."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True)
    if done.returncode != exit_code:
        raise BenchmarkError(f"{module} {' '.join(arguments)} exited with {done.returncode}:\n{done.stderr[-3000:]}")
    return time.perf_counter() - started


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: str | Measurement) -> None:
    """A measurement fills the four `COSTS` columns."""
    texts = [text for cell in cells for text in ([cell] if isinstance(cell, str) else cell.costs())]
    print(f"| {' | '.join(texts)} |", flush=True)
    for cell in cells:
        if isinstance(cell, Measurement) and (late := cell.late_imports):
            print(f"note: {len(late)} modules were imported on the clock: {', '.join(late[:5])}", file=sys.stderr)


def ratio(numerator: float, denominator: float) -> str:
    return f"{numerator / denominator:.2f}×"
