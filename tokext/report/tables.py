"""The rows of the pages' tables, as text. A cell's second line is set small."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokext.artifacts import RETENTION, TARGET, Check, RunReport, Token, TrainedReport
from tokext.decision.compare import METRICS
from tokext.decision.gates import gate_text
from tokext.formats import flatten
from tokext.formats.comparison import Change, Comparison, RunFacts
from tokext.report.remedies import Remedy, overrides
from tokext.report.wording import (
    ENGINES,
    GATES,
    METHODS,
    NO_CHANGE,
    capitalized,
    counted,
    data_size,
    megabytes,
    method_meaning,
    sentence,
    shown_source,
)
from tokext.sweep.artifacts import SweepReport

Rows = list[dict[str, str]]


class FigureRow(NamedTuple):
    """One metric on one text, as a table shows it."""

    label: str
    before: str
    after: str
    change: str
    judgement: str


def figure_rows(comparison: Comparison) -> list[FigureRow]:
    """A row for each figure of a comparison, the headline metric first. A kept text's tokens show if they moved."""
    rows = []
    for name in sorted(METRICS, key=lambda name: name != comparison.headline_metric):
        for text in comparison.texts.values():
            if name not in text.figures or METRICS[name].of_writing or METRICS[name].of_speed:
                continue
            figure, metric = text.figures[name], METRICS[name]
            change = figure.change.value
            judgement = "better" if (change < 0) == metric.lower_is_better else "worse"
            if abs(change) < NO_CHANGE:
                if metric.of_counts and text.role != "target":
                    continue
                judgement = "same"
            values = f"{figure.before:.3f}", f"{figure.after:.3f}", f"{change:+.1%}"
            rows.append(FigureRow(f"{metric.label}, {text.name}", *values, judgement))
    return rows


def built(report: RunReport) -> dict[str, str]:
    """What a run made, as labelled sentences."""
    details = report.details
    assert details
    sizes = "{tokens_spliced:,.0f} new tokens, from {base_vocab_size:,.0f} to {final_vocab_size:,.0f} ids"
    if "tokens_removed" in report.metrics:
        sizes += ", after {tokens_removed:,.0f} old ones were removed"
    meaning = method_meaning(details.method, bool(details.facts and details.facts.has_size))
    facts = {"Tokenizer": f"{sizes.format_map(report.metrics)}. `{details.method}` {meaning}."}
    if report.version:
        facts["Embeddings"] = f"The engine `{details.engine}` {ENGINES[details.engine]}."
        facts["Registered as"] = f"`models:/{report.model_name}/{report.version}`"
    if report.parent:
        facts["Extended from"] = f"`{report.parent}`"
    price = details.price
    if price and report.comparison:
        facts["Added parameters"] = f"{price.added_parameters:,} ({price.parameter_growth:+.1%})"
        facts["Added memory"] = megabytes(price.added_bytes)
        own = f"{price.estimated_speedup:.2f}× on {report.comparison.first.name}"
        facts["Decoding speed"] = f"an estimated {own}, and {price.estimated_other_speedup:.2f}× on other text"
    return facts


def source_rows(facts: RunFacts) -> Rows:
    """For each text, what tokens were learned from and what was tested."""
    rows = [
        {
            "Text": capitalized(each.name),
            "Learned from": each.corpus
            and f"{shown_source(each.corpus)}\n{_amount(each.training_docs, f'{each.training_words:,} words')}",
            "Tested on": ("a held-out part of " if each.held_out else "") + shown_source(each.source),
            "Tokens counted on": _amount(each.docs, f"{each.words:,} words" if each.words else ""),
            "Bits per byte on": _amount(each.scored_docs, data_size(each.scored_bytes) if each.scored_bytes else ""),
        }
        for each in facts.texts.values()
    ]
    return _without_empty_columns(rows)


def gate_meaning(check: Check, names: Mapping[str, str]) -> str:
    """What a gate asks for, as a sentence."""
    text = gate_text(check)
    return sentence(GATES.get(check.name.partition(".")[0], check.name).format(name=names.get(text, text)))


def remedy_keys(remedy: Remedy) -> str:
    """The keys that a remedy sets, as they are typed after a command."""
    return shlex.join(overrides(dict(flatten(remedy.changes))))


def sentence_text(tokens: Sequence[Token]) -> str:
    """The text that a sentence's tokens spell."""
    return bytes.fromhex("".join(token.hex for token in tokens)).decode(errors="replace")


def options(report: SweepReport) -> dict[str, str]:
    """What each method and engine of a sweep does."""
    found: dict[str, str] = {each.arm.method: f"It {METHODS[each.arm.method]}." for each in report.arms}
    if report.chosen.arm.vocab_size:
        found["size"] = "The least needed tokens are then removed, down to this many ids. Their ids are reused."
    if any(each.arm.multiword_fraction for each in report.arms):
        found["multiword"] = "A share of the new tokens may cross spaces. They save more, and are harder to learn."
    for method in (each.options.get("method", "subword") for each in report.engines):
        found[method] = f"It {ENGINES[method]}."
    if "calibrated" in found:
        found["calibrated"] += " That takes text, and time on a GPU."
    return found


def arm_rows(report: SweepReport) -> Rows:
    """Each arm's tokens and cost."""
    metric, plainest = report.headline_metric, report.arms[0].arm.family
    rows = []
    for each in report.arms:
        against = ""
        if each.against_plainest:
            against = _difference(each.against_plainest)
        elif each.flag and (each.arm.family != plainest or each.arm.corpus_size):
            against = "not ranked"
        rows.append(
            {
                "Arm": _marked(f"{each.name} ⚑" if each.flag else each.name, each.name == report.arm),
                "New tokens": f"{each.tokens_spliced:,}",
                METRICS[metric].label: f"{getattr(each, metric):.3f}",
                "Tokens, against the base": f"{each.against_base[TARGET].value:+.1%}",
                f"Tokens, against {plainest}": against,
                "Unseen tokens": f"{each.unseen_share:.0%}",
                "Added memory": megabytes(each.price.added_bytes) if each.price else "",
                "Estimated speed": f"{each.price.estimated_speedup:.2f}×" if each.price else "",
            }
        )
    return _without_empty_columns(rows)


def other_text_rows(report: SweepReport, names: Mapping[str, str]) -> Rows:
    """What each arm that learned from the whole corpus does to the texts besides the first."""
    changed = f"Lines of {names[RETENTION]} that are cut otherwise"
    return [
        {"Arm": each.name, changed: f"{each.retention_lines_changed:,} of {report.base['retention_lines']:,.0f}"}
        | {f"Tokens, {names[key]}": _difference(change) for key, change in each.against_base.items() if key != TARGET}
        for each in report.arms
        if not each.arm.corpus_size
    ]


def engine_rows(report: SweepReport) -> Rows:
    """The base's scores, and each engine's."""
    labels = tuple(metric.label for metric in METRICS.values() if metric.of_scores)
    base, rows = {}, []
    for each in report.engines:
        assert each.comparison
        scores = [row for row in figure_rows(each.comparison) if row.label.startswith(labels)]
        base = {row.label: row.before for row in scores}
        rows.append(
            {
                "Engine": _marked(each.name, each.name == report.engine),
                **{row.label: row.after for row in scores},
                "Against the lowest": _difference(each.against_best) if each.against_best else "lowest",
                "Gates": "pass" if each.gates.passed else "fail",
            }
        )
    return [{"Engine": "The base", **base, "Against the lowest": "", "Gates": ""}, *rows]


def trained_rows(report: TrainedReport) -> Rows:
    """For each text, each model's bits per byte, the trained one's change against the others, and the tokens saved."""
    rows = []
    for key, scores in report.bpb.items():
        row = {"Text": capitalized(report.against_parent.names[key])}
        row |= {f"BPB, {model}": f"{value:.3f}" for model, value in scores.items()}
        row |= {f"Against the {model}": f"{scores['trained'] / scores[model] - 1:+.1%}" for model in list(scores)[:-1]}
        if key in report.token_reduction:
            row["Tokens saved"] = f"{report.token_reduction[key]:.1%}"
        rows.append(row)
    return rows


def _marked(name: str, is_recommended: bool) -> str:
    return f"{name}\nrecommended" if is_recommended else name


def _difference(change: Change) -> str:
    if change.low == change.high == 0:
        return "no change"
    return f"{'tie' if change.is_tie else format(change.value, '+.2%')}\n{change.low:+.2%} to {change.high:+.2%}"


def _amount(docs: int, size: str) -> str:
    return ", ".join(filter(None, [counted(docs, "document") if docs else "", size]))


def _without_empty_columns(rows: Rows) -> Rows:
    return [{heading: cell for heading, cell in row.items() if any(each[heading] for each in rows)} for row in rows]
