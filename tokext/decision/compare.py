"""From two measurements to a `Comparison`, and from that to the metrics that MLflow records."""

from collections.abc import Callable
from dataclasses import dataclass

from tokext.decision.facts import text_names
from tokext.errors import TokextError
from tokext.formats.comparison import TARGET, Comparison, Fraction, TextComparison
from tokext.measurements import EvalSet, Measurement, Scores, TokenCounts

_SCORING_SETTINGS = ("dtype", "max_length", "stride", "passage_bytes", "probe")


@dataclass(frozen=True)
class Metric:
    """A figure that is compared on every text. It is made from a tokenizer's counts, or from a model's scores."""

    label: str
    of_counts: Callable[[TokenCounts], Fraction] | None = None
    of_scores: Callable[[Scores], Fraction] | None = None
    lower_is_better: bool = True

    def fraction(self, measurement: Measurement, key: str) -> Fraction:
        """Its terms on one text. The numerator is empty if it was not measured there."""
        if self.of_counts:
            return self.of_counts(measurement.counts[key])
        if self.of_scores and key in measurement.scores:
            return self.of_scores(measurement.scores[key])
        return [], []


METRICS = {
    "fertility": Metric("Tokens per word", of_counts=lambda counts: (counts.tokens, counts.words)),
    "chars_per_token": Metric(
        "Characters per token", of_counts=lambda counts: (counts.chars, counts.tokens), lower_is_better=False
    ),
    "bpb": Metric("Bits per byte", of_scores=lambda scores: (scores.bits, scores.num_bytes)),
    "probe_bpb": Metric("After the probe", of_scores=lambda scores: (scores.probe_bits, scores.num_bytes)),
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
                figures[name] = paired_figure(old, new)
        compared[key] = TextComparison(name=names[key], role=text.role, figures=figures)
    return Comparison(texts=compared, headline_metric=after.headline_metric)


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
