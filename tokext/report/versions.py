"""What is said of registered versions: a trained one's report, their list, and their descriptions in MLflow."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from tokext.artifacts import Report, RunReport
from tokext.decision.texts import text_names
from tokext.decision.warnings import REMAKE_TOKEN_FILES
from tokext.formats.facts import RunFacts
from tokext.report.wording import figure_names

_MAX_DESCRIPTION_CHARS = 5000


class TrainedReport(Report):
    """What `tokext register` returns: the new version, and how it scores against its parent and the original base."""

    model_uri: str
    parent: str
    alias: str
    new_version: bool
    bpb: dict[str, dict[str, float]]
    """By text, the bits per byte of `base` (if it could be loaded), `parent` and `trained`."""
    token_reduction: dict[str, float]
    """By text, the share of the base's tokens that the extended tokenizer saves."""
    warnings: list[str]
    mlflow_run_id: str
    report_uri: str
    lineage: dict[str, str]
    facts: RunFacts | None = None

    @property
    def rows(self) -> list[dict[str, str]]:
        """The figures as a table with a row for each text."""
        rows = []
        for text, bpb in self.bpb.items():
            row = {"Text": text} | {f"BPB, {model}": f"{value:.3f}" for model, value in bpb.items()}
            row |= {f"Against the {model}": f"{bpb['trained'] / bpb[model] - 1:+.1%}" for model in list(bpb)[:-1]}
            saved = self.token_reduction.get(text)
            rows.append(row if saved is None else row | {"Tokens saved": f"{saved:.1%}"})
        return rows


def remake_token_files(numbers: Iterable[int]) -> str:
    """The warning that these versions' token files can't be used with the version in hand."""
    listed = ", ".join(map(str, numbers))
    return f"{REMAKE_TOKEN_FILES}: the ids differ from those of version {listed}."


def describe_trained(report: TrainedReport) -> str:
    """The result of `register` for a terminal. Its last line is the version's URI."""
    age = "Registered" if report.new_version else "Already registered"
    end = f"Report: {report.report_uri}\n{age}, with the alias {report.alias} and the parent {report.parent}:"
    notes = (textwrap.fill(f"Note: {warning}", 100) for warning in report.warnings)
    return "\n\n".join([tabulate(report.rows, "keys", disable_numparse=True), *notes, f"{end}\n{report.model_uri}"])


def describe_versions(versions: Sequence[Mapping[str, Any]]) -> str:
    """The result of `versions` as a table."""
    formats = {"vocab_size": ",.0f", "token_reduction": ".1%", "target_bpb": ".3f", "retention_bpb": ".3f"}
    rows = [
        [
            *(each["model_uri"], " ".join(each["aliases"]), each["parent"]),
            *(each["kind"] + " (cleaned)" * each["cleaned"], " ".join(each["languages"])),
            *(None if each[key] is None else format(each[key], spec) for key, spec in formats.items()),
        ]
        for each in versions
    ]
    headers = ("Version", "Aliases", "Parent", "Kind", "Languages", "Ids", "Tokens saved", "BPB", "Retention BPB")
    return tabulate(rows, headers, disable_numparse=True) if rows else "tokext has registered no version."


def model_description(name: str) -> str:
    """Markdown that tells MLflow's users what a registered model of ours is."""
    return (
        "A language model whose vocabulary tokext extended. `candidate` is the last result, `ready` has passed its "
        "gates and needs continued pretraining, and `trained` has had it.\n\n"
        f"Fetch it with `tokext handoff models:/{name}@ready`. `tokext versions {name}` lists the versions' ancestry."
    )


def run_description(report: RunReport) -> str:
    """Markdown that describes a pipeline run and the version that it registered."""
    metrics, details = report.metrics, report.details
    assert details
    what = f"{details.model_id} with {metrics['tokens_spliced']:,.0f} new tokens for {details.language}."
    names = figure_names(text_names(report), metrics, report.headline_metric)
    figures = [f"{name}: {metrics[f'base_{key}']:.3f} → {metrics[key]:.3f}" for key, name in names.items()]
    faults = [f"Fails {check.name}: {check.detail}" for check in report.gates.checks if check.status == "fail"]
    if not report.version:
        end = "built no model" if report.tokenizer_uri else "stopped at a gate"
        return _markdown(f"{what} The run {end}, and registered nothing.", [*faults, *figures], None)
    what += " The new rows are only initialized, so it needs continued pretraining."
    return _markdown(what, [*faults, *figures, *report.warnings], f"models:/{report.model_name}/{report.version}")


def trained_description(report: TrainedReport) -> str:
    """Markdown that describes a trained version and the run that scored it."""
    figures = ["; ".join(f"{key}: {value}" for key, value in row.items()) for row in report.rows]
    return _markdown(f"{report.parent} after continued pretraining.", [*figures, *report.warnings], report.model_uri)


def _markdown(what: str, facts: Iterable[str], model_uri: str | None) -> str:
    from tokext.checkpoint.card import markdown_text  # imports the Hub's client, which `--help` needn't wait for

    command = [f"Hand-off: `tokext handoff {model_uri}`"] if model_uri else []
    listed = "\n".join(f"- {markdown_text(fact)}" for fact in facts)
    return "\n\n".join([markdown_text(what), *command, listed])[:_MAX_DESCRIPTION_CHARS]
