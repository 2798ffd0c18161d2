"""Whether two totals over the same documents differ by more than the choice of documents explains."""

from collections.abc import Sequence

import numpy as np

from tokext.sweep.artifacts import Change

_DRAWS = 1000


def change(before: Sequence[float], after: Sequence[float]) -> Change:
    """The relative change between two totals, with a 95% paired bootstrap interval over their documents."""
    old, new = np.asarray(before, np.float64), np.asarray(after, np.float64)
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(old), size=len(old)) for _ in range(_DRAWS))
    low, high = np.quantile([new[draw].sum() / old[draw].sum() - 1 for draw in draws], [0.025, 0.975])
    return Change(value=new.sum() / old.sum() - 1, low=low, high=high)
