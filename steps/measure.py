"""The steps that measure a model on the evaluation texts: the base, the result, or a sweep's checkpoints."""

from typing import Annotated

from tokext.artifacts import Checkpoint, Documents, ExtendedTokenizer, Fingerprint
from tokext.checkpoint.row_plan import extension_ids
from tokext.config.eval_init import ScoringOptions
from tokext.config.pipeline import GenerationConfig
from tokext.measurements import EvalSet, Measurement
from tokext.steps.definition import Keys, Needs, cached_step


@cached_step
def measure_tokens(
    base: Fingerprint, texts: EvalSet, label: str, tokenizer: ExtendedTokenizer | None = None
) -> Annotated[Measurement, "measurement"]:
    """Count the tokens in each text: the tokenizer's, or the base's if there is none."""
    from tokext.checkpoint.size import model_size  # a run that is served from the cache needn't import these
    from tokext.decision.measure import count_tokens

    if tokenizer:
        new_ids = extension_ids(tokenizer.path, tokenizer.summary["final_vocab_size"])
        return count_tokens(base.model.at(tokenizer.path), label, texts, new_ids)
    return count_tokens(base.model, label, texts).model_copy(update={"model_size": model_size(base.model)})


@Needs(gpu=lambda keys: keys.get("device") != "cpu", checkpoint_copies=1)
@cached_step
def score_model(
    base: Fingerprint,
    texts: EvalSet,
    counted: Measurement,
    keys: Keys,
    probe_text: Documents | None = None,
    checkpoint: Checkpoint | None = None,
) -> Annotated[Measurement, "measurement"]:
    """Measure bits per byte on each text: the checkpoint's, or the base's if there is none."""
    from tokext.decision.measure import with_scores

    model = base.model.at(checkpoint.path) if checkpoint else base.model
    return with_scores(counted, model, texts, ScoringOptions.parse(keys), probe_text)


@Needs(gpu=lambda keys: keys.get("device") != "cpu", checkpoint_copies=1)
@cached_step
def sample_answers(
    base: Fingerprint,
    texts: EvalSet,
    scored: Measurement,
    keys: Keys,
    generation: Keys,
    checkpoint: Checkpoint | None = None,
) -> Annotated[Measurement, "measurement"]:
    """Have a model write from each text's openings: the checkpoint, or the base if there is none."""
    from tokext.decision.behaviour import with_behaviour

    model = base.model.at(checkpoint.path) if checkpoint else base.model
    return with_behaviour(scored, model, texts, ScoringOptions.parse(keys), GenerationConfig.parse(generation))
