"""No colour codes or progress bars in a redirected log. The libraries read these settings as they are imported."""

import os
import sys

from tokext.cli.telemetry import disable_telemetry

_PLAIN = {
    "ZENML_LOGGING_COLORS_DISABLED": "true",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def plain_when_redirected() -> None:
    """Turn colours and bars off unless stderr is a terminal. A variable that the user has set is kept."""
    if not (sys.stderr and sys.stderr.isatty()):
        for name, value in _PLAIN.items():
            os.environ.setdefault(name, value)


def zenml_init_hook() -> None:
    """The same, and no telemetry, for `zenml pipeline run extend_and_eval`, which starts before it imports that.

    ZenML calls this whenever it is imported, so any other program is left alone.
    """
    if {"pipeline", "run", "extend_and_eval"} <= {argument.rpartition(".")[2] for argument in sys.argv}:
        disable_telemetry()
        plain_when_redirected()
