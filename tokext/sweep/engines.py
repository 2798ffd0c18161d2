"""Scoring the engines' checkpoints, and choosing among them."""

from collections.abc import Mapping, Sequence

from tokext.artifacts import TARGET, CheckReport, Documents, ModelRef, Role
from tokext.config.eval_init import ScoringOptions
from tokext.config.sweep import SweepConfig
from tokext.decision import evidence
from tokext.decision.findings import unusual
from tokext.decision.gates import bpb_metrics, model_gates, require_alike, verdict
from tokext.decision.texts import text_changes
from tokext.storage.urls import redact_values
from tokext.sweep.artifacts import BlockScores, EngineResult
from tokext.sweep.bootstrap import change

# Windows are batched within a block, so a block for each of many documents would leave a GPU idle.
_MAX_BLOCKS = 100


def score_blocks(
    model: ModelRef, texts: Mapping[str, Documents], options: ScoringOptions, probe_text: Documents | None
) -> BlockScores:
    """A model's bits and bytes on up to 100 blocks of each named text."""
    from tokext.stages.eval_init import score_model

    blocks = {name: _blocks(documents, options.max_docs) for name, documents in texts.items()}
    named = {f"{name} {index}": block for name in texts for index, block in enumerate(blocks[name])}
    reports = score_model(model, "model", named, options, probe_text)
    bits, num_bytes = {}, {}
    for name in texts:
        results = [reports[f"{name} {index}"].results["model"] for index in range(len(blocks[name]))]
        num_bytes[name] = [each.num_bytes for each in results]
        bits[name] = [each.bpb * each.num_bytes for each in results]
        if probe_text:
            num_bytes[f"{name}_probe"] = num_bytes[name]
            bits[f"{name}_probe"] = [each.probe_curve[-1].bpb * each.num_bytes for each in results]
    return BlockScores(bits=bits, num_bytes=num_bytes)


def _blocks(documents: Documents, max_docs: int) -> list[Documents]:
    texts = documents.texts[: max_docs if max_docs > 0 else None]
    count = min(len(texts), _MAX_BLOCKS)
    return [Documents(texts[index::count], documents.source) for index in range(count)]


def choose_engine(
    config: SweepConfig,
    base: BlockScores,
    scores: Sequence[BlockScores],
    verifications: Sequence[CheckReport],
    roles: Mapping[str, Role],
) -> tuple[list[EngineResult], EngineResult, str]:
    """Each engine's result, the chosen one, and the reason.

    The choice is the first listed that ties with the lowest BPB, among those that pass the gates if any does.
    `calibrated` then gives way to a `subword` engine whose cost is normal, since its lead doesn't outlast pretraining.
    """
    names, metrics = config.engine_names, [_metrics(base, each) for each in scores]
    gates = [verdict(model_gates(config.gates, each, roles)) for each in metrics]
    eligible = [index for index, report in enumerate(gates) if report.passed] or list(range(len(scores)))
    text = f"{TARGET}_probe" if config.eval_init.probe_steps else TARGET
    weights = {
        text.replace(TARGET, str(each.language)) if n else text: each.weight for n, each in enumerate(config.targets)
    }
    bits = [
        [value * weight / sum(base.bits[name]) for name, weight in weights.items() for value in each.bits[name]]
        for each in scores
    ]
    best = min(eligible, key=lambda index: sum(bits[index]))
    differences = [change(bits[best], each) for each in bits]
    chosen = next(index for index in eligible if differences[index].is_tie)
    plain = [
        index
        for index in eligible
        if config.engines[index].method == "subword"
        and gates[index].passed
        and not unusual(text_changes(roles, {name: name for name in roles}, metrics[index]))
    ]
    overtaken = chosen if plain and config.engines[chosen].method == "calibrated" else None
    if overtaken is not None:
        lowest = min(plain, key=lambda index: sum(bits[index]))
        chosen = next(index for index in plain if change(bits[lowest], bits[index]).is_tie)
    results = [
        EngineResult(
            name=names[index],
            options=redact_values(engine.as_configured()),
            metrics=metrics[index],
            against_best=None if index == best else differences[index],
            gates=gates[index],
            verification=verifications[index],
        )
        for index, engine in enumerate(config.engines)
    ]
    reason = _reason(results, results[chosen], results[best], text)
    if overtaken is not None:
        reason += (
            f" {evidence.CATCHING_UP} So `calibrated` is worth its time only if you will train for less than that."
        )
    if len(results) > 1:
        reason += f" {evidence.SHORT_PROBE if config.eval_init.probe_steps else evidence.NO_PROBE}"
    return results, results[chosen], reason


def _metrics(base: BlockScores, own: BlockScores) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for text in own.bits:
        require_alike(text, {"num_bytes": (sum(base.num_bytes[text]), sum(own.num_bytes[text]))})
        metrics |= bpb_metrics(text, base.bpb(text), own.bpb(text))
    return metrics


def _reason(results: Sequence[EngineResult], chosen: EngineResult, best: EngineResult, text: str) -> str:
    own, base = chosen.metrics[f"{text}_bpb"], chosen.metrics[f"base_{text}_bpb"]
    when = "" if text == TARGET else " after the probe"
    sentences = [f"{chosen.name} has {own:.3f} bits per byte{when}, against the base's {base:.3f}."]
    for other in results:
        if other is chosen:
            continue
        if chosen.gates.passed and not other.gates.passed:
            sentences.append(f"{other.name} fails a gate.")
        elif other is best and chosen.against_best and not chosen.against_best.is_tie:
            sentences.append(f"{other.name} is lowest, at {other.metrics[f'{text}_bpb']:.3f}.")
        elif other.against_best and not other.against_best.is_tie:
            sentences.append(f"{other.name} is {other.against_best.value:.1%} above {best.name}.")
        else:
            sentences.append(f"{other.name} ties with the lowest.")
    return " ".join(sentences if chosen.gates.passed else [*sentences, "No engine passes the gates."])
