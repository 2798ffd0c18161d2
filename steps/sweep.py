"""The steps that only a sweep has."""

import gc
from dataclasses import asdict
from functools import lru_cache
from typing import Annotated

from zenml import get_step_context

from tokext.artifacts import (
    RETENTION,
    CheckReport,
    Documents,
    ExtendedTokenizer,
    Fingerprint,
    IdRemap,
    ModelRef,
    WordCounts,
)
from tokext.config.extend import ExtendConfig
from tokext.config.sweep import Arm, SweepConfig
from tokext.materializers.sweeps import ArmFoldersMaterializer
from tokext.measurements import EvalSet, Measurement
from tokext.registry.run_record import log_corpora, log_sweep
from tokext.report.output import sweep_files
from tokext.report.verdict import sweep_verdict
from tokext.steps.build import id_remap_of, texts_to_keep, training_texts
from tokext.steps.definition import MLFLOW_RUN_KEY, Keys, cached_step, uncached_step
from tokext.steps.support.dashboards import show_result
from tokext.steps.support.mlflow_store import connect
from tokext.steps.support.space import has_weights
from tokext.steps.tracking import corpus_digests, current_run, lineage_of
from tokext.storage.staging import write_manifest
from tokext.sweep.artifacts import ArmFolders, BuiltArms, Choice, SweepReport
from tokext.tokenizer.load import LoadedTokenizer, load_tokenizer


@cached_step
def build_arms(
    base: Fingerprint,
    word_counts: list[WordCounts],
    running_texts: list[Documents],
    keep_texts: list[Documents],
    texts: EvalSet,
    keys: Keys,
    group: list[Keys],
) -> tuple[Annotated[ArmFolders, "tokenizers"], Annotated[BuiltArms, "arms"]]:
    """Write and measure the tokenizers of a group of arms that share one BPE training."""
    from tokext.stages.extend import Extender  # a run that is served from the cache needn't import the stages
    from tokext.sweep import arms

    config, training = ExtendConfig.parse(keys | asdict(base.model)), training_texts(word_counts, running_texts)
    keep = texts_to_keep(config, keep_texts)
    extender = Extender(config, _load(base.digest, base.model), training, texts.scored[RETENTION], keep)
    folder = ArmFoldersMaterializer(get_step_context().get_output_artifact_uri("tokenizers")).local_folder()
    built = arms.build_arms(extender, [Arm.parse(arm) for arm in group], texts, folder)
    del extender
    gc.collect()  # reference cycles hold the training's tables, and a local sweep trains the next group in this process
    write_manifest(folder, "arms")
    return ArmFolders(folder), built


@cached_step
def choose_arm(
    keys: Keys, texts: EvalSet, base: Measurement, built: list[BuiltArms], folders: list[ArmFolders]
) -> tuple[
    Annotated[Choice, "choice"],
    Annotated[ExtendedTokenizer, "tokenizer"],
    Annotated[IdRemap, "id_remap"],
    Annotated[Measurement, "measurement"],
]:
    """Pick the arm to recommend, and pass its tokenizer on."""
    from tokext.sweep import recommend

    arms = BuiltArms.joined(built)
    choice = recommend.choose_arm(SweepConfig.parse(keys), texts, base, arms)
    paths = [each.path / choice.arm for each in folders]
    tokenizer = ExtendedTokenizer(next(path for path in paths if path.is_dir()))
    return choice, tokenizer, id_remap_of(tokenizer), arms.named(choice.arm).measurement


@uncached_step
def conclude_sweep(
    keys: Keys,
    base: Fingerprint,
    texts: EvalSet,
    base_measurement: Measurement,
    built: list[BuiltArms],
    choice: Choice,
    scored: list[Measurement],
    verifications: list[CheckReport],
) -> Annotated[SweepReport, "sweep_report"]:
    """Make the sweep's report, and log it to MLflow. `scored` and `verifications` have an entry for each engine."""
    from tokext.sweep.conclusion import TriedEngine, conclude

    config, (run, run_id) = SweepConfig.parse(keys), current_run()
    arm, lineage = BuiltArms.joined(built).named(choice.arm), lineage_of(run, base) | {MLFLOW_RUN_KEY: run_id}
    tried = [TriedEngine(*pair) for pair in zip(scored, verifications, strict=True)]
    report = conclude(config, texts, base_measurement, arm, choice, tried, lineage, has_weights(base.model))
    with connect() as client:
        log_corpora(client, run_id, config, arm.summary, corpus_digests(run))
        log_sweep(client, run_id, report, sweep_files(report))
        client.set_terminated(run_id)
        show_result(client, run, run_id, sweep_verdict(report))
    return report


@lru_cache(maxsize=1)
def _load(digest: str, model: ModelRef) -> LoadedTokenizer:
    """Local steps share a process, and a large vocabulary takes seconds to load. `digest` tells a changed folder."""
    return load_tokenizer(model)
