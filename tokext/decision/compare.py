"""From two measurements to a `Comparison`, and from that to the metrics that MLflow records."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tokext.decision.facts import text_names
from tokext.errors import TokextError
from tokext.formats.comparison import TARGET, Answers, Comparison, Fraction, TaskComparison, TextComparison
from tokext.measurements import EvalSet, Measurement, Scores, Speed, TaskScore, TokenCounts, Writing

_SHOWN_ANSWERS = 3
_SCORING_SETTINGS = ("dtype", "max_length", "stride", "passage_bytes", "probe")


@dataclass(frozen=True)
class Metric:
    """A figure that is compared on every text. It is made from one part of a measurement."""

    label: str
    of_counts: Callable[[TokenCounts], Fraction] | None = None
    of_scores: Callable[[Scores], Fraction] | None = None
    of_writing: Callable[[Writing], list[bool]] | None = None
    """For a share of the answers, which ones count."""
    of_speed: Callable[[Speed], Fraction] | None = None
    lower_is_better: bool = True

    def fraction(self, measurement: Measurement, key: str) -> Fraction:
        """Its terms on one text. The numerator is empty if it was not measured there."""
        if self.of_counts:
            return self.of_counts(measurement.counts[key])
        if self.of_scores and key in measurement.scores:
            return self.of_scores(measurement.scores[key])
        if self.of_writing and key in measurement.writing:
            faulty = self.of_writing(measurement.writing[key])
            return faulty, [1] * len(faulty)
        if self.of_speed and key in measurement.speed:
            return self.of_speed(measurement.speed[key])
        return [], []


METRICS = {
    "fertility": Metric("Tokens per word", of_counts=lambda counts: (counts.tokens, counts.words)),
    "chars_per_token": Metric(
        "Characters per token", of_counts=lambda counts: (counts.chars, counts.tokens), lower_is_better=False
    ),
    "bpb": Metric("Bits per byte", of_scores=lambda scores: (scores.bits, scores.num_bytes)),
    "probe_bpb": Metric("After the probe", of_scores=lambda scores: (scores.probe_bits, scores.num_bytes)),
    "broken": Metric("Answers with broken characters", of_writing=lambda writing: writing.broken),
    "loops": Metric("Answers that loop", of_writing=lambda writing: writing.loops),
    "leaves": Metric("Answers that leave the language", of_writing=lambda writing: writing.leaves),
    "strays": Metric("Answers with another script", of_writing=lambda writing: writing.strays),
    "blank": Metric("Answers that are blank", of_writing=lambda writing: writing.blank),
    "reading_speed": Metric(
        "Characters read a second", of_speed=lambda speed: (speed.read_chars, speed.read_seconds), lower_is_better=False
    ),
    "writing_speed": Metric(
        "Characters written a second",
        of_speed=lambda speed: (speed.written_chars, speed.written_seconds),
        lower_is_better=False,
    ),
}
"""An entry here gets its interval, its rows in the reports and its metrics in MLflow."""


def compare(texts: EvalSet, before: Measurement, after: Measurement) -> Comparison:
    """Each metric of both models on each text. Models that were scored in different ways are refused."""
    from tokext.decision.bootstrap import paired_figure  # imports numpy, which `--help` needn't wait for

    names, compared = text_names(texts), {}
    for key, text in texts.texts.items():
        if key in before.scores and key in after.scores:
            _require_alike(key, before.scores[key], after.scores[key])
        figures = {}
        for name, metric in METRICS.items():
            old, new = metric.fraction(before, key), metric.fraction(after, key)
            if old[0] and new[0]:
                figures[name] = paired_figure(old, new, relative=not metric.of_writing)
        compared[key] = TextComparison(name=names[key], role=text.role, figures=figures)
        if key in before.writing and key in after.writing:
            compared[key] = compared[key].model_copy(update=_side_by_side(before.writing[key], after.writing[key]))
    tasks = {name: _compare_task(score, after.tasks[name]) for name, score in before.tasks.items()}
    return Comparison(texts=compared, headline_metric=after.headline_metric, tasks=tasks)


def _side_by_side(before: Writing, after: Writing) -> dict[str, Any]:
    from tokext.decision.bootstrap import paired_means

    def new_faults(index: int) -> int:
        kinds = [metric.of_writing for metric in METRICS.values() if metric.of_writing]
        return sum(faulty(after)[index] and not faulty(before)[index] for faulty in kinds)

    shown = sorted(range(len(after.answers)), key=lambda index: -new_faults(index))[:_SHOWN_ANSWERS]
    # Two tokenizers stop at different characters, so the shorter answer decides, unless it is empty.
    agree = [
        one == other or bool(one and other and one[: len(other)] == other[: len(one)])
        for one, other in zip(before.greedy, after.greedy, strict=True)
    ]
    return {
        "samples": len(after.answers),
        "examples": [
            Answers(opening=after.openings[at], before=before.answers[at], after=after.answers[at]) for at in shown
        ],
        "agreement": paired_means([0] * len(agree), agree).change,
    }


def _compare_task(before: TaskScore, after: TaskScore) -> TaskComparison:
    from tokext.decision.bootstrap import paired_means

    has_interval = bool(before.examples and after.examples)
    figure = (
        paired_means(before.examples, after.examples) if has_interval else paired_means([before.value], [after.value])
    )
    return TaskComparison(figure=figure, has_interval=has_interval, higher_is_better=before.higher_is_better)


def flat_metrics(comparison: Comparison) -> dict[str, float]:
    """The comparison's figures under their names in MLflow."""
    metrics = {}
    for key, text in by_logged_key(comparison).items():
        metrics[reduction_name(key)] = text.token_reduction
        for name, figure in text.figures.items():
            logged = metric_name(name, key)
            metrics[f"base_{logged}"], metrics[logged] = figure.before, figure.after
            if METRICS[name].of_scores:
                metrics[f"{logged}_ratio"] = figure.ratio
    return metrics


def by_logged_key(comparison: Comparison) -> dict[str, TextComparison]:
    """Each text under the keys that its metrics have. The first language also stands as `target`."""
    if not comparison.targets:
        return comparison.texts
    return {TARGET: comparison.first, **comparison.texts}


def metric_name(metric: str, key: str) -> str:
    """The name in MLflow of a metric on the text `key`. The token metrics of `target` go without that word."""
    return metric if key == TARGET and METRICS[metric].of_counts else f"{key}_{metric}"


def reduction_name(key: str) -> str:
    """The name in MLflow of the share of tokens saved on the text `key`."""
    return "token_reduction" if key == TARGET else f"{key}_token_reduction"


def _require_alike(key: str, before: Scores, after: Scores) -> None:
    settings = {name: (getattr(before.report, name), getattr(after.report, name)) for name in _SCORING_SETTINGS}
    settings["num_bytes"] = sum(before.num_bytes), sum(after.num_bytes)
    for name, (old, new) in settings.items():
        if old != new:
            raise TokextError(
                "incomparable_scores",
                f"on the {key} text, the base was scored with `{name}` {old} and the result with {new}",
                "Nothing was registered. Set that key under `eval_init`, or check that no tokenizer loses text.",
            )
