"""What a pipeline's run or a sweep shows in MLflow: its name, its parameters, its corpora and its verdict.

On SQLite, MLflow lists parameters, metrics and tags in the order of their logging, so what matters is logged first.
"""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.entities.model_registry import ModelVersion
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT, MLFLOW_PARENT_RUN_ID

from tokext.artifacts import TARGET
from tokext.config.engines import EngineOptions
from tokext.config.pipeline import PipelineConfig
from tokext.config.sweep import SweepConfig
from tokext.decision.facts import source_of
from tokext.formats import flatten
from tokext.registry import runs
from tokext.report import REPORT
from tokext.report.verdict import Verdict, sweep_verdict
from tokext.storage.urls import is_model_uri, redact
from tokext.sweep.artifacts import ArmResult, SweepReport

_MAIN_OUTPUTS = ("extend_tokenizer.tokenizer", "init_embeddings.checkpoint")
_MAX_NAME_CHARS, _MAX_ZENML_NAME_CHARS = 250, 100
_ARM_COUNTS = {"training_docs", "tokens_spliced", "tokens", "retention_lines_changed"}
_ARM_RATIOS = {"fertility", "chars_per_token", "unseen_share"}


def run_name(config: PipelineConfig, started: datetime) -> str:
    """Such as `hindi add-4000 subword, SmolLM2-135M, 2026-01-31 09:30`. MLflow's table shows only the start."""
    if isinstance(config, SweepConfig):
        work = f"sweep of {len(config.arms)}"
    else:
        learned = f"{config.extend.method}-{config.extend.extension_size}"
        tokens = f"vocabulary of {_last_part(config.tokenizer)}" if config.tokenizer else learned
        work = f"{tokens} {config.init_embeddings.method}"
    # Text that is stored with a version comes with its own language, which the config needn't state.
    language = "" if config.scores_stored_text and not config.language else config.all_languages.name
    return f"{language} {work}, {_last_part(config.model_id)}, {started:%Y-%m-%d %H:%M}".strip()[:_MAX_NAME_CHARS]


def zenml_run_name(config: PipelineConfig) -> str:
    """ZenML's template for a run's name, such as `hindi-SmolLM2-135M-{date}-{time}`."""
    language = "" if config.scores_stored_text and not config.language else config.all_languages.name
    words = [language, _last_part(config.model_id).removeprefix("models:/"), "sweep" * isinstance(config, SweepConfig)]
    return re.sub(r"[^\w.]+", "-", "-".join(words)).strip("-")[:_MAX_ZENML_NAME_CHARS] + "-{date}-{time}"


def log_config(client: MlflowClient, run_id: str, config: PipelineConfig) -> None:
    """Log the config as parameters: the user's keys, then the defaults, and last those of engines that don't run."""
    keys = dict(flatten(config.model_dump(exclude={"cluster", "output_dir", "pins"})))
    configured = dict(flatten(config.as_configured()))
    used = config.engines if isinstance(config, SweepConfig) else [config.init_embeddings]
    engines = {name for name, block in config.init_embeddings if isinstance(block, EngineOptions)}
    prefixes = tuple(f"init_embeddings.{name}." for name in engines - {each.method for each in used})
    idle = {key for key in keys if key.startswith(prefixes) and key not in configured}
    shown = keys if config.registry.full_record else [key for key in keys if key not in idle]
    ordered = sorted(shown, key=lambda key: (key in idle, key not in configured))
    runs.log_parameters(client, run_id, {key: keys[key] for key in ordered})


def artifact_tags(config: PipelineConfig, ids: Mapping[str, str]) -> dict[str, str]:
    """The tags that hold ZenML's artifact ids, which are given by `STEP.OUTPUT`."""
    outputs = [output for output in ids if config.registry.full_record or output in _MAIN_OUTPUTS]
    return {f"zenml.artifact.{output}": ids[output] for output in outputs}


def log_corpora(
    client: MlflowClient, run_id: str, config: PipelineConfig, summary: Mapping[str, Any], digests: Sequence[str]
) -> None:
    """Log the size of the text that the tokens were learned from, as metrics and as a dataset for each language.

    MLflow's table of runs shows datasets and no metrics, unless it is told otherwise.
    """
    if config.tokenizer:  # nothing was learned
        return
    metrics, inputs, languages = _sizes(summary), [], summary.get("languages", {})
    for target, digest in zip(config.targets, digests, strict=True):
        sizes, source = _sizes(languages.get(target.language, summary)), source_of(target.corpus.as_configured())
        metrics |= {f"{target.language}_{key}": value for key, value in sizes.items() if len(languages) > 1}
        name = f"{_rounded(sizes['training_words'])} words of {_last_part(source)}"[:_MAX_NAME_CHARS]
        dataset = Dataset(name, digest[:8], "local", json.dumps({"uri": source}), profile=json.dumps(sizes))
        inputs.append(DatasetInput(dataset, [InputTag(MLFLOW_DATASET_CONTEXT, "training")]))
    runs.log_results(client, run_id, metrics, {})
    client.log_inputs(run_id, inputs)


def show_verdict(client: MlflowClient, run_id: str, verdict: Verdict, version: ModelVersion | None = None) -> None:
    """Put a verdict at the top of the run's page, under links to its report and its version."""
    paragraphs = [f"**{runs.markdown(verdict.headline)}**"]
    paragraphs += [f"**{label}** {runs.markdown(text)}" for label, text in _labelled(verdict.parts)]
    # As a code block, a long command would not wrap, and would push the metrics' values off the page.
    paragraphs += [runs.markdown(f"`{verdict.command}`")] if verdict.command else []
    paragraphs += map(runs.markdown, [verdict.basis, *(f"Note: {note}" for note in verdict.notes)])
    links = [f"[Read the report]({runs.page_of(client, run_id, f'/artifacts/{REPORT}')})"]
    links += [f"[See version {version.version}]({runs.version_page(version.name, version.version)})"] if version else []
    runs.set_description(client, run_id, "\n\n".join(filter(None, paragraphs)), *links)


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
        log_child(arm.name, keys, _arm_metrics(arm), {"tokext.flag": arm.flag} if arm.flag else {})
    metrics = _arm_metrics(report.chosen) | {
        f"base_{key}": report.base[key] for key in ("fertility", "chars_per_token")
    }
    for engine in report.engines:
        keys = {"extend": report.chosen.arm.extend_keys, "init_embeddings": engine.options}
        log_child(engine.name, keys, engine.metrics | {"gates_passed": engine.gates.passed}, {})
        metrics |= engine.metrics if engine.name == report.engine else {}
    chosen = {"tokext.arm": report.arm} | ({"tokext.engine": report.engine} if report.engine else {})
    runs.log_results(client, run_id, metrics | {"gates_passed": report.gates.passed}, report.lineage | chosen)
    for name, text in files.items():
        client.log_text(run_id, text, name)
    show_verdict(client, run_id, sweep_verdict(report))


def _arm_metrics(arm: ArmResult) -> dict[str, float]:
    return {
        **arm.model_dump(include=_ARM_COUNTS | _ARM_RATIOS),
        "final_vocab_size": arm.vocab_size,
        "token_reduction": -arm.against_base[TARGET].value,
        **{f"token_change.{name}": each.value for name, each in arm.against_base.items() if name != TARGET},
        **(arm.price.model_dump() if arm.price else {}),
    }


def _labelled(parts: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(label if label.endswith("?") else f"{label}:", text) for label, text in parts.items()]


def _sizes(summary: Mapping[str, Any]) -> dict[str, int]:
    stats = summary["corpus_stats"]
    return {"training_docs": stats["training_docs"], "training_words": stats["words"]}


def _last_part(name: str) -> str:
    return name if is_model_uri(name) else redact(name).rstrip("/").rpartition("/")[2]


def _rounded(count: int) -> str:
    value = float(f"{count:.3g}")
    for suffix, unit in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= unit:
            return f"{value / unit:g}{suffix}"
    return str(count)
