"""Which of two models to use. The one in use stays unless the other gains something and loses nothing."""

from collections.abc import Iterator

from tokext.config.pipeline import TrainedLimits
from tokext.decision.compare import METRICS
from tokext.formats.comparison import Change, Comparison, Difference

# What a change must exceed, besides lying clear of zero, to count. The speeds don't count: they vary from run to run.
_TARGET_BPB, KEPT_BPB, _TOKENS, _TASK_WITHOUT_INTERVAL = 0.005, 0.02, 0.01, 0.05
_FAULT_MARGIN = float(TrainedLimits().max_trained_broken_rise)


def differences(comparison: Comparison) -> list[Difference]:
    """Each way in which the second model is clearly better or worse than the first, the worse ones first."""
    return sorted(_differences(comparison), key=lambda each: each.is_better)


def _differences(comparison: Comparison) -> Iterator[Difference]:
    for key, text in comparison.texts.items():
        for name, figure in text.figures.items():
            change = figure.change
            if METRICS[name].of_writing:
                is_clear = change.low > _FAULT_MARGIN or change.high < -_FAULT_MARGIN
            elif name == "bpb":
                is_clear = _exceeds(change, _TARGET_BPB if text.role == "target" else KEPT_BPB)
            else:
                is_clear = name == "fertility" and _exceeds(change, _TOKENS)
            if is_clear:
                yield Difference(subject=key, metric=name, figure=figure, is_better=change.value < 0)
    for name, task in comparison.tasks.items():
        before, after = task.figure.before, task.figure.after
        is_large = abs(after - before) > _TASK_WITHOUT_INTERVAL * abs(before)
        if not task.figure.change.is_tie if task.has_interval else is_large:
            is_better = (after > before) == task.higher_is_better
            yield Difference(subject=name, metric="task", figure=task.figure, is_better=is_better)


def _exceeds(change: Change, least: float) -> bool:
    return not change.is_tie and abs(change.value) > least
