"""What is said of registered versions: a trained one's report, their list, and their descriptions in MLflow."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from tokext.artifacts import CheckReport, Report, Role, RunReport
from tokext.decision.texts import text_names
from tokext.decision.warnings import REMAKE_TOKEN_FILES
from tokext.formats.facts import RunFacts
from tokext.report.terminal import describe_checks, describe_verdict
from tokext.report.trained import trained_verdict
from tokext.report.wording import figure_names

_MAX_DESCRIPTION_CHARS = 5000


class TrainedReport(Report):
    """What `tokext register` returns: the new version, and how it scores against its parent and the original base."""

    model_uri: str
    parent: str
    alias: str | None
    """None if it did not pass its gates."""
    new_version: bool
    bpb: dict[str, dict[str, float]]
    """By text, the bits per byte of `base` (if it could be loaded), `parent` and `trained`."""
    token_reduction: dict[str, float]
    """By text, the share of the base's tokens that the extended tokenizer saves."""
    warnings: list[str]
    mlflow_run_id: str
    report_uri: str
    lineage: dict[str, str]
    texts: dict[str, Role]
    """The role of each text in `bpb`."""
    gates: CheckReport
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
    alias = f"the alias {report.alias}" if report.alias else "no alias"
    sections = [tabulate(report.rows, "keys", disable_numparse=True)]
    if not report.gates.passed:
        sections.append(describe_checks(report.gates, "Gate"))
    sections.append(describe_verdict(trained_verdict(report)))
    sections.append(f"Report: {report.report_uri}\n{age}, with {alias} and the parent {report.parent}:")
    return "\n\n".join(sections) + f"\n{report.model_uri}"


def describe_versions(versions: Sequence[Mapping[str, Any]]) -> str:
    """The result of `versions`: a table of the versions, and one for each set of figures that compare."""
    if not versions:
        return "tokext has registered no version."
    rows = []
    for each in versions:
        kind = each["kind"] + " (failed)" * bool(each["failed_gates"]) + " (cleaned)" * each["cleaned"]
        ancestry = [each["model_uri"], " ".join(each["aliases"]), each["parent"], kind, " ".join(each["languages"])]
        rows.append([*ancestry, _formatted(each["vocab_size"], ",")])
    table = tabulate(rows, ("Version", "Aliases", "Parent", "Kind", "Languages", "Ids"), disable_numparse=True)
    groups = _comparable_groups(versions)
    note = ["The tables of figures differ in their text or their base, so compare only within one."] * (len(groups) > 1)
    return "\n\n".join([table, *map(_figures_table, groups), *note])


def _comparable_groups(versions: Sequence[Mapping[str, Any]]) -> list[list[Mapping[str, Any]]]:
    groups: list[list[Mapping[str, Any]]] = []
    for version in versions:
        for group in groups:
            if all(_measured_alike(version, other) for other in group):
                group.append(version)
                break
        else:
            groups.append([version])
    return [group for group in groups if group[0]["texts"]]


def _measured_alike(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two versions' texts of one name are the same text, scored alike. The base's own scores show that."""
    shared = one["texts"].keys() & other["texts"].keys()
    pairs = [(one["texts"][name]["base_bpb"], other["texts"][name]["base_bpb"]) for name in shared]
    if not pairs or one["name"] != other["name"]:
        return False
    return all(None not in pair and math.isclose(*pair, rel_tol=1e-6) for pair in pairs)


def _figures_table(group: Sequence[Mapping[str, Any]]) -> str:
    base, rows = {"Version": f"{group[0]['measured_against']} (base)"}, []
    for version in group:
        row = {"Version": version["model_uri"]}
        for name, figures in version["texts"].items():
            base[f"BPB, {name}"] = _formatted(figures["base_bpb"], ".3f")
            row[f"BPB, {name}"] = _formatted(figures["bpb"], ".3f")
            if figures.get("token_reduction") is not None:
                row[f"Tokens saved, {name}"] = f"{figures['token_reduction']:.1%}"
        rows.append(row)
    return tabulate([base, *rows], "keys", disable_numparse=True)


def _formatted(number: float | None, spec: str) -> str:
    return "" if number is None else format(number, spec)


def model_description(name: str) -> str:
    """Markdown that tells MLflow's users what a registered model of ours is."""
    return (
        "A language model whose vocabulary tokext extended. `candidate` is the last result, `ready` has passed its "
        "gates and needs continued pretraining, and `trained` has had it and is fit to use.\n\n"
        f"Fetch it with `tokext handoff models:/{name}@ready`. `tokext versions {name}` lists the versions' ancestry."
    )


def run_description(report: RunReport) -> str:
    """Markdown that describes a pipeline run and the version that it registered."""
    metrics, details = report.metrics, report.details
    assert details
    what = f"{details.model_id} with {metrics['tokens_spliced']:,.0f} new tokens for {details.language}."
    names = figure_names(text_names(report), metrics, report.headline_metric)
    figures = [f"{name}: {metrics[f'base_{key}']:.3f} → {metrics[key]:.3f}" for key, name in names.items()]
    faults = _unmet(report.gates)
    if not report.version:
        end = "built no model" if report.tokenizer_uri else "stopped at a gate"
        return _markdown(f"{what} The run {end}, and registered nothing.", [*faults, *figures], None)
    what += " The new rows are only initialized, so it needs continued pretraining."
    model_uri = None if report.failed else f"models:/{report.model_name}/{report.version}"
    return _markdown(what, [*faults, *figures, *report.warnings], model_uri)


def trained_description(report: TrainedReport) -> str:
    """Markdown that describes a trained version and the run that scored it."""
    figures = ["; ".join(f"{key}: {value}" for key, value in row.items()) for row in report.rows]
    facts = [*_unmet(report.gates), *figures, *report.warnings]
    model_uri = report.model_uri if report.gates.passed else None
    return _markdown(f"{report.parent} after continued pretraining.", facts, model_uri)


def _unmet(gates: CheckReport) -> list[str]:
    return [f"Fails {check.name}: {check.detail}" for check in gates.checks if check.is_unmet]


def _markdown(what: str, facts: Iterable[str], model_uri: str | None) -> str:
    from tokext.checkpoint.card import markdown_text  # imports the Hub's client, which `--help` needn't wait for

    command = [f"Hand-off: `tokext handoff {model_uri}`"] if model_uri else []
    listed = "\n".join(f"- {markdown_text(fact)}" for fact in facts)
    return "\n\n".join([markdown_text(what), *command, listed])[:_MAX_DESCRIPTION_CHARS]
