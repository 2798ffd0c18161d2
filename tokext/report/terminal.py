"""Results as text for a terminal."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabulate import tabulate

from tokext.artifacts import (
    TARGET,
    BpbReport,
    CheckReport,
    CleanReport,
    CompareReport,
    FertilityReport,
    RunReport,
    TrainedReport,
)
from tokext.decision.compare import METRICS
from tokext.formats.training import TrainSummary
from tokext.languages import profiles
from tokext.report import RECOMMENDED, REPORT
from tokext.report.choice import comparison_verdict, interval_rows, task_rows
from tokext.report.tables import figure_rows, trained_rows
from tokext.report.verdict import Verdict, run_verdict, sweep_verdict, trained_verdict
from tokext.sweep.artifacts import SweepReport

WIDTH = 110


def describe_facts(facts: Mapping[str, Any]) -> str:
    """A two-column table of the facts that are not None."""
    rows = [(key, f"{value:,}" if type(value) is int else value) for key, value in facts.items() if value is not None]
    return tabulate(rows, tablefmt="plain", disable_numparse=True)


def describe_fertility(report: FertilityReport) -> str:
    """The result of `evaluate` as a table."""
    metrics = report.metrics.model_dump(include={"fertility", "chars_per_token"})
    names = sorted(metrics, key=lambda name: name != report.headline_metric)
    return describe_facts(
        {
            "Tokenizer": report.label,
            **{METRICS[name].label: f"{metrics[name]:.4f}" for name in names},
            "Vocabulary used": f"{report.metrics.unique_tokens_used:,} of {report.vocab_size:,}",
            **{name.capitalize(): total for name, total in report.totals.model_dump().items()},
        }
    )


def describe_bpb(report: BpbReport, reference_label: str) -> str:
    """The result of `eval_init` as a table, with each model's change against the reference."""
    base = report.results.get(reference_label)
    rows = [
        {
            "Model": label,
            "BPB": f"{result.bpb:.4f}",
            **({"Δ BPB": f"{result.bpb - base.bpb:+.4f} ({result.bpb / base.bpb - 1:+.1%})"} if base else {}),
            **{f"BPB at step {point.step}": f"{point.bpb:.4f}" for point in result.probe_curve[1:]},
            "Loss": f"{result.loss:.4f}",
            "Perplexity": f"{result.perplexity:.2f}",
            "Tokens": f"{result.num_tokens:,}",
            "Bytes": f"{result.num_bytes:,}",
        }
        for label, result in report.results.items()
    ]
    note = "Loss and perplexity are per token, so they don't compare across tokenizers. Compare BPB."
    return f"{tabulate(rows, 'keys', disable_numparse=True)}\n\n{note}"


def describe_training(summary: TrainSummary, folder: Path) -> str:
    """The result of `train`: its size and rates, and each text's score before and after."""
    recipe, first, last = summary.recipe, summary.curve[0].bpb, summary.curve[-1].bpb
    facts = {
        "tokens": summary.tokens,
        "replay_tokens": summary.replay_tokens,
        "steps": summary.steps,
        "tokens_per_second": round(summary.tokens_per_second),
        "layers": f"{recipe.layers}, at the rate {recipe.learning_rate:g}",
        "new rows": f"at the rate {recipe.new_rows_learning_rate:g}",
        **{f"BPB, {text}": f"{first[text]:.3f} before training, {bpb:.3f} after" for text, bpb in last.items()},
        "output": str(folder),
    }
    return describe_facts(facts)


def describe_checks(report: CheckReport, heading: str = "Check") -> str:
    """A table of checks or gates with their results."""
    rows = [(c.name, c.status.upper() if c.is_unmet else c.status, c.detail) for c in report.checks]
    return tabulate(rows, (heading, "Result", "Detail"), maxcolwidths=[None, None, 80], disable_numparse=True)


def describe_languages() -> str:
    """A table of the language profiles."""
    rows = [(p.name, " ".join(p.codes), p.remove_script, p.script_normalizer) for _, p in sorted(profiles().items())]
    return tabulate(rows, ("Language", "Codes", "Script", "Normalizer"))


def describe_run(report: RunReport, pages: Mapping[str, str]) -> str:
    """The end of a run: its figures, where to find the result, and the verdict. `pages` are dashboards' addresses."""
    if report.trained:
        return f"\n{describe_facts(pages)}\n\n{describe_trained(report.trained)}"
    assert report.comparison
    rows = [(row.label, row.before, row.after, row.change) for row in figure_rows(report.comparison)]
    age = "new" if report.new_version else "already registered"
    version = f"{report.model_name} {report.version} ({age}); aliases: {', '.join(report.aliases)}"
    unbuilt = (
        "none: no model was built" if report.tokenizer_uri else "none: the run stopped before any weights were read"
    )
    facts = {
        "Parent": report.parent,
        "Version": version if report.version else unbuilt,
        "Tokenizer": report.tokenizer_uri,
        "Checkpoint": report.checkpoint_uri or None,
        "Report": report.report_uri,
    }
    sections = [
        tabulate(
            rows, ("", "Base", "Extended", "Change"), "plain", disable_numparse=True, colalign=["left", *["right"] * 3]
        ),
        *([] if report.gates.passed else [describe_checks(report.gates, "Gate")]),
        describe_facts({**facts, **pages}),
        describe_verdict(run_verdict(report)),
    ]
    return "\n" + "\n\n".join(sections)


def describe_trained(report: TrainedReport) -> str:
    """The result of `register`. Its last line is the version's URI."""
    age = "Registered" if report.new_version else "Already registered"
    alias = f"the alias {report.alias}" if report.alias else "no alias"
    sections = [tabulate(trained_rows(report), "keys", disable_numparse=True)]
    if not report.gates.passed:
        sections.append(describe_checks(report.gates, "Gate"))
    sections.append(describe_verdict(trained_verdict(report)))
    sections.append(f"Report: {report.report_uri}\n{age}, with {alias} and the parent {report.parent}:")
    return "\n\n".join(sections) + f"\n{report.model_uri}"


def describe_comparison(report: CompareReport) -> str:
    """The result of `compare`: a table for each text and for the tasks, and the verdict."""
    comparison, tables = report.comparison, []
    for key, name in comparison.names.items():
        rows = interval_rows(comparison, key, "A", "B")
        tables.append((name, rows))
    tables += [("Tasks", task_rows(comparison, "A", "B"))] if comparison.tasks else []
    sections = [
        tabulate(
            [[_on_one_line(cell) for cell in row.values()] for row in rows],
            (name, "A", "B", "Change"),
            disable_numparse=True,
        )
        for name, rows in tables
    ]
    return "\n\n".join([*sections, f"Report: {report.report_uri}", describe_verdict(comparison_verdict(report))])


def _on_one_line(cell: str) -> str:
    first, _, second = cell.partition("\n")
    return f"{first} ({second})" if second else first


def describe_verdict(verdict: Verdict) -> str:
    """A verdict as labelled paragraphs. Its command is the last line, unwrapped so that it can be copied."""
    *findings, advice = verdict.parts.items()
    parts = [*findings, *([("Basis", verdict.basis)] if verdict.basis else []), *(("Note", n) for n in verdict.notes)]
    margin = max(len(label) for label, _ in [*parts, advice]) + 2
    wrapper = textwrap.TextWrapper(
        WIDTH, subsequent_indent=" " * margin, break_long_words=False, break_on_hyphens=False
    )
    lines = [f"{verdict.headline}.", *(wrapper.fill(label.ljust(margin) + text) for label, text in [*parts, advice])]
    return "\n".join([*lines, *([" " * margin + verdict.command] if verdict.command else [])])


def describe_sweep(report: SweepReport, folder: Path, pages: Mapping[str, str]) -> str:
    """The end of a sweep: its arms, the reasons for its choice, where to find the result, and the verdict."""
    metric, chosen = report.headline_metric, report.chosen
    rows = [("base", "", f"{report.base[metric]:.3f}", "", "")] + [
        (
            each.name,
            f"{each.tokens_spliced:,}",
            f"{getattr(each, metric):.3f}",
            f"{each.against_base[TARGET].value:+.1%}",
            "; ".join(filter(None, ["recommended" if each is chosen else None, each.flag])),
        )
        for each in report.arms
    ]
    headers = ("Arm", "New tokens", METRICS[metric].label, "Tokens", "")
    reasons = {topic.capitalize(): textwrap.fill(reason, WIDTH - 20) for topic, reason in report.reasons.items()}
    facts = {**reasons, "Config": str(folder / RECOMMENDED), "Report": str(folder / REPORT), **pages}
    table = tabulate(rows, headers, disable_numparse=True, colalign=["left", *["right"] * 3, "left"])
    verdict = sweep_verdict(report, str(folder / RECOMMENDED))
    return "\n" + "\n\n".join([table, describe_facts(facts), describe_verdict(verdict)])


def describe_cleaning(report: CleanReport) -> str:
    """A table of stored checkpoints, with what `clean` did or would do to each."""
    if not report.checkpoints:
        return "No checkpoints are stored."
    tense, rows = "" if report.deleted else "would be ", []
    for each in report.checkpoints:
        fate = "closed and emptied" if each.kind == "run" else "deleted"
        outcome = f"kept: {each.kept_because}" if each.kept_because else tense + fate
        rows.append((each.kind, each.name, f"{each.size_bytes / 1e9:,.2f} GB", outcome))
    freed = f"{report.freed_bytes / 1e9:,.2f} GB"
    total = f"Freed {freed}." if report.deleted else f"Nothing was deleted. `delete=true` would free {freed}."
    return f"{tabulate(rows, tablefmt='plain', disable_numparse=True)}\n\n{total}"


def describe_schedules(rows: list[dict[str, str]]) -> str:
    """A table of schedules, or their crontab lines."""
    if not rows:
        return "# No schedules."  # a comment, since the output may be on its way to `crontab`
    if "crontab" in rows[0]:
        return "\n".join(row["crontab"] for row in rows)
    return tabulate(rows, headers="keys", tablefmt="plain", disable_numparse=True)
