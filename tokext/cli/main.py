"""Arguments in, a result on stdout; or a named error on stderr."""

import argparse
import atexit
import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from tokext.cli.commands import COMMANDS, EXIT_ERROR, Outcome, RunRequest
from tokext.cli.plain import disable_telemetry, plain_when_redirected
from tokext.cli.reference import keys_help
from tokext.config.base import Config, LoadsModel
from tokext.config.pipeline import PipelineConfig, read_pipeline_file
from tokext.config.reader import apply_overrides, read_yaml
from tokext.config.schedule import ScheduleConfig
from tokext.config.spelling import corpora_in, with_corpus_keys
from tokext.errors import TokextError, did_you_mean
from tokext.ops.run import parse_run
from tokext.report.terminal import describe_facts
from tokext.storage.paths import expand_home

_EXIT_INTERRUPTED = 130
_LOGGED_BY_ZENML = (
    "run",
    "sweep",
    "handoff",
    "register",
    "versions",
    "promote",
    "rollback",
    "stack",
    "schedule",
    "clean",
)

_TEXT_COMMANDS = ("extend", "evaluate", "tokenize")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `tokext` command with `argv`, and return its exit code."""
    disable_telemetry()
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_overview())
        return 0
    if arguments[0] == "--version":
        print(version("tokext"))
        return 0
    try:
        name = arguments[0].replace("-", "_")
        options = _parser(name).parse_intermixed_args(arguments[1:])
        with _log_to_stderr(name, owns_process=argv is None):
            outcome = _execute(name, options, owns_process=argv is None)
    except TokextError as error:
        print(error, file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    if options.json and outcome.pages:
        print(describe_facts(outcome.pages), file=sys.stderr)
    print(outcome.render(options.json))
    return outcome.exit_code


def _execute(name: str, options: argparse.Namespace, owns_process: bool) -> Outcome:
    command, config_file, overrides = COMMANDS[name], options.config, options.overrides
    if owns_process:
        plain_when_redirected()
    overrides = _with_keys(command.positional, overrides)
    if issubclass(command.config, PipelineConfig):
        keys, zenml_keys = read_pipeline_file(config_file) if config_file else ({}, {})
        request = RunRequest(options.verbose, options.dry_run, ["-c", config_file, *overrides] if config_file else [])
        return command.run(*parse_run(command.config, keys, zenml_keys, overrides), request)
    config = command.config.parse(apply_overrides(read_yaml(config_file) if config_file else {}, overrides))
    if isinstance(config, ScheduleConfig):
        config = config.relative_to(expand_home(config_file or "").parent)
    if owns_process:
        _lighten_process(name, config)
    try:
        return command.run(config)
    except TokextError as error:
        raise with_corpus_keys(error, config) from None


def _with_keys(positional: Sequence[str], arguments: Sequence[str]) -> list[str]:
    """The arguments, with the first that are no `key=value` given the `positional` keys in turn."""
    named = list(arguments)
    for index, key in enumerate(positional[: len(named)]):
        if "=" in named[index].split("/")[0]:
            break
        named[index] = f"{key}={named[index]}"
    return named


def _overview() -> str:
    commands = "\n".join(f"  {name:<17}{command.summary}" for name, command in COMMANDS.items())
    usage = "usage: tokext COMMAND [-c FILE.yaml] [--json] [key=value ...]"
    return f"{usage}\n\ncommands:\n{commands}\n\n`tokext COMMAND --help` lists a command's keys."


def _parser(name: str) -> argparse.ArgumentParser:
    if name not in COMMANDS:
        raise TokextError("unknown_command", f"`{name}` is not a command", f"{did_you_mean(name, COMMANDS)}See --help.")
    command = COMMANDS[name]
    first = "".join(f" {key.upper()}" for key in command.positional)
    is_pipeline = issubclass(command.config, PipelineConfig)
    pipeline_flags = " [--verbose] [--dry-run]" if is_pipeline else ""
    parser = argparse.ArgumentParser(
        prog=f"tokext {name}",
        usage=f"%(prog)s{first} [-c FILE.yaml] [--json]{pipeline_flags} [key=value ...]",
        description=command.summary,
        epilog=keys_help(command.config),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-c", "--config", metavar="FILE.yaml", help="keys to start from")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    if is_pipeline:
        parser.add_argument("-v", "--verbose", action="store_true", help="show the whole log, not a line or two a step")
        parser.add_argument(
            "--dry-run", action="store_true", help="check the inputs; show the steps, disk and GPU memory"
        )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="keys that beat the file's; dotted if nested")
    return parser


@contextmanager
def _log_to_stderr(name: str, owns_process: bool) -> Iterator[None]:
    """Show tokext's log while the block lasts. A handler left behind would repeat each line of a later run."""
    logger = logging.getLogger("tokext")
    level, handlers, propagates = logger.level, logger.handlers, logger.propagate
    logger.setLevel(logging.INFO)
    if name not in _LOGGED_BY_ZENML:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        logger.handlers = [handler]
        logger.propagate = not owns_process  # a `models:/` name brings in ZenML, whose handler would repeat each line
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.handlers, logger.propagate = handlers, propagates


def _lighten_process(command: str, config: Config) -> None:
    """Hide torch from a process that will run this one command, since transformers imports it wherever it finds it.

    Numba does the same with SciPy. A model's own code may need torch, and `datasets` takes a hidden module for a
    loaded one, so a command that uses either hides nothing.
    """
    runs_model_code = isinstance(config, LoadsModel) and config.trust_remote_code
    reads_dataset = any(corpus.hf_dataset for _, corpus in corpora_in(config))
    if command not in _TEXT_COMMANDS or runs_model_code or reads_dataset or "torch" in sys.modules:
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    logging.getLogger("transformers").addFilter(lambda record: "PyTorch was not found" not in record.getMessage())
    # Imports make many objects and next to no garbage, and the process's end frees everything.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
