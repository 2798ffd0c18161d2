"""The folder from which a run resumes, and in which its nodes find each other."""

import shutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tokext.artifacts import Record
from tokext.errors import TokextError
from tokext.formats import FORMAT_VERSION, check_format
from tokext.formats.training import Recipe
from tokext.storage.folder import Folder
from tokext.storage.urls import is_url
from tokext.training.memory import TrainingPlan

_MARK, _JOB, _SAVED, _LEADER = "tokext-work.json", "job.json", "saved.json", "node-0.json"
_POLL_SECONDS, _LEADER_BEAT_SECONDS, _WAIT_MINUTES = 1, 300, 60


class Job(Record):
    """All that the processes of a run must agree on, besides the model."""

    identity: str
    """A digest of everything that decides the trained weights."""
    recipe: Recipe
    trainer: dict[str, Any]
    plan: TrainingPlan
    token_files: list[str]
    start_token: str
    replay: list[list[str]]
    """The documents of each source."""
    curve_texts: dict[str, list[str]]


class WorkFolder(Folder):
    """A run's job, its last whole checkpoint, and the messages between its nodes."""

    def claim(self) -> None:
        """Mark the folder as ours to delete. One that holds other files is refused."""
        names = [name for name in self.sizes() if not name.startswith(".")]
        if names and _MARK not in names:
            cause = f"{self.label} holds files that are not from `tokext train`, such as {min(names)}"
            raise TokextError("output_dir_not_empty", cause, "Move them away, or choose another `work_dir`.")
        check_format(self.read_json(_MARK) or {}, self.label)
        self.write_json(_MARK, {"format_version": FORMAT_VERSION})

    @contextmanager
    def led(self) -> Iterator[None]:
        """A context for the one node that writes the job. Only a local folder can show that another does already."""
        self.claim()
        try:
            lock = nullcontext() if is_url(self.location) else FileLock(f"{self.location}/.lock").acquire(timeout=0)
        except Timeout:
            cause = f"another `tokext train` is using {self.label}"
            raise TokextError("output_dir_not_empty", cause, "Wait for it, or choose another `output_dir`.") from None
        has_ended = threading.Event()

        def beat() -> None:
            while not has_ended.wait(_LEADER_BEAT_SECONDS):
                self.write_json(_LEADER, {"beat": uuid.uuid4().hex})

        with lock, ThreadPoolExecutor(1) as pool:
            pool.submit(beat)
            try:
                yield
            finally:
                has_ended.set()

    def job(self) -> Job | None:
        """The stored job, if there is one."""
        stored = self.read_json(_JOB)
        return Job.model_validate(stored) if stored else None

    def store(self, job: Job) -> None:
        """Store the job, from where every process reads it."""
        self.write_json(_JOB, job.model_dump(mode="json"))

    @property
    def saved_step(self) -> int:
        """The step of the last whole checkpoint, or 0."""
        return int((self.read_json(_SAVED) or {}).get("step", 0))

    @property
    def is_finished(self) -> bool:
        """Whether the job's last step has been saved."""
        return bool((self.read_json(_SAVED) or {}).get("is_last"))

    def trainer_folder(self, scratch: Path) -> Path:
        """Where the Trainer writes its checkpoints: here if that is on this machine, and else in `scratch`."""
        return scratch if is_url(self.location) else Path(self.location)

    def publish(self, checkpoint: Path, step: int, *, is_last: bool) -> None:
        """Make a checkpoint in `trainer_folder` the one to resume from, and delete the others."""
        if is_url(self.location):
            with self._store() as (fs, root):
                for file in filter(Path.is_file, checkpoint.iterdir()):
                    fs.put_file(str(file), f"{root}/{checkpoint.name}/{file.name}")
            shutil.rmtree(checkpoint, ignore_errors=True)
        self.write_json(_SAVED, {"step": step, "is_last": is_last})
        for name in self.sizes():
            if name.startswith("checkpoint-") and name != checkpoint.name:
                self._delete(name)

    def fetch(self, scratch: Path) -> Path | None:
        """The last whole checkpoint as a local folder, if there is one."""
        step = self.saved_step
        if not step:
            return None
        checkpoint = self.trainer_folder(scratch) / f"checkpoint-{step}"
        if is_url(self.location):
            with self._store() as (fs, root):
                fs.invalidate_cache()
                fs.get(f"{root}/{checkpoint.name}/", f"{checkpoint}/", recursive=True)
        return checkpoint

    def remove(self) -> None:
        """Delete the folder, if it is ours."""
        if _MARK in self.sizes():
            self._delete("")

    def join(self, node: int) -> dict[str, Any] | None:
        """Wait for node 0's answer to this node. None if the job has finished without it."""
        ticket = uuid.uuid4().hex
        for beat in self._waiting("node 0", lambda: self.read_json(_LEADER)):
            self.write_json(f"node-{node}.json", {"ticket": ticket, "beat": beat})
            answer = self.read_json("answer.json")
            if answer and ticket in answer["tickets"]:
                return dict(answer)
            if self.is_finished:
                break
        return None

    def wait_for_nodes(self, nodes: int) -> None:
        """Wait until each other node is seen to renew its file, which one that was lost has left behind."""
        first = self._nodes(nodes)
        for _ in self._waiting(f"the other {nodes - 1} of {nodes} nodes"):
            if all(now and now != before for now, before in zip(self._nodes(nodes), first, strict=True)):
                return

    def answer(self, nodes: int, **message: Any) -> None:
        """Send a message to the nodes that are waiting."""
        self.write_json("answer.json", {"tickets": [each["ticket"] for each in self._nodes(nodes) if each], **message})

    def _nodes(self, nodes: int) -> list[Any]:
        self.sizes()  # which drops what a bucket's client has cached
        return [self.read_json(f"node-{node}.json") for node in range(1, nodes)]

    def _waiting(self, awaited: str, sign_of_life: Callable[[], Any] = lambda: None) -> Iterator[float]:
        """Beats until the sign has stayed the same for too long. Node 0 may take hours to prepare its text."""
        sign, seen_at = sign_of_life(), time.monotonic()
        while time.monotonic() - seen_at < _WAIT_MINUTES * 60:
            yield time.monotonic()
            time.sleep(_POLL_SECONDS)
            latest = sign_of_life()
            if latest != sign:
                sign, seen_at = latest, time.monotonic()
        cause = f"{awaited} did not appear in {self.label} within {_WAIT_MINUTES} minutes"
        raise TokextError("nodes_missing", cause, "Start every node at once, with a `work_dir` that all of them share.")

    def _delete(self, name: str) -> None:
        with self._store() as (fs, root), suppress(FileNotFoundError):
            fs.rm(f"{root}/{name}".rstrip("/"), recursive=True)
