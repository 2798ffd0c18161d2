"""What is said of registered versions: their list, and their descriptions in MLflow."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from tokext.artifacts import CheckReport, RunReport, TrainedReport
from tokext.report.tables import figure_rows, trained_rows

_MAX_DESCRIPTION_CHARS = 5000


def describe_versions(versions: Sequence[Mapping[str, Any]]) -> str:
    """The result of `versions`: a table of the versions, and one for each set of figures that compare."""
    if not versions:
        return "tokext has registered no version."
    rows = []
    for each in versions:
        states = {"(failed)": each["failed_gates"], "(cleaned)": each["cleaned"]}
        kind = " ".join([each["kind"], *(state for state, holds in states.items() if holds)])
        ancestry = [each["model_uri"], " ".join(each["aliases"]), each["parent"], kind, " ".join(each["languages"])]
        rows.append([*ancestry, _formatted(each["vocab_size"], ",")])
    table = tabulate(rows, ("Version", "Aliases", "Parent", "Kind", "Languages", "Ids"), disable_numparse=True)
    groups = _comparable_groups(versions)
    sections = [table, *map(_figures_table, groups)]
    if len(groups) > 1:
        sections.append("The tables of figures differ in their text or their base, so compare only within one.")
    return "\n\n".join(sections)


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
    assert details and report.comparison
    what = f"{details.model_id} with {metrics['tokens_spliced']:,.0f} new tokens for {details.language}."
    figures = [f"{row.label}: {row.before} → {row.after}" for row in figure_rows(report.comparison)]
    faults = _unmet(report.gates)
    if not report.version:
        end = "built no model" if report.tokenizer_uri else "stopped at a gate"
        return _markdown(f"{what} The run {end}, and registered nothing.", [*faults, *figures], None)
    what += " The new rows are only initialized, so it needs continued pretraining."
    model_uri = None if report.failed else f"models:/{report.model_name}/{report.version}"
    return _markdown(what, [*faults, *figures, *report.warnings], model_uri)


def trained_description(report: TrainedReport) -> str:
    """Markdown that describes a trained version and the run that scored it."""
    figures = ["; ".join(f"{key}: {value}" for key, value in row.items()) for row in trained_rows(report)]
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
