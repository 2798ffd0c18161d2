"""The one exception that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class TokextError(Exception):
    """A fault that the user can mend. `name` is stable across releases; the wording is not."""

    def __init__(self, name: str, cause: str, remedy: str) -> None:
        super().__init__(name, cause, remedy)
        self.name = name
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.name}: {self.cause.rstrip('.')}. {self.remedy}"


def did_you_mean(given: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, with a trailing space; empty if none is near."""
    nearest = get_close_matches(given.lower(), list(choices), n=1)
    return f"Did you mean `{nearest[0]}`? " if nearest else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote as a cause."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
