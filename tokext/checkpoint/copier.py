"""Copying ranges of files in the background."""

import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from tokext.errors import TokextError

# Each step ends in a wait for the GIL, which the tokenizers library holds for up to a second.
_KERNEL_STEP_BYTES = 512 << 20
_BUFFER_BYTES = 32 << 20


@dataclass(frozen=True)
class Copy:
    """`count` bytes to copy from `start` in `source` to `offset` in `target`."""

    source: Path
    start: int
    target: Path
    offset: int
    count: int


class Copier:
    """Copies byte ranges on one background thread, inside the kernel where it can."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._started: list[Future[None]] = []
        self._stopped = Event()

    def start(self, copies: Iterable[Copy]) -> None:
        self._started += [self._thread.submit(self._run, copy) for copy in _joined(copies)]

    def wait(self) -> None:
        for future in self._started:
            future.result()

    def stop(self) -> None:
        """Drop what is left to do. Nothing is written once this returns."""
        self._stopped.set()
        self._thread.shutdown(cancel_futures=True)

    def _run(self, copy: Copy) -> None:
        in_kernel = hasattr(os, "copy_file_range")
        start, offset, count = copy.start, copy.offset, copy.count
        with copy.source.open("rb", buffering=0) as reader, copy.target.open("r+b", buffering=0) as writer:
            source, target = reader.fileno(), writer.fileno()
            while count and not self._stopped.is_set():
                done = 0
                if in_kernel:
                    # It fails between some file systems. A real fault, such as a full disk, recurs below.
                    with suppress(OSError):
                        done = os.copy_file_range(source, target, min(count, _KERNEL_STEP_BYTES), start, offset)
                if not done:
                    in_kernel = False
                    done = os.pwrite(target, os.pread(source, min(count, _BUFFER_BYTES), start), offset)
                if not done:
                    raise TokextError("unreadable_weights", f"{copy.source} shrank while it was read", "Run again.")
                start, offset, count = start + done, offset + done, count - done


def _joined(copies: Iterable[Copy]) -> list[Copy]:
    """Ranges that are neighbours in both files become one."""
    joined: list[Copy] = []
    for copy in copies:
        last = joined[-1] if joined else None
        if last and copy == Copy(
            last.source, last.start + last.count, last.target, last.offset + last.count, copy.count
        ):
            joined[-1] = replace(last, count=last.count + copy.count)
        else:
            joined.append(copy)
    return joined
