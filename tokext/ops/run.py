"""Running the pipeline from Python or from `tokext run`. ZenML is imported only once the config has been accepted."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any, TypeVar

from tokext.artifacts import RunReport
from tokext.config.pipeline import PipelineConfig, read_pipeline_file, split_parameters
from tokext.config.reader import apply_overrides
from tokext.errors import TokextError, together

_POLL_SECONDS = 10
_Config = TypeVar("_Config", bound=PipelineConfig)


def run(config: Mapping[str, Any] | str | os.PathLike[str]) -> RunReport:
    """Run the `extend_and_eval` pipeline on the active ZenML stack, wait for it, and return its report.

    `config` is a mapping of the keys that `tokext run` takes, or a YAML file of them. A failed gate raises nothing:
    see `gates.passed` in the report.
    """
    keys = (
        split_parameters(config, "the config") if isinstance(config, Mapping) else read_pipeline_file(os.fspath(config))
    )
    parsed, zenml_keys = parse_run(PipelineConfig, *keys)
    arguments = [] if isinstance(config, Mapping) else ["-c", os.fspath(config)]
    if zenml_keys.get("schedule"):
        raise TokextError("invalid_value", "a `schedule` has no report to return", "Use `tokext schedule`.")
    with redirect_stdout(sys.stderr):  # ZenML logs to stdout
        from zenml.client import Client

        from tokext.pipelines.extend_and_eval import extend_and_eval
        from tokext.pipelines.runtime.launch import raise_if_failed, run_report

        started = extend_and_eval.configured(parsed, zenml_keys, arguments=arguments)()
        if started is None:
            cause = "ZenML started no run"
            raise TokextError("pipeline_failed", cause, "Unset ZENML_PREVENT_PIPELINE_EXECUTION.")
        while not started.status.is_finished:  # on a stack that only submits
            time.sleep(_POLL_SECONDS)
            started = Client().get_pipeline_run(started.id)
        raise_if_failed(started)
        return run_report(started)


def parse_run(
    kind: type[_Config], keys: dict[str, Any], zenml_keys: dict[str, Any], overrides: Sequence[str] = ()
) -> tuple[_Config, dict[str, Any]]:
    """A run's config and ZenML's keys. An error in the former also lists the mistakes in the latter."""
    try:
        return kind.parse(apply_overrides(keys, overrides)), zenml_keys
    except TokextError as error:
        if not zenml_keys:
            raise
        with redirect_stdout(sys.stderr):
            from tokext.pipelines.runtime.run_file import zenml_mistakes

        raise together([error, *zenml_mistakes(kind, zenml_keys)]) from None
