"""The curves of a sweep and of training, as inline SVG."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle
from textwrap import shorten
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from tokext.decision.compare import METRICS
from tokext.formats.training import CurvePoint
from tokext.sweep.artifacts import ArmResult, SweepReport

# `add` and `replace` nearly coincide, so the lines differ in more than colour.
_LINES: list[dict[str, Any]] = [
    {"color": "#0072b2", "marker": "o", "linestyle": "-", "markersize": 7},
    {"color": "#e69f00", "marker": "x", "linestyle": (0, (3, 4)), "markersize": 7},
    {"color": "#009e73", "marker": "s", "linestyle": "-", "markersize": 5},
    {"color": "#cc79a7", "marker": "+", "linestyle": (0, (3, 4)), "markersize": 8},
    {"color": "#d55e00", "marker": "^", "linestyle": "-", "markersize": 6},
    {"color": "#56b4e9", "marker": "v", "linestyle": ":", "markersize": 6},
    {"color": "#555555", "marker": "D", "linestyle": "-.", "markersize": 4},
]
_LABEL_CHARS = 30
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tokext",
    "font.size": 10,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.grid": True,
    "axes.titlesize": 10,
    "grid.color": "#eeeeee",
    "legend.frameon": False,
}


def budget_chart(report: SweepReport) -> Markup:
    """Two SVG charts of each method's fertility against its budget: from the base's, and close up."""
    metric, arms = report.headline_metric, [each for each in report.arms if not each.arm.corpus_size]

    def draw(axes: Axes, from_base: bool) -> None:
        for family, line in zip(dict.fromkeys(each.arm.family for each in arms), cycle(_LINES)):
            x, y = _points([each for each in arms if each.arm.family == family], "tokens_spliced", metric)
            if from_base:
                x, y = [0, *x], [report.base[metric], *y]
            axes.plot(x, y, label=family, markevery=slice(int(from_base), None), **line)
        if from_base:
            axes.plot([0], [report.base[metric]], "o", color="#444444")
            axes.annotate("base", (0, report.base[metric]), (8, -3), textcoords="offset points")
        point = _points([report.chosen], "tokens_spliced", metric)
        axes.plot(*point, "o", markersize=16, fillstyle="none", color="#222222", label="recommended")
        _label(axes, "New tokens", metric, "From the base" if from_base else "Close up")

    return _svg(partial(draw, from_base=True)) + _svg(partial(draw, from_base=False))


def corpus_chart(report: SweepReport) -> Markup:
    """An SVG chart of fertility against the number of training documents."""
    arms = [each for each in report.arms if each.arm.family == report.arms[0].arm.family]

    def draw(axes: Axes) -> None:
        for size, line in zip(dict.fromkeys(each.arm.extension_size for each in arms), cycle(_LINES)):
            curve = sorted((each for each in arms if each.arm.extension_size == size), key=lambda e: e.training_docs)
            label = f"{arms[0].arm.family}, {size:,}"
            axes.plot(*_points(curve, "training_docs", report.headline_metric), label=label, **line)
        flagged = [each for each in arms if each.flag]
        if flagged:
            points = _points(flagged, "training_docs", report.headline_metric)
            axes.plot(*points, "s", markersize=14, fillstyle="none", color="#b42318", label="short of its budget")
        _label(axes, "Training documents", report.headline_metric, "")

    return _svg(draw)


def training_charts(curve: Sequence[CurvePoint], names: Mapping[str, str]) -> Markup:
    """SVG charts of the losses by step, and of each text's bits per byte against its own before training."""
    steps, scored = curve[1:], [point for point in curve if point.bpb]

    def draw_losses(axes: Axes) -> None:
        x = [point.step for point in steps]
        axes.plot(x, [point.metrics["loss"] for point in steps], color=_LINES[0]["color"], label="loss on the corpus")
        if steps[0].replay_loss is not None:
            drift = [point.metrics["replay_loss"] for point in steps]
            axes.plot(x, drift, color=_LINES[1]["color"], linestyle="--", label="drift on replay text")
        axes.set(xlabel="Step", ylabel="Nats per token", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))

    def draw_scores(axes: Axes) -> None:
        for (key, start), line in zip(scored[0].bpb.items(), cycle(_LINES)):
            changes = [point.bpb[key] / start - 1 for point in scored]
            label = shorten(names.get(key, key), _LABEL_CHARS, placeholder="…")
            axes.plot([point.step for point in scored], changes, label=label, **line)
        axes.set(xlabel="Step", ylabel="Change in bits per byte")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    return _svg(draw_losses) + (_svg(draw_scores) if scored else Markup())


def _points(arms: Sequence[ArmResult], x: str, y: str) -> tuple[list[float], list[float]]:
    return [getattr(each, x) for each in arms], [getattr(each, y) for each in arms]


def _label(axes: Axes, x: str, metric: str, title: str) -> None:
    axes.set(xlabel=x, ylabel=METRICS[metric].label, title=title)
    axes.margins(0.08)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 1.5, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _svg(draw: Callable[[Axes], None]) -> Markup:
    """Safe as markup, since matplotlib escapes the text in a chart."""
    with matplotlib.rc_context(_STYLE), io.StringIO() as file:
        figure = Figure(figsize=(4.2, 3.8), layout="constrained")
        draw(figure.subplots())
        figure.legend(loc="outside lower center", ncols=2, labelspacing=0.9)
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return Markup(file.getvalue()[file.getvalue().index("<svg") :])
