"""The plain copy, and the treatment of the page cache that all sides of the surgery benchmark get."""

import os
import subprocess
import time
from pathlib import Path

from benchmarks.jobs import Work


def copy(model: str, tokenizer: str, output: str) -> Work:
    return from_disk_to_disk(lambda: subprocess.run(["cp", "-r", model, output], check=True), model, output)


def from_disk_to_disk(work: Work, source: str, output: str) -> Work:
    """`source` starts outside the page cache, and the clock runs until `output` is on the disk.

    The result is the wall time before that last wait.
    """
    _flush(source, evict=True)

    def flushed() -> float:
        started = time.perf_counter()
        work()
        unsynced_sec = time.perf_counter() - started
        _flush(output, evict=False)
        return unsynced_sec

    return flushed


def _flush(folder: str, evict: bool) -> None:
    for path in Path(folder).iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            if evict:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
