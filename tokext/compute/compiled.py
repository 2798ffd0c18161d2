"""Compiling hot loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

# Importing ZenML's integrations points NUMBA_CACHE_DIR here, where any user could plant a pickle for Numba to load.
_SHARED_FOLDER = "/tmp"


def compiled(function: Callable[..., Any]) -> Any:
    config: Any = numba.config
    chosen = config.CACHE_DIR
    config.CACHE_DIR = "" if chosen == _SHARED_FOLDER else chosen
    try:
        dispatcher: Any = numba.njit(cache=True)(function)
    except RuntimeError:  # no folder is writable, as in some containers, so each process compiles anew
        return numba.njit(function)
    finally:
        config.CACHE_DIR = chosen
    save = dispatcher._cache.save_overload

    def save_if_possible(*arguments: Any) -> None:
        with suppress(OSError):  # a full disk costs the next process a compilation, and nothing else
            save(*arguments)

    dispatcher._cache.save_overload = save_if_possible
    return dispatcher
