"""The verdict on a run, worded once for the report, the terminal and the dashboards."""

import shlex
from dataclasses import dataclass
from typing import Literal

from tokext.artifacts import RunReport
from tokext.config.pipeline import PipelineConfig
from tokext.decision import evidence, findings
from tokext.decision.remedies import Setup, next_step, remedy, why
from tokext.decision.texts import text_changes, text_names
from tokext.decision.warnings import DEMO_WARNING, REMAKE_TOKEN_FILES
from tokext.formats.facts import RunFacts

Outcome = Literal["good", "caution", "demo", "failed"]


@dataclass(frozen=True)
class Verdict:
    """Whether a result is good, what it gained and cost, and what to do next. Keys in its text stand in backticks."""

    outcome: Outcome
    headline: str
    parts: dict[str, str]
    """Sentences by label, in reading order. Each opens with its answer, and the last leads to `command`."""
    command: str | None
    basis: str
    """When the figures were measured, and on how much of which text. Empty if the report doesn't record that."""
    notes: list[str]
    """The report's warnings, less those that the rest of the verdict has made."""


def run_verdict(report: RunReport) -> Verdict:
    """The verdict on a pipeline run. Only a model that is fit for pretraining gets the hand-off as its command."""
    details, names = report.details, text_names(report)
    facts, price = (details.facts, details.price) if details else (None, None)
    changes, passed = text_changes(report.texts, names, report.metrics), report.gates.passed
    parts = {
        "Gain": findings.gain(changes, report.metrics, report.headline_metric, price),
        "Cost": findings.cost(changes, price),
        "Normal?": findings.normality(changes, passed),
    }
    notes = findings.little_text_notes(facts)
    notes += [warning for warning in report.warnings if not (passed and warning == DEMO_WARNING)]
    notes += [evidence.MULTIWORD] if facts and facts.multiword_tokens else []
    outcome: Outcome = "caution" if findings.unusual(changes) else "good"
    command: str | None = None
    if report.failed:
        failed, outcome = report.gates.faults, "failed"
        lead = f"Don't train on version {report.version}" if report.version else "The run stopped with no model"
        headline = f"{lead}: {remedy(failed[0], run_setup(report)).fault}"
        parts["Gate"] = why(failed)
        parts["Next"], command = next_step(failed, run_setup(report))
    elif not passed:
        unmet, outcome = [check for check in report.gates.checks if check.is_unmet], "caution"
        lead = f"Version {report.version} is sound, but" if report.version else "The run stopped with no model:"
        headline = f"{lead} {remedy(unmet[0], run_setup(report)).fault}"
        parts["Gate"] = f"`{unmet[0].name}` found: {unmet[0].detail}."
        parts["Next"], command = next_step(unmet, run_setup(report))
    elif DEMO_WARNING in report.warnings:
        outcome, headline = "demo", "The demo worked, but its model is not for pretraining"
        parts["Next"], command = own_corpus("run", details.model_id if details else None)
    elif report.tokenizer_uri:
        headline = "The tokenizer is good, and no model was built"
        parts["Next"] = "Give it to a model, where YOUR_MODEL has the base's tokenizer and its weights:"
        command = "tokext run -c YOUR_CONFIG model_id=YOUR_MODEL tokenizer_only=false"
    elif not report.version:
        headline = "The tokenizer is good so far"
        parts["Next"] = "Build and score the model. The run does that next, unless it was stopped."
    else:
        ready = f"version {report.version} is ready for pretraining"
        headline = f"Good: {ready}" if outcome == "good" else f"Unusually costly, though {ready}"
        urgent = [note for note in notes if note.startswith(REMAKE_TOKEN_FILES)]
        notes = [note for note in notes if note not in urgent]
        urgent += ["That matters only if you have already tokenized a corpus for pretraining."] * bool(urgent)
        caution = " ".join(filter(None, [*urgent, findings.sample_caution(facts)]))
        parts |= {"Caution": caution} if caution else {}
        parts["Next"] = "Pretrain it. This command fetches the model, and prints the folder to give your trainer:"
        command = shlex.join(["tokext", "handoff", f"models:/{report.model_name}/{report.version}"])
    return Verdict(outcome, headline, parts, command, findings.basis(facts), notes)


def run_setup(report: RunReport) -> Setup:
    """What the advice on a run's failed gates depends on."""
    details = report.details
    method, engine, facts = (details.method, details.engine, details.facts) if details else (None, None, None)
    return Setup(report.metrics, text_names(report), method, engine, facts or RunFacts(), report.model_name)


def own_corpus(command: str, model_id: str | None) -> tuple[str, str]:
    """The last part of a demo's verdict, and the `tokext` command that does the same on the user's text."""
    is_default = model_id in (None, PipelineConfig.model_fields["model_id"].default)
    base = "" if is_default else f" model_id={shlex.quote(str(model_id))}"
    advice = (
        "Run it on your own text. The demo's Hindi and English are small bundled samples, too small to rely on. "
        "YOUR_TEXT is your file or folder:"
    )
    return advice, f"tokext {command}{base} language=hindi corpus.path=YOUR_TEXT"
