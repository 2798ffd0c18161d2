"""The verdict on a model that has had its continued pretraining."""

from typing import TYPE_CHECKING

from tokext.artifacts import RETENTION, Check
from tokext.config.versions import TrainedGatesConfig
from tokext.decision import findings
from tokext.decision.findings import direction, listed, sentence
from tokext.decision.gates import gate_text
from tokext.decision.remedies import why
from tokext.decision.texts import text_name
from tokext.decision.verdict import Outcome, Verdict

if TYPE_CHECKING:
    from tokext.report.versions import TrainedReport


def trained_names(report: "TrainedReport") -> dict[str, str]:
    """What to call each text that a trained model was scored on."""
    return {key: text_name(key, report.facts, None) for key in report.bpb}


def trained_verdict(report: "TrainedReport") -> Verdict:
    """The verdict on a trained model, which follows its gates. Figures are against the base, or else the parent."""
    names = trained_names(report)
    targets = [key for key, role in report.texts.items() if role == "target"]
    kept = [key for key in report.texts if key not in targets]
    reference = "base" if "base" in report.bpb[RETENTION] else "parent"
    against = "the original model" if reference == "base" else "the untrained version"
    ratios = {key: bpb["trained"] / bpb[reference] for key, bpb in report.bpb.items()}

    def predicts(keys: list[str]) -> str:
        return listed(f"{names[key]} {direction(ratios[key] - 1, 'worse', 'better', 'as well')}" for key in keys)

    gain = "Not known. No text of its added languages was scored."
    if targets:
        gain = f"Against {against}, it predicts {predicts(targets)}. {findings.BPB_MEANING}"
    if targets and report.token_reduction:
        fewer = {names[key]: direction(-report.token_reduction[key], "more", "fewer", "no fewer") for key in targets}
        gain += f" {sentence(listed(f'{name} takes {change} tokens' for name, change in fewer.items()))}"
    parts = {"Gain": gain, "Cost": f"It predicts {predicts(kept)}."}
    if caution := findings.sample_caution(report.facts):
        parts["Caution"] = caution

    defaults, version = TrainedGatesConfig(), f"version {report.model_uri.rpartition('/')[2]}"
    beyond = [key for key in targets if ratios[key] > float(defaults.max_trained_target_bpb_ratio)]
    beyond += [key for key in kept if ratios[key] > float(defaults.max_trained_retention_bpb_ratio)]
    outcome: Outcome = "caution"
    command: str | None = f"tokext handoff {report.model_uri}"
    advice = "Fetch the model, and test it on your own tasks:"
    if not report.gates.passed:
        fault, advice = _fault_and_advice(report.gates.faults[0], report)
        outcome, headline, command = "failed", f"Don't use {version}: {fault}", None
        parts["Gate"] = why(report.gates.faults)
    elif beyond:
        behind = listed(names[key] for key in beyond)
        headline = f"Mixed: {version} passes its loosened gates, but is behind {against} at {behind}"
    elif not targets:
        headline = f"Registered {version}, but its gain is unknown"
    else:
        outcome, headline = "good", f"Good: {version} beats {against} at {listed(names[key] for key in targets)}"
    notes = [*findings.little_text_notes(report.facts), *report.warnings]
    return Verdict(outcome, headline, {**parts, "Next": advice}, command, findings.basis(report.facts), notes)


def _fault_and_advice(check: Check, report: "TrainedReport") -> tuple[str, str]:
    text, again = gate_text(check) or "", "and register it again."
    if text not in report.bpb:
        return "no text in its language was scored", f"Set `eval_corpus` to such text, {again}"
    name, bpb, is_target = trained_names(report)[text], report.bpb[text], report.texts[text] == "target"
    if "base" not in bpb:
        return "the original model was not scored", f"Set `base_model` to where that is now, {again}"
    if check.status == "undecided":
        keys = "`eval_corpus`" if is_target else "`retention_corpus` or `retention_corpora`"
        return f"there is too little of {name} to judge it on", f"Give more of it as {keys}, {again}"
    if not is_target:
        return f"it has forgotten too much of {name}", f"Train it with more of {name} mixed in, {again}"
    if bpb["trained"] >= bpb["parent"]:
        return f"training made it no better at {name}", "Check that the token files were made with its tokenizer."
    return f"it is still behind the original model at {name}", f"Train it further on {name}, {again}"
