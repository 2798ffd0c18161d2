"""What a step tells the terminal: a line on its result, and advice with keys spelled as a run takes them."""

import logging
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from tokext.config.pipeline import PipelineConfig
from tokext.config.spelling import respell_in
from tokext.errors import TokextError
from tokext.report.brief import in_brief

result_log = logging.getLogger(__name__)

# The block that holds the keys of a step's stage, by the first word of the step's name.
_BLOCKS = {
    **dict.fromkeys(("count", "merge", "extend", "build"), "extend"),
    "init": "init_embeddings",
    "score": "eval_init",
    "tokenize": "tokenize",
}


def reporting(function: Callable[..., Any]) -> Callable[..., Any]:
    """A step's function that logs what it made and how long that took, and whose errors name a run's keys."""

    @wraps(function)
    def reported(*args: Any, **kwargs: Any) -> Any:
        started = time.monotonic()
        try:
            outputs = function(*args, **kwargs)
        except TokextError as error:
            if (remedy := as_run_keys(error.remedy, function.__name__)) == error.remedy:
                raise
            raise TokextError(error.name, error.cause, remedy) from error
        if made := in_brief(outputs):
            result_log.info("%s (%s)", made, _duration(time.monotonic() - started))
        return outputs

    return reported


def as_run_keys(text: str, step_name: str) -> str:
    """A message from within that step, with its keys spelled as `tokext run` takes them."""
    return respell_in(text, PipelineConfig, _BLOCKS.get(step_name.partition("_")[0]))


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
