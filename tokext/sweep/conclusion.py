"""Putting a sweep's findings together."""

from collections.abc import Sequence
from typing import Any

from tokext.artifacts import TARGET, CheckReport
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import GatesConfig
from tokext.config.sweep import SweepConfig
from tokext.decision.cost import estimate_price
from tokext.decision.facts import source_of, text_facts, with_settings
from tokext.decision.findings import sentence
from tokext.decision.gates import metric_prefix, tokenizer_gates, verdict
from tokext.decision.warnings import run_warnings
from tokext.formats.facts import RunFacts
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
    reasons, facts = dict(choice.reasons), _facts(config, base, measured, scores)
    warnings = run_warnings(config, measured.summary) + _notes(base, chosen, facts)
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
        texts=base.roles,
        facts=facts,
    )


def _facts(config: SweepConfig, base: BaseMeasurement, arm: ArmMeasurement, scores: Sequence[BlockScores]) -> RunFacts:
    texts = {}
    for key, counts in base.measurement.tokens.items():
        known = text_facts(config, arm.summary, key, config.first_language.name if key == TARGET else key)
        more: dict[str, Any] = {"docs": len(counts), "words": base.words if key == TARGET else 0}
        more |= {"scored_bytes": sum(scores[0].num_bytes.get(key, ()))} if scores else {}
        more |= {"source": source_of(config.other_corpora[key])} if key in config.other_corpora else {}
        texts[key] = known.model_copy(update=more)
    return with_settings(config, arm.summary, texts)


def _repriced(arms: Sequence[ArmResult], base: BaseMeasurement, options: InitOptions) -> list[ArmResult]:
    """An engine's keys may untie, pad or cast otherwise than the shared ones."""
    prices = (estimate_price(base.model_size, arm.vocab_size, -arm.against_base[TARGET].value, options) for arm in arms)
    return [arm.model_copy(update={"price": price}) for arm, price in zip(arms, prices, strict=True)]


def _notes(base: BaseMeasurement, chosen: ArmResult, facts: RunFacts) -> list[str]:
    notes = [
        sentence(f"{facts.texts[name].name} takes {cost.value:.2%} more tokens than under the base")
        for name, cost in chosen.against_base.items()
        if cost.low > 0
    ]
    if (docs := len(base.measurement.tokens[TARGET])) < _FEW_DOCS:
        notes.append(f"The intervals rest on only {docs} documents, and are likely too narrow.")
    if chosen.price and chosen.price.estimated_speedup < 1:
        notes.append("The larger output layer is estimated to cost more decoding time than the shorter text saves.")
    return notes
