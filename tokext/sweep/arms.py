"""Building the arms, and from their measurements to their figures."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

from tokext.artifacts import TARGET, ExtendedTokenizer
from tokext.config.sweep import Arm, SweepConfig
from tokext.decision.bootstrap import change
from tokext.decision.compare import compare
from tokext.decision.measure import TokenMeter, estimate_price
from tokext.errors import TokextError
from tokext.formats.comparison import Change
from tokext.measurements import EvalSet, Measurement
from tokext.stages.extend import Extender
from tokext.sweep.artifacts import ArmResult, BuiltArm, BuiltArms

logger = logging.getLogger(__name__)


def build_arms(extender: Extender, arms: Sequence[Arm], texts: EvalSet, folder: Path) -> BuiltArms:
    """Write each arm's tokenizer under `folder`, and count its tokens on each text.

    An arm whose budget or size can't be met is left out, since that says nothing of the others.
    """
    meter, built, refused = TokenMeter(texts), [], {}
    folder.mkdir(parents=True, exist_ok=True)
    for arm in arms:
        logger.info("Building %s.", arm.name)
        try:
            extension = extender.write(folder / arm.name, time.perf_counter(), **arm.extend_keys)
        except TokextError as error:
            if error.name not in ("budget_too_small", "vocab_size_too_small", "vocab_size_too_large"):
                raise
            refused[arm.name] = f"{error.cause}. {error.remedy}"
            logger.warning("%s is left out: %s", arm.name, refused[arm.name])
            continue
        measurement = meter.measure(
            extension.bpe,
            arm.name,
            arm.name,
            new_ids=extension.new_ids,
            keep_first_space=arm.method == "expand",
        )
        built.append(BuiltArm(arm=arm, summary=ExtendedTokenizer(folder / arm.name).summary, measurement=measurement))
    return BuiltArms(arms=built, refused=refused)


def target_weights(config: SweepConfig) -> dict[str, float]:
    """The weight of each target language, by the key of its text."""
    first, *others = config.targets
    return {TARGET: first.weight} | {str(target.language): target.weight for target in others}


def token_change(config: SweepConfig, base: Measurement, one: BuiltArm, other: BuiltArm) -> Change:
    """The change in tokens from one arm to another, with each target language counting by its weight."""

    def weighted_tokens(arm: BuiltArm) -> list[float]:
        tokens = []
        for key, weight in target_weights(config).items():
            scale = weight / sum(base.counts[key].tokens)
            tokens += [count * scale for count in arm.measurement.counts[key].tokens]
        return tokens

    return change(weighted_tokens(one), weighted_tokens(other))


def arm_result(config: SweepConfig, texts: EvalSet, base: Measurement, own: BuiltArm, plainest: BuiltArm) -> ArmResult:
    """An arm's figures against the base, and against the plainest arm of its budget."""
    summary, comparison = own.summary, compare(texts, base, own.measurement)
    spliced, flag, against_plainest = summary["tokens_spliced"], None, None
    if spliced != plainest.summary["tokens_spliced"]:
        peer = f"{plainest.arm.name} has {plainest.summary['tokens_spliced']:,}"
        flag = f"has {spliced:,} new tokens and {peer}: not ranked"
    else:
        if spliced < own.arm.extension_size:
            flag = f"has only {spliced:,} new tokens: the corpus supplies no more"
        if plainest is not own:
            against_plainest = token_change(config, base, plainest, own)
    use = own.measurement.use.new_tokens
    target, vocab_size = comparison.first, summary["final_vocab_size"]
    return ArmResult(
        name=own.arm.name,
        arm=own.arm,
        training_docs=summary["corpus_stats"]["training_docs"],
        tokens_spliced=spliced,
        vocab_size=vocab_size,
        tokens=sum(own.measurement.counts[TARGET].tokens),
        fertility=target.figures["fertility"].after,
        chars_per_token=target.figures["chars_per_token"].after,
        against_base={key: text.figures["fertility"].change for key, text in comparison.texts.items()},
        against_plainest=against_plainest,
        flag=flag,
        retention_lines_changed=summary["retention"]["lines_changed"],
        unseen_share=use.unseen_share if use else 0,
        price=estimate_price(base.model_size, vocab_size, target.token_reduction, config.init_embeddings),
    )
