"""The figures of a run, and whether they earn its checkpoint the alias `ready`."""

import operator
from collections.abc import Callable, Mapping

from tokext.artifacts import BpbReport, Check, CheckReport, FertilityReport
from tokext.config.pipeline import GatesConfig
from tokext.errors import TokextError

_SCORING_SETTINGS = ("dtype", "max_length", "stride", "passage_bytes", "probe")


def compare_fertility(base: FertilityReport, extended: FertilityReport) -> dict[str, float]:
    """The fertility metrics of a run: the base's, the result's, and the share of tokens saved."""
    return {
        "base_fertility": base.metrics.fertility,
        "fertility": extended.metrics.fertility,
        "base_chars_per_token": base.metrics.chars_per_token,
        "chars_per_token": extended.metrics.chars_per_token,
        "token_reduction": 1 - extended.totals.tokens / base.totals.tokens,
    }


def compare_bpb(text: str, base: BpbReport, extended: BpbReport) -> dict[str, float]:
    """The BPB metrics of the text named `text`, from two reports that must have been scored alike."""
    (before,), (after,) = base.results.values(), extended.results.values()
    settings = {key: (getattr(base, key), getattr(extended, key)) for key in _SCORING_SETTINGS}
    require_alike(text, settings | {"num_bytes": (before.num_bytes, after.num_bytes)})
    metrics = bpb_metrics(text, before.bpb, after.bpb)
    if after.probe_curve:
        metrics |= bpb_metrics(f"{text}_probe", before.probe_curve[-1].bpb, after.probe_curve[-1].bpb)
    return metrics


def bpb_metrics(text: str, before: float, after: float) -> dict[str, float]:
    """The base's bits per byte on a text, the result's, and their ratio, under their metric names."""
    return {f"base_{text}_bpb": before, f"{text}_bpb": after, f"{text}_bpb_ratio": after / before}


def require_alike(text: str, settings: Mapping[str, tuple[object, object]]) -> None:
    """Raise `incomparable_scores` unless each pair, the base's value and the result's, is equal."""
    for key, (before, after) in settings.items():
        if before != after:
            raise TokextError(
                "incomparable_scores",
                f"on the {text} text, the base was scored with `{key}` {before} and the result with {after}",
                "Nothing was registered. Set that key under `eval_init`, or check that no tokenizer loses text.",
            )


def check_gates(gates: GatesConfig, metrics: Mapping[str, float], against_ready: Check) -> CheckReport:
    """The verdict of all gates on a run's metrics. `against_ready` is the gate that the registry decided."""
    return verdict([*tokenizer_gates(gates, metrics), *model_gates(gates, metrics), against_ready])


def tokenizer_gates(gates: GatesConfig, metrics: Mapping[str, float]) -> list[Check]:
    """The gates that need no weights: the budget is delivered, and enough tokens are saved."""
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
    """The gates on bits per byte, as multiples of the base's."""
    return [
        _gate(f"max_{ratio}", metrics[ratio], operator.le, limit, "{:.4f}× the base's; allows {:g}×")
        for ratio, limit in (
            ("retention_bpb_ratio", gates.max_retention_bpb_ratio),
            ("target_bpb_ratio", gates.max_target_bpb_ratio),
        )
    ]


def verdict(checks: list[Check]) -> CheckReport:
    """A report of `checks`, which passes unless one of them fails."""
    return CheckReport(subject="gates", passed=all(check.status != "fail" for check in checks), checks=checks)


def _gate(name: str, value: float, holds: Callable[[float, float], bool], limit: float | str, detail: str) -> Check:
    if isinstance(limit, str):
        return Check(name=name, status="skip", detail="turned off")
    return Check(name=name, status="pass" if holds(value, limit) else "fail", detail=detail.format(value, limit))
