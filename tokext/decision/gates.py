"""The figures of a run, and whether they earn its checkpoint the alias `ready`."""

import operator
from collections.abc import Callable, Mapping

from tokext.artifacts import BpbReport, Check, CheckReport, FertilityReport
from tokext.config.pipeline import GatesConfig


def compare_fertility(base: FertilityReport, extended: FertilityReport) -> dict[str, float]:
    return {
        "base_fertility": base.metrics.fertility,
        "fertility": extended.metrics.fertility,
        "base_chars_per_token": base.metrics.chars_per_token,
        "chars_per_token": extended.metrics.chars_per_token,
        "token_reduction": 1 - extended.totals.tokens / base.totals.tokens,
    }


def compare_bpb(text: str, base: BpbReport, extended: BpbReport) -> dict[str, float]:
    (before,), (after,) = base.results.values(), extended.results.values()
    pairs = {f"{text}_bpb": (before.bpb, after.bpb)}
    if after.probe_curve:
        pairs[f"{text}_probe_bpb"] = (before.probe_curve[-1].bpb, after.probe_curve[-1].bpb)
    metrics: dict[str, float] = {}
    for name, (old, new) in pairs.items():
        metrics |= {f"base_{name}": old, name: new, f"{name}_ratio": new / old}
    return metrics


def check_gates(gates: GatesConfig, metrics: Mapping[str, float], against_ready: Check) -> CheckReport:
    return verdict([*tokenizer_gates(gates, metrics), *model_gates(gates, metrics), against_ready])


def tokenizer_gates(gates: GatesConfig, metrics: Mapping[str, float]) -> list[Check]:
    budget = metrics["tokens_requested"] if gates.budget_delivered else "off"
    return [
        _gate("budget_delivered", metrics["tokens_spliced"], operator.ge, budget, "{:,.0f} of {:,.0f} tokens"),
        _gate(
            "min_token_reduction",
            metrics["token_reduction"],
            operator.ge,
            gates.min_token_reduction,
            "{:.1%} fewer tokens; needs {:.1%}",
        ),
    ]


def model_gates(gates: GatesConfig, metrics: Mapping[str, float]) -> list[Check]:
    return [
        _gate(f"max_{ratio}", metrics[ratio], operator.le, limit, "{:.4f}× the base's; allows {:g}×")
        for ratio, limit in (
            ("retention_bpb_ratio", gates.max_retention_bpb_ratio),
            ("target_bpb_ratio", gates.max_target_bpb_ratio),
        )
    ]


def verdict(checks: list[Check]) -> CheckReport:
    return CheckReport(subject="gates", passed=all(check.status != "fail" for check in checks), checks=checks)


def _gate(name: str, value: float, holds: Callable[[float, float], bool], limit: float | str, detail: str) -> Check:
    if isinstance(limit, str):
        return Check(name=name, status="skip", detail="turned off")
    return Check(name=name, status="pass" if holds(value, limit) else "fail", detail=detail.format(value, limit))
