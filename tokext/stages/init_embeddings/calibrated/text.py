"""Tokenized text, as windows to run and as labels to learn from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tokext.inference.placement import upload

Ints = NDArray[np.int64]
Encoded = Sequence[Sequence[int]]
"""The documents of one corpus, as ids."""

_CONTEXT_TOKENS = 3
_BORROWED_LABELS = 32
# A longer context is trusted half the time once it has been seen this often elsewhere.
_HALF_TRUST = 4


@dataclass(frozen=True)
class Labels:
    """Soft targets: for each position, token ids and their weights, which sum to one."""

    ids: Tensor
    """For each position: the true next token, then the borrowed ones."""
    weights: Tensor
    """The same for all positions: one row."""

    def to(self, device: torch.device) -> "Labels":
        return Labels(upload(self.ids, device), upload(self.weights, device))


class TokenStream:
    """Each corpus's passages in a random order, end to end, each after the start token. The end joins the beginning."""

    def __init__(self, corpora: Sequence[Encoded], start_id: int, window: int, random: np.random.Generator) -> None:
        self.start_id, self.window, self._random = start_id, window, random
        self.corpora = len(corpora)
        self._parts: list[Ints] = []
        openings = []
        for documents in corpora:
            passages = [ids[at : at + window] for ids in documents for at in range(0, len(ids), window)]
            shuffled = [np.array([start_id, *passages[index]], np.int64) for index in random.permutation(len(passages))]
            openings.append(np.cumsum([sum(map(len, self._parts)), *map(len, shuffled[:-1])]))
            self._parts.append(np.concatenate(shuffled))
        self.ids: Ints = np.concatenate(self._parts)
        # The corpora take turns, so a large one gets no more of the budget than a small one.
        self._openings = chain.from_iterable(zip(*map(self._without_repeats, openings), strict=True))

    def counts(self, vocab_size: int) -> NDArray[np.float64]:
        """How often each id would occur in the stream, if its corpora had equal shares of it."""
        share = len(self.ids) / self.corpora
        counts = [np.bincount(part, minlength=vocab_size) * (share / len(part)) for part in self._parts]
        return np.array(counts).sum(0)  # type: ignore[no-any-return]

    def corpus_of(self, positions: Ints) -> Ints:
        """The index of each position's corpus."""
        return np.searchsorted(np.cumsum([len(part) for part in self._parts]), positions, "right")

    def _without_repeats(self, openings: Ints) -> Iterator[int]:
        while True:
            yield from self._random.permutation(openings)

    def draw(self, tokens: int) -> Ints:
        """The positions of enough windows to hold `tokens`. Each opens a passage, as a model's input would."""
        openings = np.fromiter(islice(self._openings, math.ceil(tokens / self.window)), np.int64)
        return (openings[:, None] + np.arange(self.window)) % len(self.ids)

    def inputs(self, positions: Ints) -> Tensor:
        return torch.from_numpy(self.ids[positions])

    def following(self, positions: Ints) -> Ints:
        return self.ids[(positions + 1) % len(self.ids)]

    def labels(self, positions: Ints) -> Labels:
        ids = torch.from_numpy(self.following(positions.reshape(-1, 1)))
        return Labels(ids, torch.ones(1, 1))


class Continuations:
    """What follows the same few tokens elsewhere in the text.

    The model can read only a sliver of the corpus, in which most new tokens occur a handful of times. Labels borrowed
    from the rest tell each position what a thousand others would have, at no cost in the model's time.
    """

    def __init__(self, stream: TokenStream, share: float, random: np.random.Generator) -> None:
        self._stream, self._share, self._random = stream, share, random
        radix = int(stream.ids.max()) + 1
        self._contexts = [stream.ids]
        for back in range(1, _CONTEXT_TOKENS):
            self._contexts.append(self._contexts[-1] * radix + np.roll(stream.ids, back))
        # The latest token is the leading digit, so one order sorts the contexts of every length.
        self._order = np.argsort(self._contexts[-1], kind="stable")
        self._sorted = [context[self._order] for context in self._contexts]

    def labels(self, positions: Ints) -> Labels:
        positions = positions.reshape(-1, 1)
        shape = (len(positions), _BORROWED_LABELS)
        lenders = np.zeros(shape, np.int64)
        for length, (contexts, ordered) in enumerate(zip(self._contexts, self._sorted, strict=True)):
            first = np.searchsorted(ordered, contexts[positions])
            count = np.searchsorted(ordered, contexts[positions], "right") - first
            trust = (count - 1) / (count - 1 + _HALF_TRUST) if length else 1
            drawn = self._order[first + self._random.integers(count, size=shape)]
            lenders = np.where(self._random.random(shape) < trust, drawn, lenders)
        ids = torch.from_numpy(self._stream.following(np.hstack([positions, lenders])))
        weights = torch.tensor([[1 - self._share] + [self._share / _BORROWED_LABELS] * _BORROWED_LABELS])
        return Labels(ids, weights)
