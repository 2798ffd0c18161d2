"""From the arms' token counts to their figures."""

from collections.abc import Sequence

from tokext.artifacts import TARGET
from tokext.config.sweep import SweepConfig
from tokext.decision.cost import estimate_price
from tokext.sweep.artifacts import ArmMeasurement, ArmResult, BaseMeasurement
from tokext.sweep.bootstrap import change


def weighted_tokens(config: SweepConfig, base: BaseMeasurement, own: ArmMeasurement) -> list[float]:
    """An arm's tokens in each document of the target texts, scaled so that each language counts by its weight."""
    names = [TARGET, *(str(target.language) for target in config.targets[1:])]
    totals = {name: sum(base.measurement.tokens[name]) for name in names}
    scales = {
        name: each.weight * totals[TARGET] / totals[name] for name, each in zip(names, config.targets, strict=True)
    }
    return [count * scale for name, scale in scales.items() for count in own.measurement.tokens[name]]


def arm_results(config: SweepConfig, base: BaseMeasurement, arms: Sequence[ArmMeasurement]) -> list[ArmResult]:
    """Each arm's figures, from its token counts. `arms` come plainest first."""
    return [_result(config, base, arm, _plainest_peer(arm, arms)) for arm in arms]


def _plainest_peer(own: ArmMeasurement, arms: Sequence[ArmMeasurement]) -> ArmMeasurement:
    return next(other for other in arms if other.arm.extension_size == own.arm.extension_size)


def _result(config: SweepConfig, base: BaseMeasurement, own: ArmMeasurement, peer: ArmMeasurement) -> ArmResult:
    summary, by_text = own.summary, own.measurement.tokens
    tokens, spliced = sum(by_text[TARGET]), summary["tokens_spliced"]
    against_base = {name: change(base.measurement.tokens[name], counts) for name, counts in by_text.items()}
    comparable = spliced == peer.summary["tokens_spliced"]
    flag = None
    if not comparable:
        flag = f"has {spliced:,} new tokens and {peer.arm.name} has {peer.summary['tokens_spliced']:,}: not ranked"
    elif spliced < own.arm.extension_size:
        flag = f"has only {spliced:,} new tokens: the corpus supplies no more"
    ranked = comparable and peer is not own
    assert own.measurement.use.new_tokens
    return ArmResult(
        name=own.arm.name,
        arm=own.arm,
        training_docs=summary["corpus_stats"]["training_docs"],
        tokens_spliced=spliced,
        vocab_size=summary["final_vocab_size"],
        tokens=tokens,
        fertility=tokens / base.words,
        chars_per_token=base.chars / tokens,
        against_base=against_base,
        against_plainest=change(*(weighted_tokens(config, base, each) for each in (peer, own))) if ranked else None,
        flag=flag,
        retention_lines_changed=summary["retention"]["lines_changed"],
        unseen_share=own.measurement.use.new_tokens.unseen_share,
        price=estimate_price(
            base.model_size, summary["final_vocab_size"], -against_base[TARGET].value, config.init_embeddings
        ),
    )
