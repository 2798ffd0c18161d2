"""Steps that make the tokenizer and the checkpoint."""

import gc
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import Annotated

from tokext.artifacts import (
    RETENTION,
    Checkpoint,
    CheckReport,
    Documents,
    ExtendedTokenizer,
    Fingerprint,
    IdRemap,
    TrainingText,
    WordCounts,
)
from tokext.config.extend import ExtendConfig
from tokext.config.init_embeddings import InitEmbeddingsConfig, InitOptions
from tokext.config.verify import VerifyConfig
from tokext.errors import TokextError
from tokext.materializers.folders import output_folder
from tokext.measurements import EvalSet
from tokext.steps.definition import Keys, Needs, cached_step
from tokext.steps.support.pinning import check_engine_unchanged, model_unchanged, with_pinned_inputs
from tokext.steps.support.space import check_space
from tokext.tokenizer.load import load_tokenizer, read_id_remap


@cached_step
def extend_tokenizer(
    base: Fingerprint,
    word_counts: list[WordCounts],
    running_texts: list[Documents],
    keep_texts: list[Documents],
    texts: EvalSet,
    keys: Keys,
) -> tuple[Annotated[ExtendedTokenizer, "tokenizer"], Annotated[IdRemap, "id_remap"]]:
    """Learn the new tokens from word counts, and write the tokenizer."""
    from tokext.stages.extend import Extender  # a run that is served from the cache needn't import the stages

    started = time.perf_counter()
    config = ExtendConfig.parse(keys | asdict(base.model))
    training, keep = training_texts(word_counts, running_texts), texts_to_keep(config, keep_texts)
    tokenizer = ExtendedTokenizer(output_folder("tokenizer"))
    Extender(config, load_tokenizer(base.model), training, texts.scored[RETENTION], keep).write(tokenizer.path, started)
    gc.collect()  # reference cycles hold the training's tables, and a local run loads models in this process next
    return tokenizer, id_remap_of(tokenizer)


@cached_step
def adopt_tokenizer(
    base: Fingerprint, vocabulary: Fingerprint, texts: EvalSet
) -> tuple[Annotated[ExtendedTokenizer, "tokenizer"], Annotated[IdRemap, "id_remap"]]:
    """Write the base's tokenizer with a vocabulary that was learned elsewhere."""
    from tokext.stages.adopt import adopt

    source = replace(vocabulary.model, trust_remote_code=base.model.trust_remote_code)
    with model_unchanged(vocabulary):
        tokenizer = adopt(base.model, source, texts.scored[RETENTION], output_folder("tokenizer"))
    return tokenizer, id_remap_of(tokenizer)


@Needs(gpu=lambda keys: InitOptions.parse(keys).needs_gpu, checkpoint_copies=2)
@cached_step
def init_embeddings(
    base: Fingerprint,
    tokenizer: ExtendedTokenizer,
    id_remap: IdRemap,
    keys: Keys,
    engine_inputs: Fingerprint | None = None,
    texts: EvalSet | None = None,
) -> Annotated[Checkpoint, "checkpoint"]:
    """Resize the base to the tokenizer and fill the new rows. The engine learns from none of the `texts`."""
    from tokext.stages.init_embeddings import init_embeddings as resize

    if engine_inputs:
        keys = with_pinned_inputs(keys, engine_inputs)
    folders = {"extended_tokenizer": tokenizer.path, "output_dir": output_folder("checkpoint")}
    config = InitEmbeddingsConfig.parse(keys | _base_keys(base, "base_model") | folders)
    check_space(base, config.dtype, builds_here=True)
    checkpoint = resize(config, scored=list(texts.scored.values()) if texts else [], id_remap=id_remap)
    if engine_inputs:
        check_engine_unchanged(engine_inputs, config)
    return checkpoint


@Needs(checkpoint_copies=2)
@cached_step
def verify_checkpoint(
    base: Fingerprint, checkpoint: Checkpoint, texts: EvalSet, pad_to_multiple_of: int
) -> Annotated[CheckReport, "verification"]:
    """Audit the checkpoint against the base. A fault, or weights that weren't compared, fails the run."""
    from tokext.stages.verify import audit, require_weight_checks

    keys = {"path": checkpoint.path, "pad_to_multiple_of": pad_to_multiple_of}
    report = audit(VerifyConfig.parse(keys | _base_keys(base, "base")), texts.scored[RETENTION])
    faults = [f"{check.name} ({check.detail})" for check in report.faults]
    if faults:
        raise TokextError(
            "verification_failed",
            f"the checkpoint fails {'; '.join(faults)}",
            "Nothing was registered. Report this to tokext's maintainers, with the base's name.",
        )
    require_weight_checks(report)
    return report


def training_texts(counts: list[WordCounts], running: Sequence[Documents]) -> list[TrainingText]:
    """Each language's word counts, paired with its running text if multiword tokens need one."""
    return [TrainingText(words, text.texts if text else []) for words, text in zip_longest(counts, running)]


def texts_to_keep(config: ExtendConfig, texts: Sequence[Documents]) -> dict[str, list[str]]:
    """The documents of each `keep` corpus by name. `texts` follows the sorted names, since stored keys lose order."""
    return {name: text.texts for name, text in zip(sorted(config.keep), texts, strict=True)}


def id_remap_of(tokenizer: ExtendedTokenizer) -> IdRemap:
    """The new id of each base token that survives in the tokenizer."""
    return read_id_remap(tokenizer.path) or IdRemap({id_: id_ for id_ in range(tokenizer.summary["base_vocab_size"])})


def _base_keys(base: Fingerprint, model_key: str) -> Keys:
    return {model_key if key == "model_id" else key: value for key, value in asdict(base.model).items()}
