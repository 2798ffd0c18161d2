"""Schedules for a stack that has no scheduler."""

import logging
import os
import shlex
import sys
from pathlib import Path

from tokext.config.schedule import ScheduleEntry
from tokext.errors import TokextError
from tokext.registry.store import home
from tokext.storage.urls import redact

logger = logging.getLogger(__name__)

# cron starts with a bare environment. These say where things are; none should hold a credential.
_CARRIED = ("HF_HOME", "MLFLOW_TRACKING_URI", "TOKEXT_LANGUAGES", "ZENML_CONFIG_PATH", "ZENML_ANALYTICS_OPT_IN")


def crontab_line(entry: ScheduleEntry, stack_id: str) -> str:
    """A crontab line that runs the entry's pipeline on the stack, under a lock that keeps ticks from overlapping."""
    folder = home() / "schedules"
    variables = {name: redact(os.environ[name]) for name in _CARRIED if name in os.environ}
    for name, value in variables.items():
        if value != os.environ[name]:
            logger.warning("The line for %s leaves out the credential in %s.", entry.label, name)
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
