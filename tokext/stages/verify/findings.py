"""What a check returns, and how checks are run. A check is a function, and its name is the public one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeVar

from tokext.artifacts import Check
from tokext.errors import TokextError, first_line

_Subject = TypeVar("_Subject")
_Result = TypeVar("_Result")
_MAX_QUOTED = 70


@dataclass(frozen=True)
class Finding:
    """A check's outcome, with the fault, the reason for skipping or what was found in order."""

    status: Literal["pass", "fail", "skip"]
    detail: str

    def named(self, name: str) -> Check:
        """The report's entry for the check `name`."""
        return Check(name=name, status=self.status, detail=self.detail)


def passed(detail: str) -> Finding:
    """The finding of a check that found no fault."""
    return Finding("pass", detail)


def failed(detail: str) -> Finding:
    """The finding of a check that found a fault."""
    return Finding("fail", detail)


def skipped(reason: str) -> Finding:
    """The finding of a check that had nothing to look at."""
    return Finding("skip", reason)


def judged(faults: Sequence[str], otherwise: str) -> Finding:
    """The first fault and a count of the others, or a pass."""
    if not faults:
        return passed(otherwise)
    if len(faults) == 1:
        return failed(faults[0])
    return failed(f"{faults[0]} (and {len(faults) - 1:,} more)")


def quoted(value: object) -> str:
    """The value's `repr`, cut to fit in a message."""
    text = repr(value)
    return text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "…"


def attempt(action: Callable[[], _Result]) -> _Result | Finding:
    """The result, or a failure: the audited files can hold anything, and a fault in them is a finding."""
    try:
        return action()
    except TokextError as error:
        return failed(error.cause)
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in the tokenizers library is not an Exception
        return failed(f"{type(error).__name__}: {first_line(error)}")


def run_checks(checks: Sequence[Callable[[_Subject], Finding]], subject: _Subject | Finding) -> list[Check]:
    """Each check's outcome on `subject`. Given a finding in place of a subject, every check reports that."""
    if isinstance(subject, Finding):
        return [subject.named(check.__name__) for check in checks]
    return [attempt(partial(check, subject)).named(check.__name__) for check in checks]
