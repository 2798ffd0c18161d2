"""The gates: whether a comparison earns a checkpoint the alias `ready`, or a trained one the alias `trained`."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from tokext.artifacts import RETENTION, TARGET, Check, CheckReport
from tokext.config.pipeline import GatesConfig, Limit, TrainedLimits
from tokext.decision.compare import METRICS
from tokext.formats.comparison import Comparison, TextComparison
from tokext.measurements import EvalSet

ENOUGH_TEXT_BYTES = 5000
GROWTH_GATE = "max_token_growth"
WRITING_GATE = "max_trained_broken_rise"


def token_gates(gates: GatesConfig, summary: Mapping[str, Any], comparison: Comparison) -> list[Check]:
    """The gates that need no weights: on the budget, on the tokens saved, and on what pruning costs."""
    delivered, budget = summary["tokens_spliced"], summary["tokens_requested"]
    checks = [_turned_off("budget_delivered")]
    if gates.budget_delivered:
        checks = [_outcome("budget_delivered", delivered >= budget, f"{delivered:,} of {budget:,} tokens")]
    for key, text in comparison.targets.items():
        name, saved, least = _gate_name("min_token_reduction", key), text.token_reduction, gates.min_token_reduction
        if least == "off":
            checks.append(_turned_off(name))
        elif not budget:
            checks.append(Check(name=name, status="skip", detail="no new tokens were asked for"))
        else:
            checks.append(_outcome(name, saved >= least, f"{saved:.1%} fewer tokens; needs {least:.1%}"))
    if summary.get("vocab_size"):
        checks += _growth_gates(gates.max_token_growth, comparison.kept | ({} if budget else comparison.targets))
    return checks


def _growth_gates(limit: Limit, texts: Mapping[str, TextComparison]) -> list[Check]:
    if limit == "off":
        return [_turned_off(GROWTH_GATE)]
    checks = []
    for key, text in texts.items():
        growth = -text.token_reduction
        checks.append(_outcome(f"{GROWTH_GATE}.{key}", growth <= limit, f"{growth:+.1%} tokens; allows {limit:+.1%}"))
    return checks


def model_gates(gates: GatesConfig, comparison: Comparison) -> list[Check]:
    """The gates on an untrained checkpoint's bits per byte. Inherited languages count as retention."""
    kept = _bpb_gates("max_retention_bpb_ratio", gates.max_retention_bpb_ratio, comparison.kept)
    return kept + _bpb_gates("max_target_bpb_ratio", gates.max_target_bpb_ratio, comparison.targets)


def trained_gates(gates: TrainedLimits, against_base: Comparison | None) -> list[Check]:
    """The gates on a trained model. They are undecided without its comparison with the original base."""
    targets, kept = (against_base.targets, against_base.kept) if against_base else ({}, {})
    return [
        *_bpb_gates("max_trained_target_bpb_ratio", gates.max_trained_target_bpb_ratio, targets),
        *_bpb_gates("max_trained_retention_bpb_ratio", gates.max_trained_retention_bpb_ratio, kept),
        *_writing_gates(gates.max_trained_broken_rise, targets | kept),
    ]


def _writing_gates(limit: Limit, texts: Mapping[str, TextComparison]) -> list[Check]:
    """For each text that both models wrote from, the gate on the fault whose share of the answers rose most clearly."""
    if limit == "off":
        return [_turned_off(WRITING_GATE)]
    checks = []
    for key, text in texts.items():
        faults = [name for name in text.figures if METRICS[name].of_writing]
        if faults:
            worst = max(faults, key=lambda name: text.figures[name].change.low)
            figure, what = text.figures[worst], METRICS[worst].label.lower()
            detail = f"{what}: {figure.after:.0%} of {text.samples}, and the base has {figure.before:.0%}"
            checks.append(_outcome(f"{WRITING_GATE}.{key}", figure.change.low <= limit, detail))
    return checks


def short_texts(texts: EvalSet, max_docs: int) -> list[str]:
    """The keys of the texts that are too short to pass a gate on. One that reaches a cap is what the user asked for."""
    short = []
    for key, text in texts.texts.items():
        is_capped = any(0 < cap <= len(text.documents) for cap in (max_docs, text.cap))
        if not is_capped and sum(len(document.encode()) for document in text.documents) < ENOUGH_TEXT_BYTES:
            short.append(key)
    return short


def undecided_on(short: Container[str], checks: Iterable[Check]) -> list[Check]:
    """The checks, with those that passed on one of the short texts left undecided."""
    judged = []
    for check in checks:
        if check.status == "pass" and gate_text(check) in short:
            detail = f"less than {ENOUGH_TEXT_BYTES // 1000} kB of text, which is too little to decide on"
            judged.append(Check(name=check.name, status="undecided", detail=detail))
        else:
            judged.append(check)
    return judged


def gate_text(check: Check) -> str:
    """The key of the text that a gate judges. Empty if it judges no single text."""
    gate, _, key = check.name.partition(".")
    if key:
        return key
    if gate.endswith("retention_bpb_ratio"):
        return RETENTION
    return TARGET if gate.endswith(("target_bpb_ratio", "token_reduction")) else ""


def gate_report(checks: list[Check]) -> CheckReport:
    """A report of `checks`, which passes unless one of them fails or is undecided."""
    return CheckReport(subject="gates", passed=not any(check.is_unmet for check in checks), checks=checks)


def _bpb_gates(gate: str, limit: Limit, texts: Mapping[str, TextComparison]) -> list[Check]:
    scored = {_gate_name(gate, key): text.bpb for key, text in texts.items() if text.bpb}
    if limit == "off":
        return [_turned_off(name) for name in scored or [gate]]
    if not scored:
        return [Check(name=gate, status="undecided", detail="the base was not scored on such text")]
    return [
        _outcome(name, bpb.ratio <= limit, f"{bpb.ratio:.4f}× the base's bits per byte; allows {limit:g}×")
        for name, bpb in scored.items()
    ]


def _gate_name(gate: str, key: str) -> str:
    return gate if key in (TARGET, RETENTION) else f"{gate}.{key}"


def _outcome(name: str, holds: bool, detail: str) -> Check:
    return Check(name=name, status="pass" if holds else "fail", detail=detail)


def _turned_off(name: str) -> Check:
    return Check(name=name, status="skip", detail="turned off")
