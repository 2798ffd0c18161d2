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
        scores = {}
        for task, samples in found["samples"].items():
            for metric, is_higher_better in found["higher_is_better"][task].items():
                for filter_ in dict.fromkeys(sample["filter"] for sample in samples):
                    value = found["results"][task].get(f"{metric},{filter_}")
                    own = sorted(
                        (each for each in samples if each["filter"] == filter_), key=lambda each: each["doc_id"]
                    )
                    if isinstance(value, int | float):
                        name = " ".join([task, metric, filter_]).removesuffix(" none")
                        examples = _examples([each.get(metric) for each in own], value)
                        scores[name] = TaskScore(
                            value=value, examples=examples, higher_is_better=is_higher_better is not False
                        )
        return scores


def _examples(values: list[Any], score: float) -> list[float]:
    """The examples' own scores, if the task's is their mean. BLEU and perplexity are not."""
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError):
        return []
    return numbers if abs(fmean(numbers) - score) < 1e-6 else []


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
