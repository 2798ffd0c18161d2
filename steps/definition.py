"""The decorators that make our steps."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from typing import Any

from zenml import get_step_context, step
from zenml.client import Client
from zenml.config import CachePolicy
from zenml.steps import BaseStep

from tokext.artifacts import Fingerprint
from tokext.errors import TokextError

# Importing a materializer registers it for its types.
from tokext.materializers import folders, id_remap, reports, sweeps, texts  # noqa: F401
from tokext.materializers.sources import pin_source
from tokext.steps.caching import code_key, mark_as_cacheable, never_the_same
from tokext.steps.support.pinning import model_unchanged
from tokext.steps.support.progress import reporting

MLFLOW_RUN_KEY = "mlflow_run_id"
GATE_FAILED = "gate_failed"
Keys = dict[str, Any]
"""A config block, as configured. ZenML would fill a model's defaults in, and lose which keys the user set."""


def cached_step(function: Callable[..., Any]) -> BaseStep:
    """A ZenML step that is cached under its inputs and the code it uses. It fails if its `base` changes under it."""

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        base = inspect.signature(function).bind(*args, **kwargs).arguments.get("base")
        with model_unchanged(base) if isinstance(base, Fingerprint) else nullcontext():
            return function(*args, **kwargs)

    policy = CachePolicy(cache_func=code_key(function))
    return step(cache_policy=policy, on_success=mark_as_cacheable, on_failure=fail_mlflow_run)(
        pin_source(reporting(guarded))
    )


def uncached_step(function: Callable[..., Any]) -> BaseStep:
    """A ZenML step that runs every time."""
    # `enable_cache: true` in a run's YAML overrules the flag, and would hide changed inputs; the key stops that.
    policy = CachePolicy(cache_func=never_the_same)
    return step(enable_cache=False, cache_policy=policy, on_failure=fail_mlflow_run)(pin_source(reporting(function)))


@pin_source
def fail_mlflow_run(exception: BaseException) -> None:
    """The failure hook of every step: it marks the MLflow run as failed, with the error."""
    from tokext.registry.runs import fail_run  # seconds of imports, which a success needn't pay
    from tokext.steps.support.mlflow_store import connect

    if isinstance(exception, TokextError) and exception.name == GATE_FAILED:
        return  # the run is marked already, and its page has the verdict
    context = get_step_context()
    # The context's copy of the run is older than the metadata.
    if run_id := Client().get_pipeline_run(context.pipeline_run.id).run_metadata.get(MLFLOW_RUN_KEY):
        with connect() as client:
            fail_run(client, str(run_id), f"{context.step_name}: {exception}")
