"""The decorators that make our steps: their caching, their needs of a pod, their line in the terminal, their hook."""

import inspect
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import wraps
from typing import Any

from zenml import get_step_context, step
from zenml.client import Client
from zenml.config import CachePolicy
from zenml.steps import BaseStep

from tokext.artifacts import Fingerprint
from tokext.config.pipeline import PipelineConfig
from tokext.config.spelling import respell_in
from tokext.errors import TokextError
from tokext.materializers.sources import pin_source
from tokext.report.brief import in_brief
from tokext.steps.caching import code_digest, mark_as_cacheable, never_the_same
from tokext.steps.support.pinning import model_unchanged

result_log = logging.getLogger(__name__)

MLFLOW_RUN_KEY = "mlflow_run_id"
GATE_FAILED = "gate_failed"
OWN_PIPELINE_KEY, ARGUMENTS_KEY = "tokext_pipeline", "tokext_arguments"
"""Keys in the `extra` of a pipeline's configuration."""
Keys = dict[str, Any]
"""A config block, as configured. ZenML would fill a model's defaults in, and lose which keys the user set."""

_NEEDS = "tokext_needs"
# The block that holds the keys of a step's stage, by the first word of the step's name.
_BLOCKS = {
    **dict.fromkeys(("count", "extend", "build"), "extend"),
    "init": "init_embeddings",
    **dict.fromkeys(("score", "sample"), "eval_init"),
    "tokenize": "tokenize",
    **dict.fromkeys(("plan", "write", "train", "join"), "train"),
}


def cached_step(function: Callable[..., Any]) -> BaseStep:
    """A ZenML step that is cached under its inputs and tokext's code. It fails if its `base` changes under it."""

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        base = inspect.signature(function).bind(*args, **kwargs).arguments.get("base")
        with model_unchanged(base) if isinstance(base, Fingerprint) else nullcontext():
            return function(*args, **kwargs)

    policy = CachePolicy(cache_func=code_digest)
    return step(cache_policy=policy, on_success=mark_as_cacheable, on_failure=fail_mlflow_run)(_reporting(guarded))


def uncached_step(function: Callable[..., Any]) -> BaseStep:
    """A ZenML step that runs every time."""
    # `enable_cache: true` in a run's YAML overrules the flag, and would hide changed inputs; the key stops that.
    policy = CachePolicy(cache_func=never_the_same)
    return step(enable_cache=False, cache_policy=policy, on_failure=fail_mlflow_run)(_reporting(function))


@dataclass(frozen=True)
class Needs:
    """What a step needs of its pod. An instance decorates the step that it describes."""

    gpu: Callable[[Keys], bool] = lambda keys: False
    """Whether it runs a model on a GPU, given its `keys` parameter."""
    gpu_count: Callable[[Keys], int] | None = None
    """How many GPUs it then takes, if its keys decide that."""
    checkpoint_copies: int = 0
    """How many copies of the weights it holds on its own disk."""
    retries: bool = True
    """Whether a second attempt could end otherwise than the first."""

    def __call__(self, step: BaseStep) -> BaseStep:
        setattr(step.entrypoint, _NEEDS, self)
        return step


def needs_of(step: BaseStep) -> Needs:
    """What the step declared; by default, neither a GPU nor disk."""
    return getattr(step.entrypoint, _NEEDS, Needs())


@pin_source
def fail_mlflow_run(exception: BaseException) -> None:
    """The failure hook of every step: it tells the stack's alerter, and marks the MLflow run as failed."""
    from tokext.registry.runs import fail_run  # seconds of imports, which a success needn't pay
    from tokext.steps.support.dashboards import alert
    from tokext.steps.support.mlflow_store import connect

    context = get_step_context()
    run = Client().get_pipeline_run(context.pipeline_run.id)  # the context's copy is older than the metadata
    reason, run_id = f"{context.step_name}: {exception}", run.run_metadata.get(MLFLOW_RUN_KEY)
    alert(run, reason)
    # After a failed gate the run is marked already, and its page has the verdict.
    if run_id and not (isinstance(exception, TokextError) and exception.name == GATE_FAILED):
        with connect() as client:
            fail_run(client, str(run_id), reason)


def as_run_keys(text: str, step_name: str) -> str:
    """A message from within that step, with its keys spelled as `tokext run` takes them."""
    return respell_in(text, PipelineConfig, _BLOCKS.get(step_name.partition("_")[0]))


def _reporting(function: Callable[..., Any]) -> Callable[..., Any]:
    """A step's function that logs what it made and how long that took, and whose errors name a run's keys."""

    @wraps(function)
    def reported(*args: Any, **kwargs: Any) -> Any:
        started = time.monotonic()
        try:
            outputs = function(*args, **kwargs)
        except TokextError as error:
            remedy = as_run_keys(error.remedy, function.__name__)
            if remedy == error.remedy:
                raise
            raise TokextError(error.name, error.cause, remedy) from error
        made, seconds = in_brief(outputs), time.monotonic() - started
        if made:
            result_log.info("%s (%s)", made, f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min")
        return outputs

    return pin_source(reported)
