"""Schedules for a stack that has no scheduler."""

import os
import shlex
import sys
from pathlib import Path

from tokext.config.schedule import ScheduleEntry
from tokext.errors import TokextError
from tokext.registry.store import home
from tokext.storage.urls import has_credential

# cron starts with a bare environment. These say where things are, and whether the user turned telemetry on.
_CARRIED = (
    *("HF_HOME", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "TOKEXT_LANGUAGES", "ZENML_CONFIG_PATH"),
    *("ZENML_ANALYTICS_OPT_IN", "MLFLOW_DISABLE_TELEMETRY"),
)


def crontab_line(entry: ScheduleEntry, stack_id: str) -> str:
    """A crontab line that runs the entry's pipeline on the stack, under a lock that keeps ticks from overlapping."""
    folder = home() / "schedules"
    variables = {name: os.environ[name] for name in _CARRIED if name in os.environ}
    for name, value in variables.items():
        if has_credential(value):
            remedy = "Take it out, and keep it in ~/.mlflow/credentials, or in the database client's own file."
            raise TokextError("credential_in_url", f"{name} holds a credential, which the crontab would show", remedy)
    variables |= {"TOKEXT_HOME": str(home()), "ZENML_ACTIVE_STACK_ID": stack_id}
    words = [
        *("flock", "-n", str(folder / f"{entry.label}.lock")),
        *("env", *(f"{name}={value}" for name, value in variables.items())),
        *(sys.executable, "-m", "tokext", "run", "-c", entry.config),
        *([f"language={entry.language}"] if entry.language else []),
    ]
    prepare = f"mkdir -p {_quote(str(folder))} && cd {_quote(str(Path.cwd()))}"
    log = _quote(str(folder / f"{entry.label}.log"))
    return f"{entry.cron} {prepare} && {' '.join(map(_quote, words))} >>{log} 2>&1"


def _quote(word: str) -> str:
    if set(word) & set("\n\r\\"):  # a line can't hold the first two, and crons differ over the third
        raise TokextError("invalid_value", f"a crontab line can't hold {word!r}", "Rename it.")
    # cron ends the command at a bare `%`, even inside quotes.
    return r"\%".join(map(shlex.quote, word.split("%")))
