"""How many cores this process may keep busy."""

import math
import multiprocessing
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import product
from pathlib import Path

from tokext.compute.cgroups import MOUNT, cgroup_folders
from tokext.errors import TokextError

# The files that hold the quota and then its period: cgroup v2, then v1.
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def worker_count(requested: int | None = None) -> int:
    """`requested`, else `TOKEXT_WORKERS`, else the cores that this process may use. One where it can't fork."""
    if not hasattr(os, "fork") or multiprocessing.current_process().daemon:
        return 1
    if requested:
        return requested
    given = os.environ.get("TOKEXT_WORKERS")
    if not given:
        return usable_cores()
    if not (given.isdecimal() and int(given)):
        raise TokextError("invalid_value", f"`TOKEXT_WORKERS` is {given!r}", "Set it to a whole number above 0.")
    return int(given)


def usable_cores(cgroup: Path = MOUNT) -> int:
    """The cores of this process's affinity, within its cgroups' CPU limits: the affinity shows the whole node."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder, names in product(cgroup_folders(cgroup, "cpu"), _QUOTA_FILES):
        with suppress(OSError, ValueError):  # no such cgroup, or a quota of "max"
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


@contextmanager
def using_workers(requested: int | None) -> Iterator[int]:
    """Make `worker_count(requested)` the default during the block, for processes and for the tokenizers library."""
    count = worker_count(requested)
    with _variable("TOKEXT_WORKERS", str(count)), tokenizer_threads(count):
        yield count


def tokenizer_threads(count: int) -> AbstractContextManager[None]:
    """Keep the tokenizers library to `count` threads. A process sizes its thread pool once, at the first use."""
    if count == 1:
        return _variable("TOKENIZERS_PARALLELISM", "false")
    return _variable("RAYON_NUM_THREADS", str(count))


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
