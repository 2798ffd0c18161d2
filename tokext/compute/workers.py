"""Mapping a function over tasks in forked processes, with the results in the order of the tasks.

A fork shares a loaded tokenizer and compiled loops at no cost. It also never imports the caller's script again, as
`multiprocessing`'s other start methods do, so that script needs no `__main__` guard.

`ProcessPoolExecutor` starts the workers, hands out the tasks and notices a death. Results take a pipe of their own,
because one task can be a file of any size, whose results must be consumed while it runs.
"""

import gc
import logging
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import closing, contextmanager
from itertools import chain, islice
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, Pipe
from typing import Any, Generic, TypeVar

from tokext.compute.cores import tokenizer_threads, worker_count
from tokext.compute.memory import paused_gc
from tokext.errors import TokextError

Task = TypeVar("Task")
Result = TypeVar("Result")

# Beyond this much of results that came before their turn, only the task whose turn it is may send more.
_EARLY_BYTES = 2**29
_ANY_TASK = -1
_END_OF_TASK = b""

# A worker exits when its pool's lifeline closes. So only the parent may hold one, and only until it exits.
_lifelines: set[Connection] = set()


def _close_lifelines() -> None:
    while _lifelines:
        _lifelines.pop().close()


if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_close_lifelines)
    # Unlike `atexit`, this runs before the executor waits for the tasks of an iterator that nobody has closed.
    threading._register_atexit(_close_lifelines)  # type: ignore[attr-defined]


def parallel_stream(
    work: Callable[[Task], Iterable[Result]], tasks: Iterable[Task], workers: int
) -> Generator[tuple[Task, Result], None, None]:
    """Each result that `work` yields, with its task. The processes stop when the iterator is closed or dropped.

    Tasks are drawn as workers come free, and a lone task runs in this process. Tasks and results are pickled, and
    `work` is inherited. What it raises or logs comes back in its place among the results.
    """
    waiting = iter(tasks)
    first = list(islice(waiting, workers))
    if len(first) > 1:
        with closing(_Pool(work, first, waiting)) as pool:
            yield from pool.results()
        return
    for task in chain(first, waiting):
        for result in work(task):
            yield task, result


def parallel_map(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """`map(function, tasks)` in `worker_count()` processes."""
    for _, result in parallel_stream(lambda task: [function(task)], tasks, worker_count()):
        yield result


@contextmanager
def in_background(job: Callable[[], Iterable[Result]]) -> Iterator[Iterator[Result]]:
    """What `job` yields in another process, which begins at once. With one worker, it runs here when it is asked."""
    if worker_count() == 1:
        yield (result for _, result in parallel_stream(lambda _: job(), [None], 1))
        return
    with closing(_Pool(lambda _: job(), [None], iter(()))) as pool:
        yield (result for _, result in pool.results())


@contextmanager
def meanwhile(job: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Run `job` in another process during the block, and give the function that waits for its result."""
    with in_background(lambda: [job()]) as results:
        yield lambda: next(results)


class _Pool(Generic[Task, Result]):
    """One worker for each of the `first` tasks. They go on with the `waiting` ones."""

    def __init__(self, work: Callable[[Task], Iterable[Result]], first: list[Task], waiting: Iterator[Task]) -> None:
        self._waiting = waiting
        self._running: deque[tuple[int, Task, Future[None]]] = deque()
        self._messages: dict[int, deque[bytes]] = defaultdict(deque)
        self._submitted = self._unread_bytes = 0
        self._inbox, outbox = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        _lifelines.add(self._lifeline)
        self._worker = _Worker(work, outbox, lifeline)
        self._executor = ProcessPoolExecutor(len(first), multiprocessing.get_context("fork"), self._worker.start)
        # Before Python 3.11.5, shutting down would wait for ever on a large task that no worker is left to read.
        self._executor._call_queue.cancel_join_thread()  # type: ignore[attr-defined]
        # Once only the workers hold `outbox`, their death ends a wait for results.
        with outbox, lifeline, tokenizer_threads(1):  # the library's threads don't survive a fork
            self._submit(first)

    def close(self) -> None:
        """Stop the workers, whatever they are doing."""
        _lifelines.discard(self._lifeline)
        self._lifeline.close()
        self._executor.shutdown()
        self._inbox.close()

    def results(self) -> Iterator[tuple[Task, Result]]:
        while self._running:
            number, task, future = self._running.popleft()
            for message in self._messages_of(number):
                with paused_gc():
                    value = pickle.loads(message)
                if isinstance(value, logging.LogRecord):
                    logging.getLogger(value.name).handle(value)
                else:
                    yield task, value
            with _death_named(BrokenProcessPool):
                future.result()

    def _submit(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            with _death_named(BrokenProcessPool):
                future = self._executor.submit(_Worker.run, self._submitted, pickle.dumps(task))
            self._running.append((self._submitted, task, future))
            self._submitted += 1

    def _messages_of(self, number: int) -> Iterator[bytes]:
        """A task's messages. Those of later tasks are put aside as they come."""
        messages = self._messages[number]
        while True:
            has_room = self._unread_bytes < _EARLY_BYTES
            self._worker.sender.value = _ANY_TASK if has_room else number
            if not messages or (has_room and self._running and self._inbox.poll()):
                self._receive()
            elif messages[0] == _END_OF_TASK:
                del self._messages[number]
                return
            else:
                self._unread_bytes -= len(messages[0])
                yield messages.popleft()

    def _receive(self) -> None:
        with _death_named(EOFError, OSError):
            number = self._inbox.recv()
            message = self._inbox.recv_bytes()
        self._messages[number].append(message)
        self._unread_bytes += len(message)
        if message == _END_OF_TASK:
            self._submit(islice(self._waiting, 1))


class _Worker:
    """What each of a pool's processes inherits and runs."""

    _current: "_Worker"

    def __init__(self, work: Callable[[Any], Iterable[Any]], outbox: Connection, lifeline: Connection) -> None:
        self._work, self._outbox, self._lifeline = work, outbox, lifeline
        context = multiprocessing.get_context("fork")
        self._lock = context.Lock()
        self.sender = context.RawValue("q", _ANY_TASK)
        """The number of the task that may send, in memory that the parent shares."""
        self._number = 0

    def start(self) -> None:
        _Worker._current = self
        gc.freeze()  # or a collection would copy the parent's pages, and finalize its objects
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=self._exit_with_parent, daemon=True).start()
        # The parent's handlers may wait for threads that only the parent has.
        logging.root.handlers = []
        logger = logging.getLogger("tokext")
        logger.handlers = [QueueHandler(self)]  # type: ignore[arg-type]
        logger.propagate = False

    @classmethod
    def run(cls, number: int, task: bytes) -> None:
        worker = cls._current
        worker._number = number
        try:
            for result in worker._work(pickle.loads(task)):
                worker.put_nowait(result)
        except Exception as error:
            if _survives_pickling(error):
                raise
            raise RuntimeError(repr(error)) from error
        finally:
            worker._send(_END_OF_TASK)

    def put_nowait(self, value: Any) -> None:
        """Send a result or a log record. `QueueHandler` calls it by this name."""
        self._send(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def _send(self, message: bytes) -> None:
        while self.sender.value not in (_ANY_TASK, self._number):
            time.sleep(0.01)
        with self._lock:
            self._outbox.send(self._number)
            self._outbox.send_bytes(message)

    def _exit_with_parent(self) -> None:
        self._lifeline.poll(None)
        os._exit(0)


@contextmanager
def _death_named(*signs: type[Exception]) -> Iterator[None]:
    try:
        yield
    except signs:
        cause = "a worker process was killed, as the system does when memory runs out"
        raise TokextError("worker_died", cause, "Lower `workers`, or use a larger machine.") from None


def _survives_pickling(error: Exception) -> bool:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return False
    return True
