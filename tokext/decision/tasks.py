"""Scoring a model on tasks of lm-evaluation-harness, which is an optional extra."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from itertools import takewhile
from operator import eq
from statistics import fmean
from typing import Any

from tokext.errors import TokextError, first_line
from tokext.inference.loading import CheckedModel
from tokext.measurements import TaskScore
from tokext.storage.paths import expand_home

_BATCH_SIZE = 8


class Tasks:
    """Tasks by name or by the path of their YAML file. Making it loads their data, and so refuses a faulty one."""

    def __init__(self, names: Sequence[str], limit: int | None) -> None:
        if not find_spec("lm_eval"):
            raise TokextError("missing_extra", "lm_eval is not installed", "Install tokext with its `tasks` extra.")
        from lm_eval.tasks import TaskManager

        self._limit = limit
        self._names = [str(expand_home(name)) for name in names]
        files = [name for name in self._names if name.endswith((".yaml", ".yml"))]
        for file in files:
            if not expand_home(file).is_file():
                raise TokextError("task_failed", f"there is no task file {file}", "Check `tasks`.")
        with _task_errors():
            # Listing the harness's own thousands of tasks takes seconds.
            self._manager = TaskManager(include_defaults=len(files) < len(names))
            self._manager.load(self._names)

    def score(self, checked: CheckedModel, model: Any) -> dict[str, TaskScore]:
        """Each metric of each task, under a name such as `hellaswag acc_norm`."""
        from lm_eval import simple_evaluate

        with _task_errors():
            harness = _boundary_safe_harness(model, checked.tokenizer.hf)
            found: Any = simple_evaluate(
                harness, tasks=[*self._names], task_manager=self._manager, limit=self._limit, bootstrap_iters=0
            )
        return scores_of(found)


def scores_of(found: Any) -> dict[str, TaskScore]:
    """The scores in the harness's results. A group is one task, since among many small ones some differ by chance."""
    members = {member for group in found["group_subtasks"].values() for member in group}
    outermost = [name for name in found["results"] if name not in members]
    return {label: score for name in outermost for label, score in _scores(found, name).items()}


def _scores(found: Any, name: str) -> dict[str, TaskScore]:
    """The scores of a task or group. A group that has none of its own gives those of its members."""
    scores, samples = {}, _samples(found, name)
    for key, value in found["results"].get(name, {}).items():
        metric, _, filter_ = key.partition(",")
        if filter_ and not metric.endswith("_stderr") and isinstance(value, int | float):
            examples = _examples([each.get(metric) for each in samples if each["filter"] == filter_], value)
            is_higher_better = found["higher_is_better"].get(name, {}).get(metric) is not False
            label = " ".join([name, metric, filter_]).removesuffix(" none")
            scores[label] = TaskScore(value=value, examples=examples, higher_is_better=is_higher_better)
    members = found["group_subtasks"].get(name, [])
    return scores or {label: score for member in members for label, score in _scores(found, member).items()}


def _samples(found: Any, name: str) -> list[Any]:
    own = sorted(found["samples"].get(name, []), key=lambda each: each["doc_id"])
    return own + [each for member in sorted(found["group_subtasks"].get(name, [])) for each in _samples(found, member)]


def _examples(values: list[Any], score: float) -> list[float]:
    """The examples' own scores, if the task's is their mean. BLEU and perplexity are not."""
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError):
        return []
    return numbers if numbers and abs(fmean(numbers) - score) < 1e-6 else []


def _boundary_safe_harness(model: Any, tokenizer: Any) -> Any:
    """The harness's model, made right for a token that spans the context and an answer.

    The harness cuts the tokens of both together at the context's own length, and so scores other text than the answer.
    Here all answers to such a context are scored from the last token that they have in common with it, which adds the
    same few characters to each.
    """
    from lm_eval.models.huggingface import HFLM

    class BoundarySafe(HFLM):  # type: ignore[misc]
        def loglikelihood(self, requests: Any, disable_tqdm: bool = False) -> Any:
            self._shared: dict[str, int] = defaultdict(lambda: sys.maxsize)
            for context, answer in (request.args for request in requests if request.args[0]):
                alone, whole = self.tok_encode(context.rstrip()), self.tok_encode(context + answer)
                shared = sum(takewhile(bool, map(eq, alone, whole)))
                self._shared[context] = min(self._shared[context], shared)
            return super().loglikelihood(requests, disable_tqdm)

        def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
            whole, shared = self.tok_encode(context + continuation), self._shared[context]
            return whole[:shared] or [self.prefix_token_id], whole[shared:]

    return BoundarySafe(pretrained=model, tokenizer=tokenizer, backend="causal", batch_size=_BATCH_SIZE)


@contextmanager
def _task_errors() -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:  # a task's own code and its data's loader can raise anything
        cause = f"lm-evaluation-harness failed ({first_line(error)})"
        raise TokextError("task_failed", cause, "Check the names and files in `tasks`, and their data.") from None
