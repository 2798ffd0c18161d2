"""Compiling hot loops with Numba, which is imported only when one of them is first called."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

# Importing ZenML's integrations points NUMBA_CACHE_DIR here, where any user could plant a pickle for Numba to load.
_SHARED_FOLDER = "/tmp"
_unknown_to_numba: list[Any] = []


def compiled(function: Callable[..., Any]) -> Any:
    """`function` as machine code, compiled at its first call and cached on disk wherever that is possible."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        cached, uncached = _dispatchers(function)
        try:
            return cached(*arguments)
        except OSError:  # the cache's disk is full; Numba finds that out before it runs the function
            return uncached(*arguments)

    _unknown_to_numba.append(call)
    return call


@cache
def _dispatchers(function: Callable[..., Any]) -> tuple[Any, Any]:
    """Numba's forms of `function`, with and without a cache on disk."""
    import numba

    while _unknown_to_numba:
        _allow_compiled_callers(_unknown_to_numba.pop())
    uncached: Any = numba.njit(function)
    config: Any = numba.config
    chosen = config.CACHE_DIR
    if chosen == _SHARED_FOLDER:
        config.CACHE_DIR = ""
    try:
        cached: Any = numba.njit(cache=True)(function)
    except RuntimeError:  # no folder is writable, as in some containers
        return uncached, uncached
    finally:
        config.CACHE_DIR = chosen
    cached._cache.load_overload = partial(_load_machine_code, cached._cache)
    return cached, uncached


def _allow_compiled_callers(call: Any) -> None:
    from numba.extending import overload

    overload(call, strict=False)(lambda *_: call.__wrapped__)


def _load_machine_code(disk_cache: Any, signature: Any, context: Any) -> Any:
    """Numba's `load_overload`, without first importing the whole compiler, which takes as long as the loading."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    return disk_cache._load_overload(signature, context)
