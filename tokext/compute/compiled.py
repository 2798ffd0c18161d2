"""Compiling hot loops with Numba."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import overload

# Importing ZenML's integrations points NUMBA_CACHE_DIR here, where any user could plant a pickle for Numba to load.
_SHARED_FOLDER = "/tmp"


class _QuickCache(FunctionCache):
    """Numba's cache, which loads machine code without first importing the whole compiler. That takes half a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)


def compiled(function: Callable[..., Any]) -> Any:
    """`function` as machine code, compiled at its first call and cached on disk wherever that is possible."""
    uncached: Any = numba.njit(function)
    config: Any = numba.config
    chosen = config.CACHE_DIR
    config.CACHE_DIR = "" if chosen == _SHARED_FOLDER else chosen
    try:
        cached: Any = numba.njit(cache=True)(function)
        cached._cache = _QuickCache(function)
    except RuntimeError:  # no folder is writable, as in some containers
        cached = uncached
    finally:
        config.CACHE_DIR = chosen

    @wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return cached(*arguments)
        except OSError:  # the cache's disk is full; Numba finds that out before it runs the function
            return uncached(*arguments)

    overload(call, strict=False)(lambda *_: function)  # lets one compiled function call another
    return call
