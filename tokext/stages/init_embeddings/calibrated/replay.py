"""States that the model has already produced. Output rows learn from them again without running it."""

import numpy as np
import torch
from torch import Tensor

from tokext.stages.init_embeddings.calibrated.text import Ints

_CAPACITY = 2**16


class Replay:
    def __init__(self, random: np.random.Generator) -> None:
        self._random, self._added = random, 0
        self._positions = np.empty(_CAPACITY, np.int64)

    def add(self, positions: Ints, states: Tensor, old_totals: Tensor) -> None:
        """`old_totals` is the log of the old tokens' summed odds, which is all that the loss needs of them."""
        if not self._added:
            self._states, self._old_totals = states.new_empty(_CAPACITY, states.shape[1]), states.new_empty(_CAPACITY)
        slots = (self._added + np.arange(positions.size)) % _CAPACITY
        self._positions[slots] = positions.ravel()
        self._states[slots], self._old_totals[slots] = states.detach(), old_totals.detach()
        self._added += positions.size

    def held(self) -> tuple[Tensor, Tensor]:
        return self._states[: self._added], self._old_totals[: self._added]

    def draw(self, count: int) -> tuple[Ints, Tensor, Tensor]:
        """Recent states are likelier, since older ones came from input rows that have changed."""
        ages = (1 - np.sqrt(1 - self._random.random(count))) * min(self._added, _CAPACITY)
        slots = (self._added - 1 - ages.astype(np.int64)) % _CAPACITY
        index = torch.from_numpy(slots)
        return self._positions[slots], self._states[index], self._old_totals[index]
