"""The end of a sweep: choosing among the engines, and putting the findings together."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokext.artifacts import TARGET, CheckReport
from tokext.config.init_embeddings import InitOptions
from tokext.config.pipeline import GatesConfig
from tokext.config.sweep import SweepConfig
from tokext.decision.bootstrap import change
from tokext.decision.compare import compare, flat_metrics
from tokext.decision.facts import run_facts, warnings_of
from tokext.decision.gates import gate_report, model_gates, short_texts, token_gates, undecided_on
from tokext.decision.measure import estimate_price
from tokext.formats.comparison import Comparison
from tokext.measurements import EvalSet, Measurement
from tokext.storage.urls import redact, redact_values
from tokext.sweep.arms import target_weights
from tokext.sweep.artifacts import ArmResult, BuiltArm, Choice, EngineResult, SweepReport

_FEW_DOCS = 30


@dataclass(frozen=True)
class TriedEngine:
    """The chosen arm's checkpoint under one engine: its scores and its audit."""

    measurement: Measurement
    verification: CheckReport


def conclude(
    config: SweepConfig,
    texts: EvalSet,
    base: Measurement,
    arm: BuiltArm,
    choice: Choice,
    tried: Sequence[TriedEngine],
    lineage: dict[str, str],
    has_weights: bool = True,
) -> SweepReport:
    """The sweep's final report, from the arm that was chosen and each engine that was tried on it."""
    reasons, measured = dict(choice.reasons), arm.measurement
    engines: list[EngineResult] = []
    engine = options = None
    if tried:
        engines, engine, reasons["engine"] = choose_engine(config, texts, base, tried)
        options, measured = config.engines[engines.index(engine)], tried[engines.index(engine)].measurement
    comparison, keys = compare(texts, base, measured), config.run_keys(arm.arm, options)
    if not has_weights:
        keys["tokenizer_only"] = True
    arms = [_repriced(each, base, options or config.init_embeddings) for each in choice.arms]
    facts = run_facts(config, arm.summary, texts, measured)
    notes = facts.notes + _notes(comparison, next(each for each in arms if each.name == choice.arm), base)
    if arm.summary["tokens_spliced"] < arm.arm.extension_size and config.gates.budget_delivered:
        keys["gates"] = keys.get("gates", {}) | {"budget_delivered": False}
        notes.append("The corpus can't fill the budget, so recommended.yaml turns the gate `budget_delivered` off.")
    facts = facts.model_copy(update={"keys": redact_values(keys), "notes": notes})
    checks = token_gates(GatesConfig.parse(keys.get("gates", {})), arm.summary, comparison)
    if engine:
        checks += engine.gates.checks
    if not facts.is_demo:
        checks = undecided_on(short_texts(texts, config.eval_init.max_docs), checks)
    return SweepReport(
        arms=arms,
        arm=choice.arm,
        reasons=reasons,
        model_id=redact(config.model_id),
        language=config.all_languages.name,
        headline_metric=comparison.headline_metric,
        base={
            "vocab_size": arm.summary["base_vocab_size"],
            "docs": len(base.counts[TARGET].tokens),
            "tokens": sum(base.counts[TARGET].tokens),
            "fertility": comparison.first.figures["fertility"].before,
            "chars_per_token": comparison.first.figures["chars_per_token"].before,
            "retention_lines": arm.summary["retention"]["lines"],
        },
        engines=engines,
        engine=engine.name if engine else None,
        gates=gate_report(checks),
        verification=engine.verification if engine else None,
        before=base.use,
        after=measured.use,
        recommended=facts.keys,
        warnings=warnings_of(facts),
        lineage=lineage,
        texts=comparison.roles,
        facts=facts,
        comparison=comparison,
    )


def choose_engine(
    config: SweepConfig, texts: EvalSet, base: Measurement, tried: Sequence[TriedEngine]
) -> tuple[list[EngineResult], EngineResult, str]:
    """Each engine's result, the chosen one, and the reason.

    The choice is the first listed that ties with the lowest BPB, among those that pass the gates if any does.
    """
    comparisons = [compare(texts, base, each.measurement) for each in tried]
    gates = [gate_report(model_gates(config.gates, each)) for each in comparisons]
    eligible = [index for index, report in enumerate(gates) if report.passed] or list(range(len(tried)))
    bits = [_weighted_bits(config, base, each.measurement) for each in tried]
    best = min(eligible, key=lambda index: sum(bits[index]))
    differences = [change(bits[best], each) for each in bits]
    chosen = next(index for index in eligible if differences[index].is_tie)
    results = [
        EngineResult(
            name=config.engine_names[index],
            options=redact_values(engine.as_configured()),
            metrics=flat_metrics(comparisons[index]),
            against_best=None if index == best else differences[index],
            gates=gates[index],
            verification=tried[index].verification,
            comparison=comparisons[index],
        )
        for index, engine in enumerate(config.engines)
    ]
    figures, when = comparisons[chosen].first.figures, ""
    if "probe_bpb" in figures:
        when = " after the probe"
    figure = figures.get("probe_bpb") or figures["bpb"]
    sentences = [
        f"{results[chosen].name} has {figure.after:.3f} bits per byte{when}, against the base's {figure.before:.3f}."
    ]
    sentences += [_standing(each, results[chosen], results[best]) for each in results if each is not results[chosen]]
    if not gates[chosen].passed:
        sentences.append("No engine passes the gates.")
    if len(results) > 1:
        sentences.append("These are scores at the start of training, and an engine's lead shrinks as training goes on.")
    return results, results[chosen], " ".join(sentences)


def _weighted_bits(config: SweepConfig, base: Measurement, own: Measurement) -> list[float]:
    """A model's bits in each document of the target texts, after any probe, with each language counting by weight."""
    bits = []
    for key, weight in target_weights(config).items():
        before, after = base.scores[key], own.scores[key]
        scale = weight / sum(before.probe_bits or before.bits)
        bits += [value * scale for value in after.probe_bits or after.bits]
    return bits


def _standing(other: EngineResult, chosen: EngineResult, best: EngineResult) -> str:
    if chosen.gates.passed and not other.gates.passed:
        return f"{other.name} fails a gate."
    if other.against_best and not other.against_best.is_tie:
        return f"{other.name} is {other.against_best.value:.1%} above {best.name}."
    return f"{other.name} ties with the lowest."


def _repriced(arm: ArmResult, base: Measurement, options: InitOptions) -> ArmResult:
    """The arm with its price under an engine's keys, which may untie, pad or cast otherwise than the shared ones."""
    price = estimate_price(base.model_size, arm.vocab_size, -arm.against_base[TARGET].value, options)
    return arm.model_copy(update={"price": price})


def _notes(comparison: Comparison, chosen: ArmResult, base: Measurement) -> list[str]:
    notes = []
    for key, cost in chosen.against_base.items():
        if cost.low > 0:
            notes.append(f"Against the base, {comparison.names[key]} takes {cost.value:.2%} more tokens.")
    docs = len(base.counts[TARGET].tokens)
    if docs < _FEW_DOCS:
        notes.append(f"The intervals rest on only {docs} documents, and are likely too narrow.")
    if chosen.price and chosen.price.estimated_speedup < 1:
        notes.append("The larger output layer is estimated to cost more decoding time than the shorter text saves.")
    return notes
