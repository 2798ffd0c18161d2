"""The verdict on a sweep: what it recommends, what that gains and costs, and how to build it."""

from tokext.decision import evidence, findings
from tokext.decision.command import run_command
from tokext.decision.gates import metric_prefix
from tokext.decision.remedies import Setup, next_step, remedy, why
from tokext.decision.terms import ENGINES, METHODS
from tokext.decision.texts import text_changes, text_name
from tokext.decision.verdict import Outcome, Verdict, own_corpus
from tokext.decision.warnings import DEMO_WARNING
from tokext.formats.facts import RunFacts
from tokext.sweep.artifacts import SweepReport


def sweep_verdict(report: SweepReport, config_file: str | None = None) -> Verdict:
    """The verdict on a sweep's recommendation, whose command spells out its keys unless `config_file` holds them."""
    chosen, setup, metric = report.chosen, sweep_setup(report), report.headline_metric
    changes, passed = text_changes(report.texts, setup.names, setup.metrics), report.gates.passed
    parts = {
        "Gain": findings.gain(changes, setup.metrics, metric, chosen.price),
        "Cost": findings.cost(changes, chosen.price),
        "Normal?": findings.normality(changes, passed),
    }
    choice = f"{chosen.tokens_spliced:,} new tokens with `{chosen.arm.method}`"
    choice += f" and `{setup.engine}`" if setup.engine else ""
    meanings = [f"`{chosen.arm.method}` {METHODS[chosen.arm.method]}."]
    meanings += [f"`{setup.engine}` {ENGINES[setup.engine]}."] if setup.engine else []
    parts = {"Choice": " ".join([f"Take {choice}.", *meanings]), **parts}
    notes = findings.little_text_notes(report.facts)
    notes += [warning for warning in report.warnings if not (passed and warning == DEMO_WARNING)]
    notes += [evidence.MULTIWORD] if chosen.arm.multiword_fraction else []
    outcome: Outcome = "caution" if findings.unusual(changes) else "good"
    if failed := [check for check in report.gates.checks if check.status == "fail"]:
        fix, outcome = remedy(failed[0], setup), "failed"
        headline = f"Even the best option fails: {fix.fault}"
        del parts["Choice"]
        parts = {**parts, "Gate": why(failed)}
        parts["Next"], command = next_step(failed, setup, config_file)
    elif DEMO_WARNING in report.warnings:
        outcome, headline = "demo", "The demo worked, but its advice holds only for the sample"
        parts["Next"], command = own_corpus("sweep", report.model_id)
    else:
        headline = f"{'Recommended' if outcome == 'good' else 'Best, but unusually costly'}: {choice}"
        parts["Choice"] = " ".join([f"It is one of {len(report.arms)} tokenizers tried.", *meanings])
        parts |= {"Caution": caution} if (caution := findings.sample_caution(report.facts)) else {}
        parts["Next"], command = "Build, score and register it:", run_command(report.recommended, {}, config_file)
    return Verdict(outcome, headline, parts, command, findings.basis(report.facts), notes)


def sweep_names(report: SweepReport) -> dict[str, str]:
    """What to call each of a sweep's texts, by the name that its metrics have."""
    return {key: text_name(key, report.facts, report.language) for key in report.chosen.against_base}


def sweep_setup(report: SweepReport) -> Setup:
    """The recommendation's figures under the names that a run gives them, and its settings."""
    chosen, metric = report.chosen, report.headline_metric
    engine = next((each for each in report.engines if each.name == report.engine), None)
    metrics = {
        f"base_{metric}": report.base[metric],
        metric: getattr(chosen, metric),
        "tokens_requested": chosen.arm.extension_size,
        "tokens_spliced": chosen.tokens_spliced,
        "retention_lines_changed": chosen.retention_lines_changed,
        **{f"{metric_prefix(key)}token_reduction": -each.value for key, each in chosen.against_base.items()},
        **(engine.metrics if engine else {}),
    }
    method = engine.options.get("method", "subword") if engine else None
    facts = (report.facts or RunFacts()).model_copy(update={"keys": report.recommended})
    return Setup(metrics, sweep_names(report), chosen.arm.method, method, facts)
