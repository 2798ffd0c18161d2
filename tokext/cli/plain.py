"""Settings that libraries read as they are imported: no telemetry, and no colours or bars in a redirected log.

A variable that the user has set is always kept.
"""

import os
import sys

_NO_TELEMETRY = {"ZENML_ANALYTICS_OPT_IN": "false", "MLFLOW_DISABLE_TELEMETRY": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}

_PLAIN = {
    "ZENML_LOGGING_COLORS_DISABLED": "true",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
}
# MLflow draws a bar for each small file that is read from a run.
_ALWAYS = {**_NO_TELEMETRY, "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}


def disable_telemetry() -> None:
    """Turn each library's telemetry, and MLflow's bars, off in this process and its children."""
    for name, value in _ALWAYS.items():
        os.environ.setdefault(name, value)


def plain_when_redirected() -> None:
    """Turn colours and bars off unless stderr is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        for name, value in _PLAIN.items():
            os.environ.setdefault(name, value)


def zenml_init_hook() -> None:
    """Apply both for `zenml pipeline run extend_and_eval`, which starts before it imports that.

    ZenML calls this whenever it is imported, so any other program is left alone.
    """
    if {"pipeline", "run", "extend_and_eval"} <= {argument.rpartition(".")[2] for argument in sys.argv}:
        disable_telemetry()
        plain_when_redirected()
