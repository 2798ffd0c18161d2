"""The figures of a run, and whether they earn its checkpoint the alias `ready`."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

from tokext.artifacts import RETENTION, TARGET, BpbReport, Check, CheckReport, FertilityReport, Role
from tokext.config.pipeline import GatesConfig
from tokext.config.versions import TrainedGatesConfig
from tokext.errors import TokextError

_SCORING_SETTINGS = ("dtype", "max_length", "stride", "passage_bytes", "probe")
_BPB_DETAIL = "{:.4f}× the base's bits per byte; allows {:g}×"
ENOUGH_TEXT_BYTES = 5000


def metric_prefix(text: str) -> str:
    """What begins the names of a text's token metrics. The first target's have no prefix."""
    return "" if text == TARGET else f"{text}_"


def compare_fertility(text: str, base: FertilityReport, extended: FertilityReport) -> dict[str, float]:
    """The token metrics of the text named `text`: the base's, the result's, and the share of tokens saved."""
    prefix = metric_prefix(text)
    return {
        f"base_{prefix}fertility": base.metrics.fertility,
        f"{prefix}fertility": extended.metrics.fertility,
        f"base_{prefix}chars_per_token": base.metrics.chars_per_token,
        f"{prefix}chars_per_token": extended.metrics.chars_per_token,
        f"{prefix}token_reduction": 1 - extended.totals.tokens / base.totals.tokens,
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


def tokenizer_gates(gates: GatesConfig, metrics: Mapping[str, float], roles: Mapping[str, Role]) -> list[Check]:
    """The gates that need no weights: the budget is delivered, and enough tokens are saved in each target text."""
    budget = metrics["tokens_requested"] if gates.budget_delivered else "off"
    checks = [_gate("budget_delivered", metrics["tokens_spliced"], operator.ge, budget, "{:,.0f} of {:,.0f} tokens")]
    for text in (text for text, role in roles.items() if role == "target"):
        name, saved = _gate_name("min_token_reduction", text), metrics[f"{metric_prefix(text)}token_reduction"]
        checks.append(_gate(name, saved, operator.ge, gates.min_token_reduction, "{:.1%} fewer tokens; needs {:.1%}"))
    return checks


def model_gates(gates: GatesConfig, metrics: Mapping[str, float], roles: Mapping[str, Role]) -> list[Check]:
    """The gates on each text's bits per byte, as multiples of the base's. Inherited languages count as retention."""
    checks = []
    for text, role in sorted(roles.items(), key=lambda entry: entry[1] == "target"):
        key = "max_target_bpb_ratio" if role == "target" else "max_retention_bpb_ratio"
        ratio = metrics[f"{text}_bpb_ratio"]
        checks.append(_gate(_gate_name(key, text), ratio, operator.le, getattr(gates, key), _BPB_DETAIL))
    return checks


def trained_gates(gates: TrainedGatesConfig, ratios: Mapping[str, float], roles: Mapping[str, Role]) -> list[Check]:
    """The gates on a trained model. `ratios` are its bits per byte over the original base's, for each scored text."""
    checks = []
    for text, role in roles.items():
        key = "max_trained_target_bpb_ratio" if role == "target" else "max_trained_retention_bpb_ratio"
        name, limit = _gate_name(key, text), getattr(gates, key)
        if text in ratios or limit == "off":
            checks.append(_gate(name, ratios.get(text, 0), operator.le, limit, _BPB_DETAIL))
        else:
            checks.append(Check(name=name, status="undecided", detail="the base was not scored on such text"))
    return checks


def is_too_little(documents: Sequence[str], caps: Iterable[int]) -> bool:
    """Whether a text is too short to pass a gate on. One that reaches a cap on documents is what the user asked for."""
    if any(0 < cap <= len(documents) for cap in caps):
        return False
    return sum(len(document.encode()) for document in documents) < ENOUGH_TEXT_BYTES


def undecided_on(short_texts: Sequence[str], checks: Iterable[Check]) -> list[Check]:
    """The checks, with those that passed on one of the short texts left undecided."""
    judged = []
    for check in checks:
        if check.status == "pass" and gate_text(check) in short_texts:
            detail = f"less than {ENOUGH_TEXT_BYTES // 1000} kB of text, which is too little to decide on"
            judged.append(Check(name=check.name, status="undecided", detail=detail))
        else:
            judged.append(check)
    return judged


def gate_text(check: Check) -> str | None:
    """The key of the text that a gate judges, or None if it judges no single text."""
    gate, _, text = check.name.partition(".")
    if text:
        return text
    if gate.endswith("retention_bpb_ratio"):
        return RETENTION
    return TARGET if gate.endswith(("target_bpb_ratio", "token_reduction")) else None


def verdict(checks: list[Check]) -> CheckReport:
    """A report of `checks`, which passes unless one of them fails or is undecided."""
    return CheckReport(subject="gates", passed=not any(check.is_unmet for check in checks), checks=checks)


def _gate_name(key: str, text: str) -> str:
    return key if text in (TARGET, RETENTION) else f"{key}.{text}"


def _gate(name: str, value: float, holds: Callable[[float, float], bool], limit: float | str, detail: str) -> Check:
    if isinstance(limit, str):
        return Check(name=name, status="skip", detail="turned off")
    return Check(name=name, status="pass" if holds(value, limit) else "fail", detail=detail.format(value, limit))
