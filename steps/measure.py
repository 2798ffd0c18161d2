"""Steps that measure the base and the result on the same text."""

from typing import Annotated

from tokext.artifacts import BpbReport, Checkpoint, Documents, ExtendedTokenizer, FertilityReport, Fingerprint, ModelRef
from tokext.config.eval_init import ScoringOptions
from tokext.steps.definition import Keys, cached_step
from tokext.steps.support.needs import SCORING
from tokext.tokenizer.as_written import load_as_written
from tokext.tokenizer.load import load_tokenizer


@cached_step
def evaluate_base(base: Fingerprint, text: Documents) -> Annotated[FertilityReport, "base_fertility"]:
    """Measure the base tokenizer's fertility on the text."""
    from tokext.stages.evaluate import measure_fertility

    return measure_fertility(load_as_written(base.model), text, name=base.model.model_id, label="base")


@cached_step
def evaluate_tokenizer(
    tokenizer: ExtendedTokenizer, text: Documents, label: str, trust_remote_code: bool = False
) -> Annotated[FertilityReport, "fertility"]:
    """Measure the extended tokenizer's fertility on the text."""
    from tokext.stages.evaluate import measure_fertility

    model = ModelRef(str(tokenizer.path), trust_remote_code=trust_remote_code)
    return measure_fertility(load_tokenizer(model), text, name=model.model_id, label=label)


@SCORING
@cached_step
def score_base(
    base: Fingerprint, target: Documents, retention: Documents, keys: Keys, probe_text: Documents | None = None
) -> tuple[Annotated[BpbReport, "base_target_bpb"], Annotated[BpbReport, "base_retention_bpb"]]:
    """Measure the base's bits per byte on the target and retention texts."""
    from tokext.stages.eval_init import REFERENCE_LABEL

    reports = _score(base.model, REFERENCE_LABEL, target, retention, keys, probe_text)
    return reports["target"], reports["retention"]


@SCORING
@cached_step
def score_checkpoint(
    base: Fingerprint,
    checkpoint: Checkpoint,
    target: Documents,
    retention: Documents,
    label: str,
    keys: Keys,
    probe_text: Documents | None = None,
) -> tuple[Annotated[BpbReport, "target_bpb"], Annotated[BpbReport, "retention_bpb"]]:
    """Measure the resized checkpoint's bits per byte on the target and retention texts."""
    model = base.model.at(checkpoint.path)
    reports = _score(model, label, target, retention, keys, probe_text)
    return reports["target"], reports["retention"]


def _score(
    model: ModelRef, label: str, target: Documents, retention: Documents, keys: Keys, probe_text: Documents | None
) -> dict[str, BpbReport]:
    from tokext.stages.eval_init import score_model

    texts = {"target": target, "retention": retention}
    return score_model(model, label, texts, ScoringOptions.parse(keys), probe_text)
