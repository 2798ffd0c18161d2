"""Keeping the libraries from reporting on a user's work. They do so unless they are told not to."""

import os

_OFF = {"ZENML_ANALYTICS_OPT_IN": "false", "MLFLOW_DISABLE_TELEMETRY": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}


def disable_telemetry() -> None:
    """Turn each library's telemetry off in this process and its children. A variable that the user has set is kept."""
    for name, value in _OFF.items():
        os.environ.setdefault(name, value)
