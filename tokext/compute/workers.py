"""Forked worker processes whose results come back in the order of their tasks.

A fork shares a loaded tokenizer and compiled loops at no cost. It also never imports the caller's script again, as
`multiprocessing`'s other start methods do, so that script needs no `__main__` guard.
"""

import gc
import logging
import os
import pickle
import signal
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe, wait
from types import SimpleNamespace
from typing import Any, Generic, NoReturn, Self, TypeVar

from tokext.compute.cores import tokenizer_threads, worker_count
from tokext.compute.memory import paused_gc
from tokext.errors import TokextError

Task = TypeVar("Task")
Result = TypeVar("Result")

# Beyond this much of results that came before their turn, only the worker whose turn it is may go on.
_EARLY_BYTES = 2**29
_DONE = b""
# A worker learns of its parent's death from its pipe, so no other process may hold the parent's end open.
_open_ends: set[Connection] = set()


@dataclass
class _Job:
    task: Any
    messages: deque[bytes] = field(default_factory=deque)


class Workers(Generic[Task, Result]):
    """Up to `count` processes that apply `work` to tasks. Tasks and results are pickled, and `work` is inherited.

    What `work` raises or logs comes back in its place among the results. Leaving the context stops the processes.
    """

    def __init__(self, work: Callable[[Task], Iterable[Result]], count: int) -> None:
        self._work, self._count = work, count
        self._pids: dict[Connection, int] = {}
        self._busy: dict[Connection, _Job] = {}
        self._jobs: deque[_Job] = deque()
        self._unread_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for end, pid in self._pids.items():
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            _open_ends.discard(end)
            end.close()

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Result]]:
        """Each result with its task. Tasks are drawn as workers come free; a lone task runs in this process."""
        waiting = iter(tasks)
        first = list(islice(waiting, 2 if self._count > 1 else 0))
        waiting = chain(first, waiting)
        if len(first) < 2:
            return ((task, result) for task in waiting for result in self._work(task))
        return self.start(waiting)

    def start(self, tasks: Iterator[Task]) -> Iterator[tuple[Task, Result]]:
        """As `run`, but always in other processes, which begin at once."""
        self._hand_out(tasks)
        return self._results(tasks)

    def _results(self, tasks: Iterator[Task]) -> Iterator[tuple[Task, Result]]:
        while self._jobs:
            job = self._jobs[0]
            self._receive(block=not job.messages)
            message = job.messages.popleft() if job.messages else None
            if message == _DONE:
                self._jobs.popleft()
            self._unread_bytes -= len(message or b"")
            self._hand_out(tasks)
            if message:
                with paused_gc():
                    kind, value = pickle.loads(message)
                if kind == "error":
                    raise value
                if kind == "log":
                    logging.getLogger(value.name).handle(value)
                else:
                    yield job.task, value

    def _hand_out(self, tasks: Iterator[Task]) -> None:
        for task in islice(tasks, self._count - len(self._busy) if self._unread_bytes < _EARLY_BYTES else 0):
            end = next((end for end in self._pids if end not in self._busy), None) or self._fork()
            self._busy[end] = _Job(task)
            self._jobs.append(self._busy[end])
            with _death_named():
                end.send(task)

    def _receive(self, block: bool) -> None:
        has_room = self._unread_bytes < _EARLY_BYTES
        ends = [end for end, job in self._busy.items() if has_room or (block and job is self._jobs[0])]
        ready: list[Any] = wait(ends, None if block else 0)
        for end in ready:
            with _death_named():
                message = end.recv_bytes()
            self._unread_bytes += len(message)
            (self._busy.pop(end) if message == _DONE else self._busy[end]).messages.append(message)

    def _fork(self) -> Connection:
        ours, theirs = Pipe()
        _open_ends.add(ours)
        with tokenizer_threads(1):  # the library's threads don't survive a fork
            if not (pid := os.fork()):
                _serve(theirs, self._work)
        theirs.close()
        self._pids[ours] = pid
        return ours


def parallel_map(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """`map(function, tasks)` in `worker_count()` processes, which stop when the iterator is closed or dropped."""
    with Workers[Task, Result](lambda task: [function(task)], worker_count()) as pool:
        yield from (result for _, result in pool.run(tasks))


@contextmanager
def meanwhile(job: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Run `job` in another process during the block, and give the function that waits for its result.

    With one worker, that function runs the job.
    """
    if worker_count() == 1:
        yield job
        return
    with Workers[None, Result](lambda _: [job()], 1) as pool:
        results = pool.start(iter([None]))
        yield lambda: next(results)[1]


@contextmanager
def _death_named() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        cause = "a worker process was killed, as the system does when memory runs out"
        raise TokextError("worker_died", cause, "Lower `workers`, or use a larger machine.") from None


def _serve(end: Connection, work: Callable[[Any], Iterable[Any]]) -> NoReturn:
    def send(kind: str, value: Any) -> None:
        end.send_bytes(pickle.dumps((kind, value), pickle.HIGHEST_PROTOCOL))

    try:
        gc.freeze()  # or a collection would copy the parent's pages, and finalize its objects
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        while _open_ends:
            _open_ends.pop().close()
        _open_ends.add(end)
        # The parent's handlers may wait for threads that only the parent has.
        logging.root.handlers = []
        logger = logging.getLogger("tokext")
        to_parent: Any = SimpleNamespace(put_nowait=lambda record: send("log", record))
        logger.handlers, logger.propagate = [QueueHandler(to_parent)], False
        while True:
            task = end.recv()
            try:
                for result in work(task):
                    send("result", result)
            except Exception as error:
                send("error", _portable(error))
            end.send_bytes(_DONE)
    finally:
        os._exit(0)  # never back into the parent's code, nor through its exit handlers


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, in a form that survives pickling."""
    if isinstance(error, TokextError):
        return error
    note = f"In a worker process:\n{traceback.format_exc()}"
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    copy.add_note(note)
    return copy
