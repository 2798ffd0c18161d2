"""The uncached steps of a sweep: those that look at its inputs afresh, and the one that tells MLflow."""

from typing import Annotated

from tokext.artifacts import CheckReport, Documents, Fingerprint
from tokext.config.corpus import SCORING_DOC_CAP, CorpusConfig
from tokext.config.extend import ExtendOptions
from tokext.config.init_embeddings import InitOptions
from tokext.config.sweep import SweepConfig
from tokext.corpus.reader import Corpus
from tokext.registry.run_record import log_corpora
from tokext.registry.sweeps import log_sweep
from tokext.report.output import sweep_files
from tokext.steps.definition import MLFLOW_RUN_KEY, Keys, uncached_step
from tokext.steps.support.dashboards import show_result
from tokext.steps.support.mlflow_store import connect
from tokext.steps.support.pinning import fingerprint_engine
from tokext.steps.tracking import corpus_digests, current_run, lineage_of, start_run
from tokext.sweep.artifacts import ArmMeasurements, BaseMeasurement, BlockScores, Choice, SweepReport
from tokext.sweep.conclusion import conclude
from tokext.sweep.verdict import sweep_verdict


@uncached_step
def open_sweep(
    keys: Keys,
) -> tuple[
    Annotated[Fingerprint, "base_model"],
    Annotated[Fingerprint, "corpus_source"],
    Annotated[Fingerprint, "retention_source"],
    Annotated[Fingerprint, "eval_source"],
    Annotated[Fingerprint, "probe_source"],
]:
    """Open the sweep's MLflow run, and fingerprint its base and corpora."""
    _, (base, corpus, retention, evaluation, probe) = start_run(SweepConfig.parse(keys))
    return base, corpus, retention, evaluation, probe  # ZenML counts outputs only in a literal tuple


@uncached_step
def pin_engine(keys: Keys, language: str | None, extend: Keys) -> Annotated[Fingerprint, "engine_inputs"]:
    """Fingerprint what one engine reads from outside the pipeline."""
    return fingerprint_engine(InitOptions.parse(keys), ExtendOptions.parse(extend).target_language(language))


@uncached_step
def read_other_corpus(keys: Keys) -> Annotated[Documents, "documents"]:
    """Read one of `other_corpora`. Later steps are cached by the text itself."""
    return Documents(Corpus(CorpusConfig.parse(keys), SCORING_DOC_CAP).read_spread(), keys)


@uncached_step
def conclude_sweep(
    keys: Keys,
    base: Fingerprint,
    corpus: Fingerprint,
    base_measurement: BaseMeasurement,
    measurements: list[ArmMeasurements],
    choice: Choice,
    verifications: list[CheckReport],
    scores: list[BlockScores],
) -> Annotated[SweepReport, "sweep_report"]:
    """Make the sweep's report, and log it to MLflow."""
    run, run_id = current_run()
    arms, lineage = [arm for each in measurements for arm in each.arms], lineage_of(run, base, corpus)
    lineage[MLFLOW_RUN_KEY] = run_id
    config = SweepConfig.parse(keys)
    report = conclude(config, base_measurement, arms, choice, verifications, scores, lineage)
    summary = next(each.summary for each in arms if not each.arm.corpus_size)
    with connect() as client:
        log_corpora(client, run_id, config, summary, corpus_digests(run, config, corpus))
        log_sweep(client, run_id, report, sweep_files(report))
        client.set_terminated(run_id)
        show_result(client, run, run_id, sweep_verdict(report))
    return report
