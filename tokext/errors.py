"""The one exception that users are meant to see."""

from collections.abc import Callable, Iterable, Sequence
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

    @property
    def mistakes(self) -> "Sequence[TokextError]":
        """Each fault that this error reports. `name`, `cause` and `remedy` are those of the first."""
        return [self]


class _Several(TokextError):
    def __init__(self, *errors: TokextError) -> None:
        super().__init__(errors[0].name, errors[0].cause, errors[0].remedy)
        self.args = errors

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))

    @property
    def mistakes(self) -> Sequence[TokextError]:
        return self.args


def together(errors: Sequence[TokextError]) -> TokextError:
    """One error that reports all of `errors`, each on its own line."""
    distinct = list({str(each): each for error in errors for each in error.mistakes}.values())
    return _Several(*distinct) if len(distinct) > 1 else distinct[0]


def check_all(checks: Iterable[Callable[[], object]]) -> None:
    """Run every check, and raise what they refuse as one error."""
    errors = []
    for check in checks:
        try:
            check()
        except TokextError as error:
            errors.append(error)
    if errors:
        raise together(errors)


def nearest(given: str, choices: Iterable[str]) -> str | None:
    """The choice that `given` is most likely a misspelling of, if any is near."""
    return next(iter(get_close_matches(given.lower(), list(choices), n=1)), None)


def did_you_mean(given: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, with a trailing space; empty if none is near."""
    meant = nearest(given, choices)
    return f"Did you mean `{meant}`? " if meant else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote as a cause."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
