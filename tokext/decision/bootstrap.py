"""Whether two models differ on a text by more than the choice of its documents explains."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tokext.formats.comparison import Change, Figure, Fraction

_DRAWS = 1000
_MOST_BLOCKS = 10_000
"""More documents than this are drawn in blocks, which bounds the memory."""


def change(before: Sequence[float], after: Sequence[float]) -> Change:
    """The relative change between two totals over the same documents."""
    ones = [1.0] * len(before)
    return paired_figure((before, ones), (after, ones)).change


def paired_means(before: Sequence[float], after: Sequence[float]) -> Figure:
    """Two means over the same examples, and their difference."""
    ones = [1.0] * len(before)
    return paired_figure((before, ones), (after, ones), relative=False)


def paired_figure(before: Fraction, after: Fraction, *, relative: bool = True) -> Figure:
    """Both values, and their change with a 95% interval from a paired bootstrap over the documents."""
    measure = _relative_change if relative else _difference
    terms = np.array([*before, *after], np.float64)
    if terms.shape[1] > _MOST_BLOCKS:
        starts = np.linspace(0, terms.shape[1], _MOST_BLOCKS, endpoint=False).astype(int)
        terms = np.add.reduceat(terms, starts, axis=1)
    sums = terms @ _resamples(terms.shape[1]).T
    with np.errstate(invalid="ignore", divide="ignore"):  # a draw may hold only documents without words
        low, high = np.nanquantile(measure(sums), [0.025, 0.975])
    totals = terms.sum(axis=1)
    return Figure(
        before=totals[0] / totals[1],
        after=totals[2] / totals[3],
        change=Change(value=float(measure(totals)), low=low, high=high),
    )


@lru_cache(maxsize=8)
def _resamples(documents: int) -> NDArray[np.uint8]:
    """How often each document occurs in each draw of the bootstrap. The shape is (draws, documents)."""
    generator = np.random.default_rng(0)
    draws = (generator.integers(documents, size=documents) for _ in range(_DRAWS))
    return np.array([np.bincount(draw, minlength=documents) for draw in draws], np.uint8)


def _relative_change(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    old_numerator, old_denominator, new_numerator, new_denominator = sums
    return np.asarray((new_numerator / new_denominator) / (old_numerator / old_denominator) - 1)


def _difference(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    old_numerator, old_denominator, new_numerator, new_denominator = sums
    return np.asarray(new_numerator / new_denominator - old_numerator / old_denominator)
