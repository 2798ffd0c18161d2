"""Stopping with a named error before the kernel kills the process, and sparing the garbage collector."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import psutil

from tokext.compute.cores import MOUNT, cgroup_folders
from tokext.errors import TokextError

_RESERVE_BYTES = 256 * 2**20
# Limit, usage, statistics, and the statistic that counts reclaimable file cache: cgroup v2, then v1.
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat", "total_inactive_file"),
)


def available_bytes(cgroup: Path = MOUNT) -> int:
    """Free memory, within the limits of this process's cgroups: psutil sees only the host."""
    available = int(psutil.virtual_memory().available)
    for folder, (limit, usage, statistics, cache) in product(cgroup_folders(cgroup, "memory"), _CGROUP_FILES):
        with suppress(OSError, ValueError, KeyError):  # no such cgroup, or a limit of "max"
            reclaimable = int(dict(line.split() for line in (folder / statistics).read_text().splitlines())[cache])
            used = int((folder / usage).read_text()) - reclaimable
            available = min(available, int((folder / limit).read_text()) - used)
    return available


def require_memory(needed_bytes: int, purpose: str) -> None:
    """Raise `oom_during_training` unless `needed_bytes` and a reserve are free."""
    needed, available = needed_bytes + _RESERVE_BYTES, available_bytes()
    if needed > available:
        raise TokextError(
            "oom_during_training",
            f"{purpose} needs {needed / 2**30:.1f} GiB more, and {available / 2**30:.1f} is free",
            "Lower `corpus.samples`, `corpus.max_doc_chars` or `max_distinct_words`, or use a larger machine.",
        )


@contextmanager
def paused_gc() -> Iterator[None]:
    """Turn the garbage collector off. It would scan millions of new objects without cycles over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def rare_full_gc() -> Iterator[None]:
    """Make full garbage collections rare, and skip those at exit. With ZenML and torch loaded, each takes 0.5 s."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 100 * old)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
