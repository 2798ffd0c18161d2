"""A run's progress on stderr: a line or two a step, and warnings. ZenML still stores every line of the log."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from huggingface_hub.utils import disable_progress_bars
from zenml.exceptions import IllegalOperationError
from zenml.pipelines.pipeline_definition import Pipeline
from zenml.steps import BaseStep

from tokext.errors import TokextError
from tokext.pipelines.runtime.zenml_private import console_replaced_by, step_event, write_unrecorded
from tokext.steps.definition import as_run_keys, result_log

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_INDENT = " " * 8


class StepLines(logging.Handler):
    """Prints each step's name and result, and any warning; when verbose, the rest of the log too."""

    def __init__(self, pipeline: Pipeline, verbose: bool) -> None:
        super().__init__()
        self.verbose = verbose
        self._pipeline = pipeline
        self._numbers: dict[str, int] = {}
        self._step = ""
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._line(record)
            if line:
                write_unrecorded(sys.stderr, (line if sys.stderr.isatty() else _COLOUR.sub("", line)) + "\n")
        except Exception:  # a closed pipe must not fail a step
            self.handleError(record)

    def _line(self, record: logging.LogRecord) -> str | None:
        steps = self._pipeline.invocations
        event = step_event(record)
        if event and event.step in steps:
            self._step, number = event.step, self._numbers.setdefault(event.step, len(self._numbers) + 1)
            doing = "from the cache" if event.is_cached else purpose(steps[event.step].step)
            return f"{f'[{number}/{len(steps)}]':<{len(_INDENT) - 1}} {event.step}: {doing}"
        if record.name == result_log.name:
            return _INDENT + record.getMessage() if self._step else None
        if _is_a_users_error(record) or (record.levelno < logging.WARNING and not self.verbose):
            return None
        text = self.format(record).rstrip()
        text = as_run_keys(text, self._step) if record.name.startswith("tokext.") else text
        if record.levelno >= logging.WARNING:
            if text in self._warned and not self.verbose:  # each step that loads the base would repeat it
                return None
            self._warned.add(text)
            text = f"{record.levelname.capitalize()}: {text}"
        return _INDENT * bool(self._step) + text


@contextmanager
def step_lines(pipeline: Pipeline, verbose: bool) -> Iterator[StepLines]:
    """Show the log as `StepLines` for as long as the block lasts. `TOKEXT_VERBOSE` makes it verbose too."""
    verbose = verbose or os.environ.get("TOKEXT_VERBOSE", "") not in ("", "0")
    handler = StepLines(pipeline, verbose or logging.root.level == logging.DEBUG)
    with console_replaced_by(handler), ExitStack() as undo:
        if not sys.stderr.isatty():
            undo.enter_context(disable_progress_bars())
        if not handler.verbose:
            mlflow_log = logging.getLogger("mlflow")  # which has a handler of its own
            undo.callback(mlflow_log.setLevel, mlflow_log.level)
            mlflow_log.setLevel(logging.WARNING)
        if not (handler.verbose and sys.stderr.isatty()):
            from transformers.utils.logging import set_tqdm_hook

            undo.callback(set_tqdm_hook, set_tqdm_hook(_hidden_bar))
        yield handler


def purpose(step: BaseStep) -> str:
    """What a step does: the first clause of its docstring."""
    clause = re.split(r"[.,:](?:\s|$)", step.entrypoint.__doc__ or "", maxsplit=1)[0]
    return clause[:1].lower() + clause[1:]


def _hidden_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **kwargs | {"disable": True})


def _is_a_users_error(record: logging.LogRecord) -> bool:
    """Whether this is ZenML's account of an error that ends the run, and so is printed last."""
    held = [record.exc_info[1] if record.exc_info else None, *(record.args if isinstance(record.args, tuple) else ())]
    return record.name.startswith("zenml.") and any(isinstance(e, IllegalOperationError | TokextError) for e in held)
