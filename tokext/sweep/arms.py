"""Building and measuring the arms."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokext.artifacts import TARGET, Documents, ExtendedTokenizer, ModelSize
from tokext.config.sweep import Arm
from tokext.errors import TokextError
from tokext.stages.evaluate import headline_metric
from tokext.stages.extend import Extender
from tokext.sweep.artifacts import ArmMeasurement, ArmMeasurements, BaseMeasurement, Measurement
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.usage import ChunkedDocuments, describe_use

logger = logging.getLogger(__name__)


def measure_base(base: Bpe, texts: Mapping[str, Documents], size: ModelSize | None) -> BaseMeasurement:
    """The base's token counts on each named text, and the target text's words and characters."""
    target = texts[TARGET].texts
    return BaseMeasurement(
        measurement=_measure(base, _chunked(texts), new_tokens=0),
        words=sum(len(text.split()) for text in target),
        chars=sum(map(len, target)),
        headline_metric=headline_metric(target),
        model_size=size,
    )


def build_arms(
    extender: Extender, arms: Sequence[Arm], texts: Mapping[str, Documents], folder: Path
) -> ArmMeasurements:
    """Write each arm's tokenizer under `folder`, and count its tokens on each named text.

    An arm whose budget is too small is left out, since that says nothing of the others.
    """
    chunked, results, refused = _chunked(texts), [], {}
    folder.mkdir(parents=True, exist_ok=True)
    for arm in arms:
        logger.info("Building %s.", arm.name)
        try:
            extension = extender.write(folder / arm.name, time.perf_counter(), **arm.extend_keys)
        except TokextError as error:
            if error.name != "budget_too_small":
                raise
            refused[arm.name] = f"{error.cause}. {error.remedy}"
            logger.warning("%s is left out: %s", arm.name, refused[arm.name])
            continue
        measurement = _measure(extension.bpe, chunked, extension.tokens_spliced)
        summary = ExtendedTokenizer(folder / arm.name).summary
        results.append(ArmMeasurement(arm=arm, summary=summary, measurement=measurement))
    return ArmMeasurements(arms=results, refused=refused)


def _chunked(texts: Mapping[str, Documents]) -> dict[str, ChunkedDocuments]:
    return {name: ChunkedDocuments(documents.texts) for name, documents in texts.items()}


def _measure(bpe: Bpe, texts: Mapping[str, ChunkedDocuments], new_tokens: int) -> Measurement:
    counts = {name: documents.count(bpe) for name, documents in texts.items()}
    use = describe_use(bpe, texts[TARGET].texts, counts[TARGET].by_id if new_tokens else None, new_tokens)
    return Measurement(tokens={name: each.by_document.tolist() for name, each in counts.items()}, use=use)
