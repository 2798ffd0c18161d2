"""The verdict on a model that has had its continued pretraining."""

from typing import TYPE_CHECKING

from tokext.artifacts import RETENTION
from tokext.decision import evidence, findings
from tokext.decision.findings import direction, listed, sentence
from tokext.decision.texts import text_name
from tokext.decision.verdict import Outcome, Verdict

if TYPE_CHECKING:
    from tokext.report.versions import TrainedReport


def trained_names(report: "TrainedReport") -> dict[str, str]:
    """What to call each text that a trained model was scored on."""
    return {key: text_name(key, report.facts, None) for key in report.bpb}


def trained_verdict(report: "TrainedReport") -> Verdict:
    """The verdict on a trained model: against the original base if that was scored, and else against its parent."""
    names, languages = trained_names(report), [key for key in report.bpb if key != RETENTION]
    reference = "base" if "base" in report.bpb[RETENTION] else "parent"
    against = "the original model" if reference == "base" else "the untrained version"
    change = {key: bpb["trained"] / bpb[reference] - 1 for key, bpb in report.bpb.items()}

    def predicts(keys: list[str]) -> str:
        return listed(f"{names[key]} {direction(change[key], 'worse', 'better', 'as well')}" for key in keys)

    gain = "Not known. No text of its added languages was scored."
    if languages:
        gain = f"Against {against}, it predicts {predicts(languages)}. {findings.BPB_MEANING}"
    if saved := {names[key]: -share for key, share in report.token_reduction.items() if key != RETENTION}:
        fewer = (f"{name} takes {direction(each, 'more', 'fewer', 'no fewer')} tokens" for name, each in saved.items())
        gain += f" {sentence(listed(fewer))}"
    behind = [names[key] for key in languages if change[key] >= 0]
    forgot = change[RETENTION] > evidence.USUAL_FORGETTING
    normal = f"{'No' if forgot else 'Yes'}. {evidence.FORGETTING}"
    parts = {"Gain": gain, "Cost": f"It predicts {predicts([RETENTION])}.", "Normal?": normal}
    parts |= {"Caution": caution} if (caution := findings.sample_caution(report.facts)) else {}
    version = f"version {report.model_uri.rpartition('/')[2]}"
    outcome: Outcome = "caution"
    command = f"tokext handoff {report.model_uri}"
    if languages and (first := report.bpb[languages[0]])["trained"] >= first["parent"]:
        outcome, headline = "failed", f"Don't use {version}: training made it no better at {names[languages[0]]}"
        parts["Normal?"] = "No. Even a short training improves on the untrained version."
        parts["Next"] = "Check that the token files were made with its tokenizer. Train again from:"
        command = f"tokext handoff {report.parent}"
    elif not languages:
        headline = f"Registered {version}, but its gain is unknown"
        parts["Next"] = "Score it on text in its language. YOUR_FOLDER is the model, and YOUR_TEXT is that text:"
        command = f"tokext register YOUR_FOLDER parent={report.parent} eval_corpus.path=YOUR_TEXT"
    elif behind:
        headline = f"Not there yet: {version} is still behind {against} at {listed(behind)}"
        parts["Next"] = f"Train it further on {listed(behind)}. To fetch it:"
    elif forgot:
        headline = f"Mixed: {version} gained, but lost much at {names[RETENTION]}"
        parts["Next"] = f"Train it further, with more of {names[RETENTION]} mixed in. To fetch it:"
    else:
        outcome, headline = "good", f"Good: {version} beats {against} at {listed(names[key] for key in languages)}"
        parts["Next"] = "Fetch the model, and test it on your own tasks:"
    notes = [*findings.little_text_notes(report.facts), *report.warnings]
    return Verdict(outcome, headline, parts, command, findings.basis(report.facts), notes)
