"""Compiling hot loops."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return njit(cache=True)(function)
    except RuntimeError:  # no folder is writable, as in some containers, so each process compiles anew
        return njit(function)
