"""The cached steps of a sweep. `texts` are the target text, the retention text, and the others that `names` gives."""

import gc
from dataclasses import asdict
from functools import lru_cache
from typing import Annotated

from zenml import get_step_context

from tokext.artifacts import (
    RETENTION,
    TARGET,
    Checkpoint,
    Documents,
    ExtendedTokenizer,
    Fingerprint,
    ModelRef,
    NamedTexts,
    WordCounts,
)
from tokext.config.corpus import CorpusConfig
from tokext.config.eval_init import ScoringOptions
from tokext.config.extend import ExtendConfig
from tokext.config.sweep import Arm, SweepConfig
from tokext.materializers.sweeps import ArmFoldersMaterializer
from tokext.steps.build import training_texts
from tokext.steps.definition import Keys, cached_step, uncached_step
from tokext.steps.support.needs import SCORING
from tokext.steps.support.pinning import fingerprint_corpus
from tokext.storage.staging import write_manifest
from tokext.sweep import engines, recommend
from tokext.sweep.artifacts import ArmFolders, ArmMeasurements, BaseMeasurement, BlockScores, Choice
from tokext.tokenizer.as_written import as_written
from tokext.tokenizer.load import LoadedTokenizer, load_tokenizer


@uncached_step
def cap_corpus(source: Fingerprint, samples: int) -> Annotated[Fingerprint, "corpus_source"]:
    """The fingerprint of a corpus cut to `samples` documents.

    It is uncached because the cache would return the path at which the same contents were first seen.
    """
    capped = CorpusConfig.parse(source.pinned | {"samples": samples, "num_docs": None})
    return fingerprint_corpus(capped, dict(enumerate(source.checksums)))


@cached_step
def measure_base(
    base: Fingerprint, texts: list[Documents], names: list[str], others: NamedTexts | None = None
) -> Annotated[BaseMeasurement, "base"]:
    """Count the base's tokens in each text, and its parameters."""
    from tokext.checkpoint.size import model_size
    from tokext.sweep import arms

    bpe, _ = as_written(_load(base.digest, base.model), base.model)
    measured = arms.measure_base(bpe, _named(texts, names, others), model_size(base.model))
    return measured.model_copy(update={"roles": measured.roles | (others.roles if others else {})})


@cached_step
def build_arms(
    base: Fingerprint,
    word_counts: WordCounts,
    texts: list[Documents],
    names: list[str],
    keys: Keys,
    group: list[Keys],
    running_text: Documents | None = None,
    other_counts: list[WordCounts] = [],  # noqa: B006
    other_running_texts: list[Documents] = [],  # noqa: B006
    others: NamedTexts | None = None,
) -> tuple[Annotated[ArmFolders, "tokenizers"], Annotated[ArmMeasurements, "measurements"]]:
    """Write and measure the tokenizers of a group of arms that share one BPE training."""
    from tokext.stages.extend import Extender
    from tokext.sweep import arms

    config, named = ExtendConfig.parse(keys | asdict(base.model)), _named(texts, names, others)
    training = training_texts([word_counts, *other_counts], [running_text, *other_running_texts])
    extender = Extender(config, _load(base.digest, base.model), training, named[RETENTION])
    folder = ArmFoldersMaterializer(get_step_context().get_output_artifact_uri("tokenizers")).local_folder()
    measurements = arms.build_arms(extender, [Arm.parse(arm) for arm in group], named, folder)
    del extender
    gc.collect()  # reference cycles hold the training's tables, and a local sweep trains the next group in this process
    write_manifest(folder, "arms")
    return ArmFolders(folder), measurements


@cached_step
def choose_arm(
    keys: Keys, base: BaseMeasurement, measurements: list[ArmMeasurements], folders: list[ArmFolders]
) -> tuple[Annotated[Choice, "choice"], Annotated[ExtendedTokenizer, "tokenizer"]]:
    """Pick the arm to recommend, and pass its tokenizer on."""
    arms = [arm for each in measurements for arm in each.arms]
    refused = {name: why for each in measurements for name, why in each.refused.items()}
    choice = recommend.choose_arm(SweepConfig.parse(keys), base, arms, refused)
    return choice, ExtendedTokenizer(next(path for each in folders if (path := each.path / choice.arm).is_dir()))


@SCORING
@cached_step
def score_blocks(
    base: Fingerprint,
    target: Documents,
    retention: Documents,
    keys: Keys,
    probe_text: Documents | None = None,
    checkpoint: Checkpoint | None = None,
    others: NamedTexts | None = None,
) -> Annotated[BlockScores, "scores"]:
    """Score blocks of each text with the checkpoint, or with the base if there is none."""
    model = base.model.at(checkpoint.path) if checkpoint else base.model
    return engines.score_blocks(model, _named([target, retention], [], others), ScoringOptions.parse(keys), probe_text)


@lru_cache(maxsize=1)
def _load(digest: str, model: ModelRef) -> LoadedTokenizer:
    """Local steps share a process, and a large vocabulary takes seconds to load. `digest` tells a changed folder."""
    return load_tokenizer(model)


def _named(texts: list[Documents], names: list[str], others: NamedTexts | None) -> dict[str, Documents]:
    return dict(zip([TARGET, RETENTION, *names], texts, strict=True)) | (others.documents if others else {})
