"""What is said of registered versions: their list, and their descriptions in MLflow."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from tokext.artifacts import CheckReport, RunReport, TrainedReport
from tokext.formats.comparison import RunFacts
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
        rows.append([*ancestry, _formatted(each["vocab_size"], ","), each["created"][:10]])
    table = tabulate(rows, ("Version", "Aliases", "Parent", "Kind", "Languages", "Ids", "Date"), disable_numparse=True)
    groups = _comparable_groups(versions)
    sections = [table, *map(_figures_table, groups)]
    if len(groups) > 1:
        sections.append("The tables of figures differ in their text or their base, so compare only within one.")
    history = {(move["at"], each["name"]): move for each in versions for move in each["ready_history"]}
    if history:
        rows = [
            [name, at[:16].replace("T", " "), move["by"], move["action"], _from_to(move), move["reason"]]
            for (at, name), move in sorted(history.items())
        ]
        sections.append(
            tabulate(rows, ("Moves of ready", "UTC", "By", "With", "Version", "Why"), disable_numparse=True)
        )
    return "\n\n".join(sections)


def describe_move(move: Mapping[str, Any]) -> str:
    """The result of `promote` and of `rollback`."""
    now = f"Version {move['version']} has `ready`." if move["version"] else "No version has `ready` now."
    if move["previous"] in (None, move["version"]):
        return now
    return f"{now} No run will give it back to version {move['previous']}; only `tokext promote` can."


def _from_to(move: Mapping[str, Any]) -> str:
    return f"{move['previous'] or 'none'} → {move['version'] or 'none'}"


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


def model_description(name: str, aliases: Container[str]) -> str:
    """Markdown that tells MLflow's users what a registered model of ours is, by the aliases that it has."""
    meanings = {
        "trained": "has been trained and is fit to use",
        "ready": "is fit to train, and needs that before use",
        "candidate": "is the last result, whether or not it passed its gates",
    }
    lines = [f"- `{alias}` {meaning}." for alias, meaning in meanings.items() if alias in aliases]
    best = next((alias for alias in ("trained", "ready") if alias in aliases), None)
    fetch = f"Fetch it with `tokext handoff models:/{name}@{best}`." if best else "No version is fit to fetch."
    listing = f"`tokext versions {name}` lists the versions and their history."
    return "\n\n".join(["A language model whose vocabulary tokext extended.", "\n".join(lines), f"{fetch} {listing}"])


def run_description(report: RunReport) -> str:
    """Markdown that describes a pipeline run and the version that it registered."""
    metrics, details = report.metrics, report.details
    assert details and report.comparison
    what = f"{details.model_id} with {metrics['tokens_spliced']:,.0f} new tokens for {details.language}."
    figures = [f"{row.label}: {row.before} → {row.after}" for row in figure_rows(report.comparison)]
    faults = _unmet(report.gates, details.facts)
    if not report.version:
        end = "built no model" if report.tokenizer_uri else "stopped at a gate"
        return _markdown(f"{what} The run {end}, and registered nothing.", [*faults, *figures], None)
    what += " The new rows are only initialized, so it needs continued pretraining."
    model_uri = None if report.failed else f"models:/{report.model_name}/{report.version}"
    return _markdown(what, [*faults, *figures, *report.warnings], model_uri)


def trained_description(report: TrainedReport) -> str:
    """Markdown that describes a trained version and the run that scored it."""
    figures = ["; ".join(f"{key}: {value}" for key, value in row.items()) for row in trained_rows(report)]
    facts = [*_unmet(report.gates, report.facts), *figures, *report.warnings]
    model_uri = report.model_uri if report.gates.passed else None
    return _markdown(f"{report.parent} after continued pretraining.", facts, model_uri)


def _unmet(gates: CheckReport, facts: RunFacts | None) -> list[str]:
    """The faults, as what one run found. Another run, under other gates, may have given the version an alias."""
    run = f"The run of {facts.measured_at[:10]}" if facts else "Its run"
    return [f"{run} found it short of {check.name}: {check.detail}" for check in gates.faults]


def _markdown(what: str, facts: Iterable[str], model_uri: str | None) -> str:
    from tokext.checkpoint.card import markdown_text  # imports the Hub's client, which `--help` needn't wait for

    command = [f"Hand-off: `tokext handoff {model_uri}`"] if model_uri else []
    listed = "\n".join(f"- {markdown_text(fact)}" for fact in facts)
    return "\n\n".join([markdown_text(what), *command, listed])[:_MAX_DESCRIPTION_CHARS]
