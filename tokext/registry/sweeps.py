"""A sweep in MLflow: the parent run has the recommendation, and a nested run has each arm or engine."""

from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from tokext.artifacts import TARGET
from tokext.registry import runs
from tokext.registry.run_record import show_verdict
from tokext.sweep.artifacts import ArmResult, SweepReport
from tokext.sweep.verdict import sweep_verdict

_COUNTS = {"training_docs", "tokens_spliced", "tokens", "retention_lines_changed"}
_RATIOS = {"fertility", "chars_per_token", "unseen_share"}


def log_sweep(client: MlflowClient, run_id: str, report: SweepReport, files: Mapping[str, str]) -> None:
    """Log a sweep's report to its run, with a nested run for each arm and engine. `files` maps names to texts."""
    parent = client.get_run(run_id)
    experiment_id = parent.info.experiment_id
    link = {key: value for key, value in parent.data.tags.items() if key == runs.ZENML_URL_TAG}
    # A retried step finds the runs that its first attempt made.
    children = client.search_runs([experiment_id], f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{run_id}'")
    earlier = {child.info.run_name: child for child in children}

    def log_child(name: str, keys: Mapping[str, Any], metrics: Mapping[str, float], tags: Mapping[str, str]) -> None:
        child = earlier.get(name) or client.create_run(experiment_id, None, {MLFLOW_PARENT_RUN_ID: run_id}, name)
        runs.log_parameters(client, child.info.run_id, keys)
        recommended = {"tokext.recommended": str(name in (report.arm, report.engine)).lower()}
        runs.log_results(client, child.info.run_id, metrics, {**tags, **recommended, **link})
        runs.set_description(client, child.info.run_id, "")
        client.set_terminated(child.info.run_id)

    for arm in report.arms:
        keys = {"extend": arm.arm.extend_keys, "corpus.samples": arm.arm.corpus_size}
        log_child(arm.name, keys, _metrics(arm), {"tokext.flag": arm.flag} if arm.flag else {})
    metrics = _metrics(report.chosen) | {f"base_{key}": report.base[key] for key in ("fertility", "chars_per_token")}
    for engine in report.engines:
        keys = {"extend": report.chosen.arm.extend_keys, "init_embeddings": engine.options}
        log_child(engine.name, keys, engine.metrics | {"gates_passed": engine.gates.passed}, {})
        metrics |= engine.metrics if engine.name == report.engine else {}
    chosen = {"tokext.arm": report.arm} | ({"tokext.engine": report.engine} if report.engine else {})
    runs.log_results(client, run_id, metrics | {"gates_passed": report.gates.passed}, report.lineage | chosen)
    for name, text in files.items():
        client.log_text(run_id, text, name)
    show_verdict(client, run_id, sweep_verdict(report))


def _metrics(arm: ArmResult) -> dict[str, float]:
    return {
        **arm.model_dump(include=_COUNTS | _RATIOS),
        "final_vocab_size": arm.vocab_size,
        "token_reduction": -arm.against_base[TARGET].value,
        **{f"token_change.{name}": each.value for name, each in arm.against_base.items() if name != TARGET},
        **(arm.price.model_dump() if arm.price else {}),
    }
