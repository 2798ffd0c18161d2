"""Sparing the commands that only handle text the seconds that importing torch takes."""

import atexit
import gc
import logging
import sys

from tokext.config.base import Config, LoadsModel
from tokext.config.spelling import corpora_in

_TEXT_COMMANDS = ("extend", "evaluate", "tokenize")


def lighten_process(command: str, config: Config) -> None:
    """Hide torch from a process that will run this one command, since transformers imports it wherever it finds it.

    Numba does the same with SciPy. A model's own code may need torch, and `datasets` takes a hidden module for a
    loaded one, so a command that uses either hides nothing.
    """
    runs_model_code = isinstance(config, LoadsModel) and config.trust_remote_code
    reads_dataset = any(corpus.hf_dataset for _, corpus in corpora_in(config))
    if command not in _TEXT_COMMANDS or runs_model_code or reads_dataset or "torch" in sys.modules:
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    logging.getLogger("transformers").addFilter(lambda record: "PyTorch was not found" not in record.getMessage())
    # Imports make many objects and next to no garbage, and the process's end frees everything.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
