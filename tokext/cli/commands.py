"""What each command does with its keys. Heavy imports wait until the config has been accepted."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tokext
from tokext.config.base import Config
from tokext.config.clean import CleanConfig
from tokext.config.compare import CompareConfig
from tokext.config.eval_init import EvalInitConfig
from tokext.config.evaluate import EvaluateConfig
from tokext.config.export import ExportConfig, InstallConfig
from tokext.config.extend import ExtendConfig
from tokext.config.handoff import HandoffConfig
from tokext.config.init_embeddings import InitEmbeddingsConfig
from tokext.config.model_names import parse_model_uri
from tokext.config.pipeline import PipelineConfig
from tokext.config.schedule import ScheduleConfig
from tokext.config.stack import StackConfig
from tokext.config.sweep import SweepConfig
from tokext.config.tokenize import TokenizeConfig
from tokext.config.train import TrainConfig
from tokext.config.verify import VerifyConfig
from tokext.config.versions import PromoteConfig, RegisterConfig, RollbackConfig, VersionsConfig
from tokext.languages import profiles
from tokext.report import terminal
from tokext.report.versions import describe_move, describe_versions
from tokext.report.wording import megabytes
from tokext.storage.urls import redact_values

if TYPE_CHECKING:
    from tokext.pipelines.runtime.launch import TokextPipeline

# 1 is the verdict of `verify` or of a gate, which scripts must be able to tell from a failure to check at all.
EXIT_ERROR = 2


@dataclass(frozen=True)
class Outcome:
    """A command's result: text for the terminal, data for `--json`, and an exit code."""

    text: str
    data: Any
    """What `--json` prints."""
    exit_code: int = 0
    pages: dict[str, str] = field(default_factory=dict)
    """A run's addresses in the dashboards. `text` has them, and `--json` prints them to stderr."""

    def render(self, as_json: bool) -> str:
        """The text to print."""
        return json.dumps(redact_values(self.data), indent=2, ensure_ascii=False) if as_json else self.text


@dataclass(frozen=True)
class Command:
    """A subcommand: its line of help, the config that it takes, and the function that runs it."""

    summary: str
    config: type[Config]
    run: Callable[..., Outcome]
    positional: tuple[str, ...] = ()
    """The keys that the first arguments set, if those have no `=`."""


@dataclass(frozen=True)
class RunRequest:
    """How a pipeline is to be run, besides its keys."""

    verbose: bool
    dry_run: bool
    arguments: list[str]
    """The config file and the overrides as they were typed, if there is a file."""


def _extend(config: ExtendConfig) -> Outcome:
    config.target_language(config.language)
    summary = tokext.extend(config).summary
    keys = ("method", "base_vocab_size", "removed", "tokens_requested", "tokens_spliced", "final_vocab_size")
    facts = {
        **{key: summary.get(key) for key in keys},
        **{
            name: f"{each['new_tokens']:,} new tokens; its training words take "
            f"{each['tokens'] / each['base_tokens']:.1%} of the base's tokens"
            for name, each in summary["languages"].items()
        },
        **{f"keep.{name}": f"{each['change']:+.2%} tokens" for name, each in summary.get("keep", {}).items()},
        "other_languages": ", ".join(
            f"{name} {each['change']:+.0%}" for name, each in summary.get("other_languages", {}).items()
        )
        or None,
        "pretokenizer": summary["pretokenizer"]["decision"],
        "retention": "{lines_changed:,} of {lines:,} lines changed ids".format_map(summary["retention"]),
        "output": summary["output"],
    }
    return Outcome(terminal.describe_facts(facts), summary)


def _init_embeddings(config: InitEmbeddingsConfig) -> Outcome:
    checkpoint = tokext.init_embeddings(config)
    summary = checkpoint.summary | {"output": str(checkpoint.path)}
    keys = ("arm", "method", "vocab_size", "padded_vocab_size", "tied", "dtype", "output")
    return Outcome(terminal.describe_facts({key: summary[key] for key in keys}), summary)


def _evaluate(config: EvaluateConfig) -> Outcome:
    report = tokext.evaluate(config)
    return Outcome(terminal.describe_fertility(report), report.model_dump())


def _eval_init(config: EvalInitConfig) -> Outcome:
    from tokext.stages.eval_init import REFERENCE_LABEL

    report = tokext.eval_init(config)
    return Outcome(terminal.describe_bpb(report, REFERENCE_LABEL), report.model_dump())


def _tokenize(config: TokenizeConfig) -> Outcome:
    files = tokext.tokenize(config)
    facts = {key: getattr(files, key) for key in ("documents", "tokens", "dtype", "tokenizer_digest")}
    facts |= {"shards": len(files.shards), "output": files.path}
    return Outcome(terminal.describe_facts(facts), files.model_dump())


def _train(config: TrainConfig) -> Outcome:
    checkpoint = tokext.train(config)
    if checkpoint is None:
        return Outcome("This node has done its part. Node 0 writes the checkpoint.", {})
    summary = checkpoint.training
    assert summary
    return Outcome(terminal.describe_training(summary, checkpoint.path), summary.model_dump(mode="json"))


def _verify(config: VerifyConfig) -> Outcome:
    report = tokext.verify(config)
    faults = sum(check.status == "fail" for check in report.checks)
    verdict = f"{faults} of {len(report.checks)} checks failed." if faults else "No fault found."
    return Outcome(f"{terminal.describe_checks(report)}\n\n{verdict}", report.model_dump(), exit_code=int(faults > 0))


@contextmanager
def _zenml() -> Iterator[None]:
    with redirect_stdout(sys.stderr):  # ZenML logs to stdout
        from zenml.client import Client
        from zenml.utils.source_utils import set_custom_source_root

        if not Client.find_repository():
            set_custom_source_root(str(Path.cwd()))  # as `zenml pipeline run` does
        yield


def _run(config: PipelineConfig, zenml_keys: dict[str, Any], request: RunRequest) -> Outcome:
    with _zenml():
        from tokext.pipelines.extend_and_eval import extend_and_eval
        from tokext.pipelines.runtime import launch
        from tokext.steps.support.dashboards import describe_pages

        pipeline = extend_and_eval.configured(config, zenml_keys, request.verbose, request.arguments)
        if request.dry_run:
            return _plan(pipeline, config)
        run = pipeline()
        if run is None:
            return Outcome("Scheduled.", {})
        data = launch.run_report(run).model_dump(exclude={"details"}) if run.status.is_finished else {}
        pages = describe_pages(run)
        return Outcome(launch.describe(run, pages), data, launch.exit_code(run), pages)


def _sweep(config: SweepConfig, zenml_keys: dict[str, Any], request: RunRequest) -> Outcome:
    from tokext.compute.memory import rare_full_gc
    from tokext.report.output import check_output

    check_output(config)
    with rare_full_gc(), _zenml():
        from tokext.pipelines.sweep import export, sweep
        from tokext.steps.support.dashboards import describe_pages

        pipeline = sweep.configured(config, zenml_keys, request.verbose)
        if request.dry_run:
            return _plan(pipeline, config)
        run = pipeline()
        pages = describe_pages(run) if run else {}
        if run is None or not run.status.is_finished:
            note = "Submitted. The report will be in MLflow; `output_dir` is written only by waiting."
            return Outcome(f"{note}\n{terminal.describe_facts(pages)}".strip(), {}, pages=pages)
        report, folder = export(config, run)
    return Outcome(terminal.describe_sweep(report, folder, pages), report.model_dump(mode="json"), pages=pages)


def _plan(pipeline: "TokextPipeline", config: PipelineConfig) -> Outcome:
    from tokext.pipelines.runtime.dry_run import dry_run
    from tokext.report.plan import describe_plan

    plan = dry_run(pipeline, config)
    return Outcome(describe_plan(plan), plan.model_dump(), EXIT_ERROR if plan.problems else 0)


def _handoff(config: HandoffConfig) -> Outcome:
    with redirect_stdout(sys.stderr):
        from tokext.registry.handoff import handoff
        from tokext.steps.support.mlflow_store import stack_tracking_uri

        manifest = handoff(config, stack_tracking_uri())
    return Outcome(manifest["hf_model_path"], manifest)


def _register(config: RegisterConfig) -> Outcome:
    parse_model_uri(config.parent)
    with redirect_stdout(sys.stderr):
        from tokext.ops.register import register_trained
        from tokext.steps.support.mlflow_store import connect

        with connect() as client:
            report = register_trained(client, config)
    has_failed = not report.gates.passed and config.gates.on_failure == "fail"
    return Outcome(terminal.describe_trained(report), report.model_dump(), exit_code=int(has_failed))


def _versions(config: VersionsConfig) -> Outcome:
    with redirect_stdout(sys.stderr):
        from tokext.registry.listing import list_versions
        from tokext.steps.support.mlflow_store import connect

        with connect() as client:
            versions = list_versions(client, config.name)
    return Outcome(describe_versions(versions), versions)


def _move_ready(config: PromoteConfig | RollbackConfig) -> Outcome:
    with redirect_stdout(sys.stderr):
        from tokext.registry.by_hand import promote, rollback
        from tokext.steps.support.mlflow_store import connect

        with connect() as client:
            move = promote(client, config) if isinstance(config, PromoteConfig) else rollback(client, config)
    return Outcome(describe_move(move.model_dump()), move.model_dump())


def _compare(config: CompareConfig) -> Outcome:
    report = tokext.compare(config)
    return Outcome(terminal.describe_comparison(report), report.model_dump(mode="json"))


def _export(config: ExportConfig) -> Outcome:
    report = tokext.export(config)
    facts = {"model": report.model, "pattern": report.pattern, "quantize": report.quantize}
    for name, text in report.texts.items():
        facts[name] = f"{text.passages - text.mismatches:,} of {text.passages:,} passages get the model's own ids"
    facts["output"] = f"{report.output} ({megabytes(report.size_bytes)})"
    return Outcome(terminal.describe_facts(facts), report.model_dump())


def _install(config: InstallConfig) -> Outcome:
    from tokext.stages.export import install_llama_cpp

    folder = str(install_llama_cpp(config))
    return Outcome(folder, {"output": folder})


def _clean(config: CleanConfig) -> Outcome:
    with _zenml():
        from tokext.ops.clean import clean

        report = clean(config)
    return Outcome(terminal.describe_cleaning(report), report.model_dump())


def _stack(config: StackConfig) -> Outcome:
    with _zenml():
        from tokext.ops.stack import register_stack

        changes = register_stack(config)
    return Outcome(f"{terminal.describe_facts(changes)}\n\nThe stack {config.name} is active.", changes)


def _schedule(config: ScheduleConfig) -> Outcome:
    with _zenml():
        from tokext.ops.schedules import manage_schedules

        rows = manage_schedules(config)
    return Outcome(terminal.describe_schedules(rows), rows)


def _languages(_: Config) -> Outcome:
    return Outcome(terminal.describe_languages(), {name: asdict(p) for name, p in profiles().items()})


COMMANDS = {
    "run": Command("Run the extend_and_eval pipeline.", PipelineConfig, _run),
    "sweep": Command("Compare methods, budgets and engines, and recommend one.", SweepConfig, _sweep),
    "extend": Command("Extend a base's tokenizer for a language.", ExtendConfig, _extend),
    "init_embeddings": Command("Resize a model to an extended tokenizer.", InitEmbeddingsConfig, _init_embeddings),
    "evaluate": Command("Measure a tokenizer's fertility.", EvaluateConfig, _evaluate),
    "eval_init": Command("Measure models' bits per byte.", EvalInitConfig, _eval_init),
    "tokenize": Command("Write a corpus as token files for pretraining.", TokenizeConfig, _tokenize),
    "train": Command("Train an extended checkpoint until it is fit to use.", TrainConfig, _train),
    "compare": Command("Measure two models, and say which to use.", CompareConfig, _compare, ("a", "b")),
    "export": Command("Write a GGUF file for llama.cpp, and prove its ids.", ExportConfig, _export, ("model",)),
    "install": Command("Install llama.cpp, which export needs.", InstallConfig, _install, ("program",)),
    "verify": Command("Audit a tokenizer or checkpoint against its base.", VerifyConfig, _verify, ("path",)),
    "handoff": Command("Fetch a registered version, and print its folder.", HandoffConfig, _handoff, ("model",)),
    "register": Command("Score a trained checkpoint, and register it.", RegisterConfig, _register, ("path",)),
    "versions": Command("List the registered versions and their ancestry.", VersionsConfig, _versions, ("name",)),
    "promote": Command("Give a version the alias ready.", PromoteConfig, _move_ready, ("model",)),
    "rollback": Command("Undo the last move of ready.", RollbackConfig, _move_ready, ("name",)),
    "clean": Command("List the checkpoints that nothing needs, or delete them.", CleanConfig, _clean),
    "stack": Command("Register a ZenML stack for a cluster, and activate it.", StackConfig, _stack),
    "schedule": Command("Apply, list or remove retraining schedules.", ScheduleConfig, _schedule, ("action",)),
    "languages": Command("List the language profiles.", Config, _languages),
}
