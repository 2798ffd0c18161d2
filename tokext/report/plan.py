"""What `--dry-run` finds, and its text for a terminal."""

import textwrap

from tabulate import tabulate

from tokext.artifacts import Record, Report
from tokext.report.terminal import WIDTH, describe_facts


class PlannedStep(Record):
    """A step that the run would take."""

    name: str
    purpose: str
    pod: dict[str, str]
    """What it would request on a cluster."""


class PlannedFiles(Record):
    """Files that the run would download or write."""

    what: str
    folder: str
    size_bytes: int
    free_bytes: int | None
    """None where the folder is not on this machine."""


class PlannedMemory(Record):
    """The free GPU memory that a step needs: to run at all, and at full speed. None where that can't be planned."""

    step: str
    least_bytes: int | None = None
    fastest_bytes: int | None = None


class Plan(Report):
    """The inputs of a run that was not started, with its steps and what they need."""

    stack: str
    inputs: dict[str, str]
    """What was found, by the key that names it."""
    steps: list[PlannedStep]
    disk: list[PlannedFiles]
    gpu_memory: list[PlannedMemory]
    notes: list[str]
    problems: list[str]
    """The errors that the run would meet for lack of disk or memory."""


def describe_plan(plan: Plan) -> str:
    """A plan as tables, with a last line that says whether to go ahead."""
    steps = [
        (f"{number}.", step.name, step.purpose, " ".join(f"{key}={value}" for key, value in step.pod.items()))
        for number, step in enumerate(plan.steps, 1)
    ]
    disk = [(disk_size(each.size_bytes), each.what, each.folder + _free(each.free_bytes)) for each in plan.disk]
    tables = {
        "Inputs": describe_facts(plan.inputs),
        f"Steps, on the stack {plan.stack}": tabulate(steps, tablefmt="plain", disable_numparse=True),
        "Disk": tabulate(disk, tablefmt="plain", disable_numparse=True) or "No weights are downloaded or written.",
        "GPU memory": describe_facts({each.step: _memory(each) for each in plan.gpu_memory}) or "No step uses a GPU.",
    }
    sections = [f"{title}\n{textwrap.indent(table, '  ')}" for title, table in tables.items()]
    notes = "\n".join(textwrap.fill(f"Note: {note}", WIDTH, break_long_words=False) for note in plan.notes)
    end = "The run would not fit." if plan.problems else "To start the run, leave out --dry-run."
    return "\n\n".join(filter(None, [*sections, notes, "\n".join(plan.problems), f"Nothing was run. {end}"]))


def disk_size(size: float) -> str:
    """Bytes as text, in the decimal unit that suits them."""
    scale, unit = next(((10**n, unit) for n, unit in ((12, "TB"), (9, "GB"), (6, "MB")) if size >= 10**n), (1e3, "kB"))
    return f"{size / scale:,.{1 if size < 100 * scale else 0}f} {unit}"


def _free(size: int | None) -> str:
    return "" if size is None else f" ({disk_size(size)} free)"


def _memory(need: PlannedMemory) -> str:
    if need.least_bytes is None or need.fastest_bytes is None:
        return "not known: it can't be planned from the base's config"
    least, fastest = (f"{size / 2**30:,.1f} GiB" for size in (need.least_bytes, need.fastest_bytes))
    return f"about {least}" if least == fastest else f"at least {least}, and {fastest} at full speed"
