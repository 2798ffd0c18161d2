"""A comparison in words and in tables: which model to use, why, and each figure with its interval."""

from tokext.artifacts import CompareReport
from tokext.decision.choice import KEPT_BPB
from tokext.decision.compare import METRICS
from tokext.formats.comparison import Change, Comparison, Difference, Figure
from tokext.report import findings
from tokext.report.tables import Rows
from tokext.report.verdict import Verdict
from tokext.report.wording import capitalized, direction, listed, sentence

# What a model does more or less often, for each fault of its writing.
_FAULTS = {
    "broken": "writes broken characters in {}",
    "loops": "repeats itself in {}",
    "leaves": "drifts out of {}",
    "strays": "mixes another script into {}",
    "blank": "writes nothing after an opening in {}",
}
# Two timings of one model differ by as much.
_SPEED_NOISE = 0.2


def comparison_verdict(report: CompareReport) -> Verdict:
    """The verdict on two models. Its sentences are about B, against A."""
    comparison, (first, second) = report.comparison, report.models
    better = [_phrase(each, comparison) for each in report.differences if each.is_better]
    worse = [_phrase(each, comparison) for each in report.differences if not each.is_better]
    names = listed(comparison.names.values())
    parts = {"Models": f"A is {first} and B is {second}."}
    if worse:
        headline, parts["Cost"] = f"Use A: B {worse[0]}", f"B {listed(worse)}."
        parts["Gain"] = f"B {listed(better)}. Use B only if you can bear that cost." if better else "None was found."
    elif better:
        headline, parts["Gain"] = f"Use B: it {better[0]}, and is no worse", f"B {listed(better)}."
        parts["Cost"] = f"No clear one was found in {names}. A loss of up to {KEPT_BPB:.0%} in prediction is allowed."
    else:
        headline = "Use either: no difference was found"
        parts["Result"] = f"They take as many tokens for {names}, predict as well, and write alike."
    parts["Speed"] = _speeds(comparison)
    if not comparison.tasks:
        parts["Untested"] = "No task was run. Skills such as arithmetic can fall while these figures hold: set `tasks`."
    outcome = {"A": "failed", "B": "good", "either": "demo"}[report.choice]
    basis = f"{findings.basis(report.facts)} {_answers_basis(comparison)}"
    notes = [note.replace("`eval_init.max_docs`", "`max_bytes`") for note in findings.notes(report.facts)]
    return Verdict(outcome, headline, parts, None, basis, notes)  # type: ignore[arg-type]


def _phrase(difference: Difference, comparison: Comparison) -> str:
    figure = difference.figure
    if difference.metric == "task":
        return f"scores {figure.after:.3g} on {difference.subject}, against {figure.before:.3g}"
    name = comparison.names[difference.subject]
    if difference.metric == "fertility":
        return f"takes {direction(figure.change.value, 'more', 'fewer', '')} tokens for {name}"
    if difference.metric == "bpb":
        return f"predicts {name} {direction(figure.change.value, 'worse', 'better', '')}"
    often = "less often " if difference.is_better else ""
    shares = f"{figure.after:.0%} of its answers, against {figure.before:.0%}"
    return f"{_FAULTS[difference.metric].format(name)} {often}({shares})"


def _speeds(comparison: Comparison) -> str:
    phrases = []
    for text in comparison.texts.values():
        figure = text.figures["writing_speed"]
        pace = f"{figure.ratio:.1f}× as fast" if _is_faster_or_slower(figure.change) else "about as fast"
        phrases.append(f"{text.name} {pace}")
    return sentence(f"on this machine, B writes {listed(phrases)}")


def _is_faster_or_slower(change: Change) -> bool:
    return not change.is_tie and abs(change.value) > _SPEED_NOISE


def _answers_basis(comparison: Comparison) -> str:
    return f"Each model wrote {comparison.first.samples} answers for each text."


def interval_rows(comparison: Comparison, key: str, before: str, after: str) -> Rows:
    """One text's figures under the two models' names, each with its change and that change's 95% interval."""
    text, rows = comparison.texts[key], []
    for name, figure in text.figures.items():
        metric = METRICS[name]
        if metric.of_counts and name != comparison.headline_metric:
            continue
        spec = ".0%" if metric.of_writing else ",.0f" if metric.of_speed else ".3f"
        is_clear = _is_faster_or_slower(figure.change) if metric.of_speed else not figure.change.is_tie
        change = _change(figure, is_clear, metric.lower_is_better, in_points=bool(metric.of_writing))
        rows.append(
            {
                "Figure": metric.label,
                before: format(figure.before, spec),
                after: format(figure.after, spec),
                "Change": change,
            }
        )
    if text.agreement:
        share = f"{text.agreement.value:.0%}\n{text.agreement.low:.0%} to {text.agreement.high:.0%}"
        rows.append({"Figure": "Greedy answers that agree", before: "", after: "", "Change": share})
    return rows


def task_rows(comparison: Comparison, before: str, after: str) -> Rows:
    """Each task's scores under the two models' names."""
    rows = []
    for name, task in comparison.tasks.items():
        figure, change = task.figure, "no interval"
        if task.has_interval:
            change = _change(figure, not figure.change.is_tie, not task.higher_is_better, in_points=True)
        rows.append(
            {"Task": capitalized(name), before: f"{figure.before:.4g}", after: f"{figure.after:.4g}", "Change": change}
        )
    return rows


def _change(figure: Figure, is_clear: bool, lower_is_better: bool, *, in_points: bool) -> str:
    """A change with its judgement, and on a second line its interval."""
    change = figure.change
    if change.low == change.high == 0:
        return "none"
    value, low, high = (
        f"{100 * each:+.1f}{'' if in_points else '%'}" for each in (change.value, change.low, change.high)
    )
    judgement = "unclear"
    if is_clear:
        judgement = "better" if (change.value < 0) == lower_is_better else "worse"
    return f"{value}{' points' * in_points}, {judgement}\n{low} to {high}"
