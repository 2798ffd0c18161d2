"""The verdict on a run, a sweep or a trained model, worded once for the report, the terminal and the dashboards."""

import shlex
from dataclasses import dataclass, replace
from typing import Literal

from tokext.artifacts import RETENTION, Check, CheckReport, Price, RunReport, TrainedReport
from tokext.config.pipeline import PipelineConfig
from tokext.config.versions import TrainedGatesConfig
from tokext.decision.compare import flat_metrics
from tokext.decision.facts import DEMO_WARNING, remake_token_files
from tokext.decision.gates import WRITING_GATE, gate_text, trained_gates
from tokext.formats.comparison import Comparison, RunFacts
from tokext.report import findings
from tokext.report.remedies import Setup, next_step, remedy, run_command, why
from tokext.report.wording import ENGINES, listed, method_meaning
from tokext.sweep.artifacts import SweepReport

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
    """When the figures were measured, and on how much of which text."""
    notes: list[str]

    def ending(self, headline: str, advice: str, command: str | None, **parts: str) -> "Verdict":
        """This verdict with its headline, any further `parts` that have text, and its next step."""
        further = {label: text for label, text in parts.items() if text}
        return replace(self, headline=headline, parts={**self.parts, **further, "Next": advice}, command=command)


def run_verdict(report: RunReport) -> Verdict:
    """The verdict on a pipeline run. Only a model that is fit for pretraining gets the hand-off as its command."""
    details, setup = report.details, run_setup(report)
    assert details and report.comparison
    facts, version = setup.facts, f"version {report.version}"
    verdict = _untrained(report.comparison, details.price, report.gates, facts)
    unmet = report.gates.faults or [check for check in report.gates.checks if check.is_unmet]
    if unmet:
        lead, gate = f"Don't train on {version}:", why(unmet)
        if not report.failed:
            lead, gate = f"Version {report.version} is sound, but", f"`{unmet[0].name}` found: {unmet[0].detail}."
            verdict = replace(verdict, outcome="caution")
        if not report.version:
            lead = "The run stopped with no model:"
        return verdict.ending(f"{lead} {remedy(unmet[0], setup).fault}", *next_step(unmet, setup), Gate=gate)
    if facts.is_demo:
        headline = "The demo worked, but its model is not for pretraining"
        return verdict.ending(headline, *_own_corpus("run", details.model_id))
    if report.tokenizer_uri:
        advice = "Give it to a model, where YOUR_MODEL has the base's tokenizer and its weights:"
        command = run_command(facts.keys, {"model_id": "YOUR_MODEL", "tokenizer_only": False}, facts.arguments)
        return verdict.ending("The tokenizer is good, and no model was built", advice, command)
    if not report.version:
        advice = "Build and score the model. The run does that next, unless it was stopped."
        return verdict.ending("The tokenizer is good so far", advice, None)
    caution = findings.sample_caution(facts)
    if facts.displaced_version:
        scope = "That matters only if you have already tokenized a corpus for pretraining."
        caution = f"{remake_token_files([facts.displaced_version])} {scope} {caution}".strip()
    lead = "Good:" if verdict.outcome == "good" else "Unusually costly, though"
    advice = "Pretrain it, by running again with a `train` block. For a trainer of your own, this fetches the model:"
    command = shlex.join(["tokext", "handoff", f"models:/{report.model_name}/{report.version}"])
    return verdict.ending(f"{lead} {version} is ready for pretraining", advice, command, Caution=caution)


def run_setup(report: RunReport) -> Setup:
    """What the advice on a run's failed gates depends on."""
    details = report.details
    assert details and details.facts
    return Setup(report.metrics, details.method, details.engine, details.facts, report.model_name)


def sweep_verdict(report: SweepReport, config_file: str | None = None) -> Verdict:
    """The verdict on a sweep's recommendation, whose command spells out its keys unless `config_file` holds them."""
    assert report.comparison
    chosen, setup = report.chosen, sweep_setup(report)
    verdict = _untrained(report.comparison, chosen.price, report.gates, setup.facts)
    failed = report.gates.faults
    if failed:
        headline = f"Even the best option fails: {remedy(failed[0], setup).fault}"
        return verdict.ending(headline, *next_step(failed, setup, config_file), Gate=why(failed))
    choice = f"{chosen.tokens_spliced:,} new tokens with `{chosen.arm.method}`"
    if chosen.arm.vocab_size:
        choice += f" in {chosen.vocab_size:,} ids"
    meaning = f"`{chosen.arm.method}` {method_meaning(chosen.arm.method, bool(chosen.arm.vocab_size))}."
    if setup.engine:
        choice += f" and `{setup.engine}`"
        meaning += f" `{setup.engine}` {ENGINES[setup.engine]}."
    opening = f"Take {choice}." if setup.facts.is_demo else f"It is one of {len(report.arms)} tokenizers tried."
    verdict = replace(verdict, parts={"Choice": f"{opening} {meaning}", **verdict.parts})
    if setup.facts.is_demo:
        headline = "The demo worked, but its advice holds only for the sample"
        return verdict.ending(headline, *_own_corpus("sweep", report.model_id))
    lead = "Recommended" if verdict.outcome == "good" else "Best, but unusually costly"
    command, caution = (
        run_command(report.recommended, {}, ["-c", config_file] if config_file else []),
        findings.sample_caution(setup.facts),
    )
    advice = "Build, score and register it:"
    if report.recommended.get("tokenizer_only"):
        advice = "The base has no weights, so this builds only the tokenizer:"
    return verdict.ending(f"{lead}: {choice}", advice, command, Caution=caution)


def sweep_setup(report: SweepReport) -> Setup:
    """What the advice on the failed gates of a sweep's recommendation depends on."""
    assert report.facts
    chosen, engine = report.chosen, None
    for each in report.engines:
        if each.name == report.engine:
            engine = each.options.get("method", "subword")
    metrics = {
        "tokens_requested": chosen.arm.extension_size,
        "tokens_spliced": chosen.tokens_spliced,
        "retention_lines_changed": chosen.retention_lines_changed,
        **(flat_metrics(report.comparison) if report.comparison else {}),
    }
    return Setup(metrics, chosen.arm.method, engine, report.facts)


def trained_verdict(report: TrainedReport) -> Verdict:
    """The verdict on a trained model, which follows its gates. Figures are against the base, or else the parent."""
    comparison = report.against_base or report.against_parent
    against = "the original model" if report.against_base else "the untrained version"
    targets, version = comparison.targets.values(), f"version {report.model_uri.rpartition('/')[2]}"
    gain = "Not known. No text of its added languages was scored."
    if targets:
        gain = f"Against {against}, it predicts {findings.predictions(targets)}. {findings.BPB_MEANING}"
    if targets and report.against_base:
        gain += f" {findings.tokens_saved(comparison)}"
    parts = {"Gain": gain, "Cost": f"It predicts {findings.predictions(comparison.kept.values())}."}
    if any(text.samples for text in comparison.texts.values()) and report.gates.passed:
        parts["Cost"] += " What it writes is within the limit on broken characters, loops and stray scripts."
    if report.against_control:
        ahead = findings.predictions(report.against_control.targets.values())
        parts["Control"] = f"Against the unextended model after the same training, it predicts {ahead}."
    verdict = Verdict("caution", "", parts, None, findings.basis(report.facts), findings.notes(report.facts))
    caution = findings.sample_caution(report.facts)
    if not (report.gates.passed or report.gates.faults):
        headline = f"No alias for {version}: its owner deleted the same model before"
        return verdict.ending(
            headline, "To use it after all, fetch it, and give the folder to `tokext register`.", None
        )
    if not report.gates.passed:
        fault, advice = _trained_remedy(report.gates.faults[0], report)
        verdict, gate = replace(verdict, outcome="failed"), why(report.gates.faults)
        return verdict.ending(f"Don't use {version}: {fault}", advice, None, Caution=caution, Gate=gate)
    if report.facts.is_demo:
        headline = "The demo worked, but its model is not for use"
        return replace(verdict, outcome="demo").ending(headline, *_own_corpus("run", report.lineage["origin.model_id"]))
    by_default = trained_gates(TrainedGatesConfig(), comparison)
    behind = listed(dict.fromkeys(comparison.names[gate_text(check)] for check in by_default if check.status == "fail"))
    if behind:
        headline = f"Mixed: {version} passes its loosened gates, but is behind {against} at {behind}"
    elif not targets:
        headline = f"Registered {version}, but its gain is unknown"
    else:
        headline = f"Good: {version} beats {against} at {listed(text.name for text in targets)}"
        verdict = replace(verdict, outcome="good")
    advice = "Fetch the model, and test it on your own tasks:"
    return verdict.ending(headline, advice, f"tokext handoff {report.model_uri}", Caution=caution)


def _untrained(comparison: Comparison, price: Price | None, gates: CheckReport, facts: RunFacts) -> Verdict:
    """The outcome, the gain and the cost of a result that has yet to be trained. It still lacks its ending."""
    notes = findings.notes(facts)
    outcome: Outcome = "caution" if findings.unusual(comparison) else "good"
    if not gates.passed:
        outcome = "failed"
        notes += [DEMO_WARNING] if facts.is_demo else []
    elif facts.is_demo:
        outcome = "demo"
    parts = {
        "Gain": findings.gain(comparison, price),
        "Cost": f"{findings.cost(comparison, price)} {findings.pruning_cost(comparison, facts)}".strip(),
        "Normal?": findings.normality(comparison, gates.passed),
    }
    return Verdict(outcome, "", parts, None, findings.basis(facts), notes)


def _own_corpus(command: str, model_id: str) -> tuple[str, str]:
    """The last part of a demo's verdict, and the `tokext` command that does the same on the user's text."""
    is_default = model_id == PipelineConfig.model_fields["model_id"].default
    base = "" if is_default else f" model_id={shlex.quote(model_id)}"
    advice = (
        "Run it on your own text. The demo's Hindi and English are small bundled samples, too small to rely on. "
        "YOUR_TEXT is your file or folder:"
    )
    return advice, f"tokext {command}{base} language=hindi corpus.path=YOUR_TEXT"


def _trained_remedy(check: Check, report: TrainedReport) -> tuple[str, str]:
    """What is wrong with a trained model that missed this gate, and what to do about it."""
    again = "and register it again."
    if not report.against_base:
        return "the original model was not scored", f"Set `base_model` to where that is now, {again}"
    text = report.against_parent.texts.get(gate_text(check))
    if not text:
        return "no text in its language was scored", f"Set `eval_corpus` to such text, {again}"
    if check.status == "undecided":
        keys = f"`retention_corpora.{gate_text(check)}`"
        if text is report.against_parent.first:
            keys = "`eval_corpus`"
        if gate_text(check) == RETENTION:
            keys = "`retention_corpus`"
        return f"there is too little of {text.name} to judge it on", f"Give more of it as {keys}, {again}"
    if check.name.startswith(WRITING_GATE):
        advice = "Read its answers in the report, and train it with more text of that kind."
        return f"what it writes from {text.name} is faulty more often than before", advice
    if report.training and text.role != "target":
        keys = "`replay.corpora`, or raise `replay.share`"
        return f"it has forgotten too much of {text.name}", f"Train again with other text of that kind in {keys}."
    if report.training and text.bpb and text.bpb.ratio < 1:
        advice = f"Train again with more than these {report.training.tokens:,} `tokens`."
        return f"it is still behind the original model at {text.name}", advice
    if text.role != "target":
        return f"it has forgotten too much of {text.name}", f"Train it with more of {text.name} mixed in, {again}"
    if text.bpb and text.bpb.ratio >= 1:
        return f"training made it no better at {text.name}", "Check that the token files were made with its tokenizer."
    return f"it is still behind the original model at {text.name}", f"Train it further on {text.name}, {again}"
