"""Making a ZenML pipeline behave like our commands: strict config files, named errors, a verdict at the end."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Self

from zenml.client import Client
from zenml.exceptions import EntityExistsError, IllegalOperationError
from zenml.models import PipelineRunResponse
from zenml.pipelines.compilation_context import PipelineCompilationContext
from zenml.pipelines.pipeline_definition import Pipeline
from zenml.utils.source_utils import get_source_root, set_custom_source_root

from tokext.artifacts import RunReport
from tokext.config.pipeline import GatesConfig, PipelineConfig, read_pipeline_file
from tokext.config.spelling import with_corpus_keys
from tokext.errors import TokextError, first_line, together
from tokext.pipelines.runtime.console import step_lines
from tokext.pipelines.runtime.failures import failure_of, report_failure, service_errors
from tokext.pipelines.runtime.pods import place
from tokext.pipelines.runtime.run_file import is_run_file, write_run_file, zenml_mistakes
from tokext.pipelines.runtime.zenml_private import HookedPipeline, print_result, under_zenml_command
from tokext.registry.run_record import zenml_run_name
from tokext.report.terminal import describe_facts, describe_run
from tokext.steps.definition import ARGUMENTS_KEY, OWN_PIPELINE_KEY
from tokext.steps.support.dashboards import describe_pages
from tokext.steps.train import WORK_DIR_KEY

TOKEN_GATES_STEP, GATES_STEP = "gate_tokens", "gate_and_register"
_PLANNING_STEP, _TRAINED_GATES_STEP = "plan_training", "register_trained"


class TokextPipeline(HookedPipeline):
    """A ZenML pipeline that checks its config file strictly, places its steps on pods, and raises named errors."""

    config_type: ClassVar[type[PipelineConfig]] = PipelineConfig
    verbose = False
    """Whether the terminal gets the whole log."""
    file_keys: Mapping[str, Any] = MappingProxyType({})
    """Our keys from its config file, which ZenML reads only when it starts a run."""
    arguments: Sequence[str] = ()
    """Those of `tokext run` that give its keys, if it has a config file. The next command starts with them."""

    def with_options(self, *args: Any, config_path: str | None = None, **options: Any) -> Self:
        """A copy with ZenML's options set. The file is checked first, since ZenML ignores keys it doesn't know."""
        parameters, arguments = dict(self.file_keys), self.arguments
        if config_path:
            arguments = () if is_run_file(config_path) else ("-c", config_path)
            with _errors_as_messages():
                parameters, zenml_keys = read_pipeline_file(config_path)
                try:
                    config_path = write_run_file(self.config_type.parse(parameters), zenml_keys)
                except TokextError as error:
                    raise together([error, *zenml_mistakes(self.config_type, zenml_keys)]) from None
        copy: Self = super().with_options(*args, config_path=config_path, **options)  # type: ignore[misc,assignment]
        copy.file_keys, copy.arguments = parameters, arguments
        return copy

    def configured(
        self, config: PipelineConfig, zenml_keys: dict[str, Any], verbose: bool = False, arguments: Sequence[str] = ()
    ) -> Self:
        """A copy that runs a config that has been parsed already."""
        copy: Self = super().with_options(config_path=write_run_file(config, zenml_keys))  # type: ignore[assignment]
        copy.verbose, copy.arguments = verbose, arguments
        return copy

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the pipeline and return the run. Inside another pipeline, add the steps and return their outputs."""
        outer = PipelineCompilationContext.get()
        if outer:
            return self._add_steps_to(outer.pipeline, {**self.file_keys, **kwargs})
        _settle_source_root()
        with _errors_as_messages(), step_lines(self, self.verbose) as lines:
            orchestrator = Client().active_stack.orchestrator.config
            lines.verbose |= not orchestrator.is_local  # ZenML's account of the pods is all the progress there is
            with nullcontext() if orchestrator.is_local else service_errors():
                run = self._launch(*args, **kwargs)
            # Remote orchestrators raise nothing themselves, and leave a run open if it could not be submitted.
            if run and (run.status.is_finished or orchestrator.is_synchronous):
                raise_if_failed(run)
        if run is not None and under_zenml_command():
            print_result(describe(run, describe_pages(run)))
            code = exit_code(run)
            if code:
                raise SystemExit(code)
        return run

    def _add_steps_to(self, outer: Pipeline, keys: dict[str, Any]) -> Any:
        config, earlier = self.config_type.parse(keys), set(outer.invocations)
        if config.gates.on_failure == "stop":
            cause = "`gates.on_failure: stop` would stop the whole of your pipeline"
            raise TokextError("invalid_value", cause, "Leave it unset there.")
        outputs = self.entrypoint(**keys)
        place(outer, config, {name: step for name, step in outer.invocations.items() if name not in earlier})
        return outputs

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
                if _ended_at_gates(run):  # the local orchestrator raises then, or is refused the next step
                    return run
                _close(run, error)  # a step whose input can't be loaded fails before its hook is armed
            if isinstance(error, TokextError):
                raise with_corpus_keys(error, self.config_type.parse(self._parameters)) from error.__cause__
            raise

    def before_compiling(self, parameters: dict[str, Any]) -> None:
        """Give each step its pod on the active stack."""
        self.configure(extra={OWN_PIPELINE_KEY: True, ARGUMENTS_KEY: list(self.arguments)})
        place(self, self.config_type.parse(parameters), self.invocations)

    def default_run_name(self, parameters: dict[str, Any]) -> str:
        """A name with the language and the model."""
        return zenml_run_name(self.config_type.parse(parameters))


def raise_if_failed(run: PipelineRunResponse) -> None:
    """Raise the error that ended a run, unless it succeeded or ended at its gates, which its report explains."""
    if not (run.status.is_successful or _ended_at_gates(run)):
        failure = failure_of(run)
        _close(run, failure)
        raise failure


def describe(run: PipelineRunResponse, pages: dict[str, str]) -> str:
    """The text that ends a run in the terminal. `pages` are its addresses in the dashboards."""
    if not run.status.is_finished:
        return f"Submitted run {run.name}.\n{describe_facts(pages)}"
    return describe_run(run_report(run), pages)


def run_report(run: PipelineRunResponse) -> RunReport:
    """The report that a finished run's last step stored."""
    last = next(name for name in (_TRAINED_GATES_STEP, GATES_STEP, TOKEN_GATES_STEP) if name in run.steps)
    report: RunReport = run.steps[last].output.load()
    return report


def exit_code(run: PipelineRunResponse) -> int:
    """1 if the run's result failed a gate, unless `gates.on_failure` says otherwise."""
    if not run.status.is_finished:
        return 0
    report = run_report(run)
    policy = GatesConfig.parse((run.config.parameters or {}).get("gates") or {}).on_failure
    is_expected = policy == "register" or (policy == "stop" and not report.version)
    return int(report.failed and not is_expected)


def _close(run: PipelineRunResponse, error: Exception) -> None:
    report_failure(run, str(error))
    with suppress(TokextError):  # a faulty address may be the very error
        print(describe_facts(describe_pages(run)), file=sys.stderr)


def _settle_source_root() -> None:
    """ZenML wants the main module's folder, which a notebook or `python -c` doesn't have."""
    try:
        get_source_root()
    except RuntimeError:
        set_custom_source_root(str(Path.cwd()))


def _ended_at_gates(run: PipelineRunResponse) -> bool:
    """Whether the run failed because its result did, or stopped at its token gates or short of training."""
    done = {name for name, step in run.steps.items() if step.status.is_successful}
    if TOKEN_GATES_STEP in done and not run.steps[TOKEN_GATES_STEP].output.load().gates.passed:
        return True
    if _TRAINED_GATES_STEP in done:
        return run_report(run).failed
    if GATES_STEP not in done:
        return False
    is_untrained = _PLANNING_STEP in done and WORK_DIR_KEY not in run.run_metadata
    return is_untrained or bool(run.steps[GATES_STEP].output.load().failed)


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
