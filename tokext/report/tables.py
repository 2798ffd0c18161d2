"""The rows of the pages' tables, as text. A cell's second line is set small."""

import shlex
from collections.abc import Mapping, Sequence

from tokext.artifacts import RETENTION, TARGET, Check, RunReport, Token
from tokext.decision import evidence
from tokext.decision.command import overrides
from tokext.decision.findings import data_size, sentence, shown_source
from tokext.decision.gates import gate_text
from tokext.decision.remedies import Remedy
from tokext.decision.terms import ENGINES, GATES, METHODS
from tokext.formats import flatten
from tokext.formats.facts import RunFacts
from tokext.report.wording import METRIC_NAMES, figure_names, megabytes, price_facts
from tokext.sweep.artifacts import Change, SweepReport

Rows = list[dict[str, str]]


def figure_rows(report: RunReport, names: Mapping[str, str]) -> list[tuple[str, str, str, str, str]]:
    """Each figure of a run: its label, the base's value, the result's, the change, and whether that is better."""
    rows = []
    for key, label in figure_names(names, report.metrics, report.headline_metric).items():
        old, new = report.metrics[f"base_{key}"], report.metrics[key]
        is_better = (new > old) == key.endswith("chars_per_token")
        judgement = "same" if abs(new / old - 1) < 0.0005 else "better" if is_better else "worse"
        rows.append((label, f"{old:.3f}", f"{new:.3f}", f"{new / old - 1:+.1%}", judgement))
    return rows


def built(report: RunReport) -> dict[str, str]:
    """What a run made, as labelled sentences."""
    details = report.details
    assert details
    sizes = "{tokens_spliced:,.0f} new tokens, from {base_vocab_size:,.0f} to {final_vocab_size:,.0f} ids"
    facts = {"Tokenizer": f"{sizes.format_map(report.metrics)}. `{details.method}` {METHODS[details.method]}."}
    if report.version:
        facts["Embeddings"] = f"The engine `{details.engine}` {ENGINES[details.engine]}."
        facts["Registered as"] = f"`models:/{report.model_name}/{report.version}`"
    if report.parent:
        facts["Extended from"] = f"`{report.parent}`"
    first = details.facts and next(iter(details.facts.texts.values())).name
    return facts | (price_facts(details.price, first or "the new language") if details.price else {})


def source_rows(facts: RunFacts) -> Rows:
    """For each text, what tokens were learned from and what was tested."""
    rows = [
        {
            "Text": sentence(each.name).removesuffix("."),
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
    text = gate_text(check) or ""
    return sentence(GATES.get(check.name.partition(".")[0], check.name).format(name=names.get(text, text)))


def remedy_keys(remedy: Remedy) -> str:
    """The keys that a remedy sets, as they are typed after a command."""
    return shlex.join(overrides(dict(flatten(remedy.changes))))


def sentence_text(tokens: Sequence[Token]) -> str:
    """The text that a sentence's tokens spell."""
    return bytes.fromhex("".join(token.hex for token in tokens)).decode(errors="replace")


def options(report: SweepReport) -> dict[str, str]:
    """What each method and engine of a sweep does and, where pretraining has shown it, buys and costs."""
    meanings = {each.arm.method: f"It {METHODS[each.arm.method]}." for each in report.arms}.items()
    found: dict[str, str] = dict(meanings)
    if any(each.arm.multiword_fraction for each in report.arms):
        found["multiword"] = f"A share of the new tokens may cross spaces. {evidence.MULTIWORD}"
    for method in (each.options.get("method", "subword") for each in report.engines):
        found[method] = f"It {ENGINES[method]}."
    if "calibrated" in found:
        found["calibrated"] += f" That takes text, and time on a GPU. {evidence.CATCHING_UP}"
    return found


def arm_rows(report: SweepReport) -> Rows:
    """Each arm's tokens and cost."""
    metric, plainest = report.headline_metric, report.arms[0].arm.family
    rows = []
    for each in report.arms:
        unranked = each.flag and (each.arm.family != plainest or each.arm.corpus_size)
        against = _difference(each.against_plainest) if each.against_plainest else "not ranked" if unranked else ""
        rows.append(
            {
                "Arm": each.name + " ⚑" * bool(each.flag) + "\nrecommended" * (each.name == report.arm),
                "New tokens": f"{each.tokens_spliced:,}",
                METRIC_NAMES[metric]: f"{getattr(each, metric):.3f}",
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


def engine_rows(report: SweepReport, names: Mapping[str, str]) -> Rows:
    """The base's bits per byte, and each engine's."""
    first = report.engines[0].metrics
    columns = figure_names(names, first)
    base = {label: f"{first[f'base_{key}']:.3f}" for key, label in columns.items()}
    return [{"Engine": "The base", **base, "Against the lowest": "", "Gates": ""}] + [
        {
            "Engine": each.name + "\nrecommended" * (each.name == report.engine),
            **{label: f"{each.metrics[key]:.3f}" for key, label in columns.items()},
            "Against the lowest": _difference(each.against_best) if each.against_best else "lowest",
            "Gates": "pass" if each.gates.passed else "fail",
        }
        for each in report.engines
    ]


def trained_rows(bpb: Mapping[str, Mapping[str, float]], saved: Mapping[str, float], names: Mapping[str, str]) -> Rows:
    """For each text, each model's bits per byte, the trained one's change against the others, and the tokens saved."""
    rows = [
        {
            "Text": sentence(names[key]).removesuffix("."),
            **{f"Bits per byte, {model}": f"{value:.3f}" for model, value in scores.items()},
            **{f"Against the {model}": f"{scores['trained'] / scores[model] - 1:+.1%}" for model in list(scores)[:-1]},
            "Tokens saved": f"{saved[key]:.1%}" if key in saved else "",
        }
        for key, scores in bpb.items()
    ]
    return _without_empty_columns(rows)


def _difference(change: Change) -> str:
    if change.low == change.high == 0:
        return "no change"
    return f"{'tie' if change.is_tie else format(change.value, '+.2%')}\n{change.low:+.2%} to {change.high:+.2%}"


def _amount(docs: int, size: str) -> str:
    return ", ".join(filter(None, [f"{docs:,} document{'s' * (docs != 1)}" if docs else "", size]))


def _without_empty_columns(rows: Rows) -> Rows:
    return [{heading: cell for heading, cell in row.items() if any(each[heading] for each in rows)} for row in rows]
