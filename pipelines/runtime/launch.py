"""Making a ZenML pipeline behave like our commands: strict config files, named errors, a closing table."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, ClassVar, Self

import yaml
from pydantic import ValidationError
from zenml.client import Client
from zenml.config.pipeline_run_configuration import PipelineRunConfiguration
from zenml.exceptions import EntityExistsError, IllegalOperationError
from zenml.models import PipelineRunResponse

from tokext.artifacts import RunReport
from tokext.config.corpus import CorpusConfig
from tokext.config.pipeline import GatesConfig, PipelineConfig, read_pipeline_file
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError, did_you_mean, first_line
from tokext.pipelines.runtime.failures import close_mlflow_run, failure_of, service_errors
from tokext.pipelines.runtime.pods import place
from tokext.pipelines.runtime.zenml_private import HookedPipeline, print_result, under_zenml_command
from tokext.report.terminal import describe_run
from tokext.storage.hub import local_folder
from tokext.storage.urls import is_model_uri

TOKEN_GATES_STEP = "gate_tokens"


class TokextPipeline(HookedPipeline):
    """A ZenML pipeline that checks its config file strictly, places its steps on pods, and raises named errors."""

    config_type: ClassVar[type[PipelineConfig]] = PipelineConfig

    def with_options(self, *args: Any, config_path: str | None = None, **options: Any) -> Self:
        """A copy with ZenML's options set. The file is checked first, since ZenML ignores keys it doesn't know."""
        if config_path:
            with _errors_as_messages():
                parameters, zenml_keys = read_pipeline_file(config_path)
                config_path = write_run_file(self.config_type.parse(parameters), zenml_keys)
        return super().with_options(*args, config_path=config_path, **options)  # type: ignore[misc,return-value]

    def __call__(self, *args: Any, **kwargs: Any) -> PipelineRunResponse | None:
        with _errors_as_messages():
            orchestrator = Client().active_stack.orchestrator.config
            with nullcontext() if orchestrator.is_local else service_errors():
                run = self._launch(*args, **kwargs)
            # Remote orchestrators raise nothing themselves, and leave a run open if it could not be submitted.
            ended = run is not None and (run.status.is_finished or orchestrator.is_synchronous)
            if run and ended and not (run.status.is_successful or _stopped_at_token_gates(run)):
                failure = failure_of(run)
                close_mlflow_run(run, str(failure))
                raise failure
        if run is not None and under_zenml_command():
            print_result(describe(run))
            if code := exit_code(run):
                raise SystemExit(code)
        return run

    def _launch(self, *args: Any, **kwargs: Any) -> PipelineRunResponse | None:
        self.last_snapshot_id = None
        try:
            return super().__call__(*args, **kwargs)
        except EntityExistsError as clash:
            raise TokextError("run_name_taken", first_line(clash), "Put `{date}_{time}` in `run_name`.") from None
        except (IllegalOperationError, TokextError) as error:
            if not self.last_snapshot_id:
                raise
            for run in Client().list_pipeline_runs(snapshot_id=self.last_snapshot_id, hydrate=True).items:
                if _stopped_at_token_gates(run):  # the local orchestrator goes on, and is refused the next step
                    return run
                close_mlflow_run(run, str(error))  # a step whose input can't be loaded fails before its hook is armed
            raise

    def before_compiling(self, parameters: dict[str, Any]) -> None:
        """Give each step its pod on the active stack."""
        place(self, self.config_type.parse(parameters))


def write_run_file(config: PipelineConfig, zenml_keys: dict[str, Any]) -> str:
    """Write our config and ZenML's own keys as a temporary run file, and return its path."""
    known = list(PipelineRunConfiguration.model_fields)
    for key in sorted(zenml_keys.keys() - known):
        hint = "Move it under `parameters`." if key in type(config).model_fields else did_you_mean(key, known)
        raise TokextError("unknown_key", f"`{key}` is not one of ZenML's keys", hint.strip() or "Remove it.")
    try:
        PipelineRunConfiguration.model_validate(zenml_keys)
    except ValidationError as error:
        key, problem = ".".join(map(str, error.errors()[0]["loc"])), error.errors()[0]["msg"]
        raise TokextError("invalid_value", f"ZenML refuses `{key}`", f"{problem}.") from None
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=_scratch().name, delete=False) as file:
        yaml.safe_dump({**zenml_keys, "parameters": config.as_configured()}, file)
    return file.name


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Lasts as long as the process, because ZenML reads a run's file again at each launch."""
    return tempfile.TemporaryDirectory(prefix="tokext-")


def check_inputs(config: PipelineConfig, *more: CorpusConfig) -> None:
    """Refuse a mistyped path before any step starts. On a cluster only the pods can tell."""
    if not Client().active_stack.orchestrator.config.is_local:
        return
    for name in filter(None, (config.model_id, config.tokenizer)):
        if not is_model_uri(name):
            local_folder(config.model_ref(name))
    targets = [] if config.scores_stored_text else config.targets
    corpora = [corpus for target in targets for corpus in (target.corpus, target.eval_corpus)]
    corpora += [config.retention_corpus, *config.retention_corpora.values(), config.eval_init.probe_corpus_in_use]
    for corpus in filter(None, (*corpora, *config.init_embeddings.engine_options.corpora.values(), *more)):
        Corpus(corpus)


def describe(run: PipelineRunResponse) -> str:
    """The text that ends a run in the terminal."""
    return describe_run(run_report(run)) if run.status.is_finished else f"Submitted run {run.name}."


def run_report(run: PipelineRunResponse) -> RunReport:
    """The report that a finished run's last step stored."""
    report: RunReport = (run.steps.get("gate_and_register") or run.steps[TOKEN_GATES_STEP]).output.load()
    return report


def exit_code(run: PipelineRunResponse) -> int:
    """1 if the run failed a gate under `gates.on_failure: fail`, else 0."""
    strict = GatesConfig.parse((run.config.parameters or {}).get("gates") or {}).on_failure == "fail"
    return int(strict and run.status.is_finished and not run_report(run).gates.passed)


def _stopped_at_token_gates(run: PipelineRunResponse) -> bool:
    step = run.steps.get(TOKEN_GATES_STEP)
    return step is not None and step.status.is_successful and not step.output.load().gates.passed


def _is_not_a_users_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], IllegalOperationError | TokextError))


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    orchestrator_log = logging.getLogger("zenml.orchestrators.local.local_orchestrator")
    orchestrator_log.addFilter(_is_not_a_users_error)
    try:
        yield
    except TokextError as error:
        if not under_zenml_command():
            raise
        print(error, file=sys.stderr)
        raise SystemExit(1) from None
    finally:
        orchestrator_log.removeFilter(_is_not_a_users_error)
