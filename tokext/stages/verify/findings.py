"""What a check returns, and how checks are run. A check is a function, and its name is the public one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from tokext.artifacts import Check
from tokext.errors import TokextError, first_line

_Subject = TypeVar("_Subject")
_Result = TypeVar("_Result")
_MAX_QUOTED = 70


@dataclass(frozen=True)
class Finding:
    status: Literal["pass", "fail", "skip"]
    detail: str

    def named(self, name: str) -> Check:
        return Check(name=name, status=self.status, detail=self.detail)


def passed(detail: str) -> Finding:
    return Finding("pass", detail)


def failed(detail: str) -> Finding:
    return Finding("fail", detail)


def skipped(reason: str) -> Finding:
    return Finding("skip", reason)


def judged(faults: Sequence[str], otherwise: str) -> Finding:
    """The first fault and a count of the others, or a pass."""
    if not faults:
        return passed(otherwise)
    return failed(faults[0] + (f" (and {len(faults) - 1:,} more)" if len(faults) > 1 else ""))


def quoted(value: object) -> str:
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


def run(checks: Sequence[Callable[[_Subject], Finding]], subject: _Subject | Finding) -> list[Check]:
    """In place of a subject that couldn't be had, give the finding that each check is to report."""

    def outcome(check: Callable[[_Subject], Finding]) -> Finding:
        return subject if isinstance(subject, Finding) else attempt(lambda: check(subject))

    return [outcome(check).named(check.__name__) for check in checks]
