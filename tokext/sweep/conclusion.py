"""Putting a sweep's findings together."""

from collections.abc import Sequence

from tokext.artifacts import TARGET, CheckReport
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import GatesConfig
from tokext.config.sweep import SweepConfig
from tokext.decision.cost import estimate_price
from tokext.decision.gates import metric_prefix, tokenizer_gates, verdict
from tokext.decision.warnings import run_warnings
from tokext.storage.urls import redact, redact_values
from tokext.sweep.artifacts import (
    ArmMeasurement,
    ArmResult,
    BaseMeasurement,
    BlockScores,
    Choice,
    EngineResult,
    SweepReport,
)
from tokext.sweep.engines import choose_engine

_FEW_DOCS = 30


def conclude(
    config: SweepConfig,
    base: BaseMeasurement,
    arms: Sequence[ArmMeasurement],
    choice: Choice,
    verifications: Sequence[CheckReport],
    scores: Sequence[BlockScores],
    lineage: dict[str, str],
) -> SweepReport:
    """The sweep's final report. `verifications` are of each engine's checkpoint; `scores` start with the base's."""
    chosen = next(result for result in choice.arms if result.name == choice.arm)
    measured = next(each for each in arms if each.arm == chosen.arm)
    figures = {
        "tokens_requested": chosen.arm.extension_size,
        "tokens_spliced": chosen.tokens_spliced,
        **{f"{metric_prefix(name)}token_reduction": -each.value for name, each in chosen.against_base.items()},
    }
    reasons = dict(choice.reasons)
    warnings = run_warnings(config, measured.summary) + _notes(base, chosen)
    engines: list[EngineResult] = []
    engine = options = None
    if config.engines:
        engines, engine, reasons["engine"] = choose_engine(config, scores[0], scores[1:], verifications, base.roles)
        options = config.engines[engines.index(engine)]
    keys = config.run_keys(chosen.arm, options)
    if chosen.tokens_spliced < chosen.arm.extension_size and config.gates.budget_delivered:
        keys["gates"] = keys.get("gates", {}) | {"budget_delivered": False}
        warnings.append("The corpus can't fill the budget, so recommended.yaml turns the gate `budget_delivered` off.")
    checks = tokenizer_gates(GatesConfig.parse(keys.get("gates", {})), figures, base.roles)
    if redact_values(keys) != keys:
        warnings.append("recommended.yaml has its URLs without their credentials.")
    tokens = sum(base.measurement.tokens[TARGET])
    return SweepReport(
        arms=_repriced(choice.arms, base, options or config.init_embeddings),
        arm=choice.arm,
        reasons=reasons,
        model_id=redact(config.model_id),
        language=config.all_languages.name,
        headline_metric=base.headline_metric,
        base={
            "vocab_size": measured.summary["base_vocab_size"],
            "docs": len(base.measurement.tokens[TARGET]),
            "tokens": tokens,
            "fertility": tokens / base.words,
            "chars_per_token": base.chars / tokens,
            "retention_lines": measured.summary["retention"]["lines"],
        },
        engines=engines,
        engine=engine.name if engine else None,
        gates=verdict(checks + (engine.gates.checks if engine else [])),
        verification=engine.verification if engine else None,
        before=base.measurement.use,
        after=measured.measurement.use,
        recommended=redact_values(keys),
        warnings=warnings,
        lineage=lineage,
    )


def _repriced(arms: Sequence[ArmResult], base: BaseMeasurement, options: InitOptions) -> list[ArmResult]:
    """An engine's keys may untie, pad or cast otherwise than the shared ones."""
    prices = (estimate_price(base.model_size, arm.vocab_size, -arm.against_base[TARGET].value, options) for arm in arms)
    return [arm.model_copy(update={"price": price}) for arm, price in zip(arms, prices, strict=True)]


def _notes(base: BaseMeasurement, chosen: ArmResult) -> list[str]:
    notes = [
        f"The {name} text takes {cost.value:.2%} more tokens than under the base."
        for name, cost in chosen.against_base.items()
        if cost.low > 0
    ]
    if (docs := len(base.measurement.tokens[TARGET])) < _FEW_DOCS:
        notes.append(f"The intervals rest on only {docs} documents, and are likely too narrow.")
    if chosen.price and chosen.price.estimated_speedup < 1:
        notes.append("The larger head is estimated to cost more decoding time than the shorter text saves.")
    return notes
