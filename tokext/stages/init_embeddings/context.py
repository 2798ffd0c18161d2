"""What the stage gives an engine: the base's vocabulary tensors with their statistics, and the new tokens."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch

from tokext.artifacts import Documents
from tokext.checkpoint.layout import Side
from tokext.checkpoint.model import StoredModel
from tokext.checkpoint.row_plan import RowPlan
from tokext.config.corpus import TRAINING_DOC_CAP, CorpusConfig
from tokext.corpus.holdout import unscored_documents
from tokext.corpus.reader import Corpus
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.load import LoadedTokenizer

# Rows that training never touched decay towards zero: Pythia's are 0.05% of the median, and its next smallest 50%.
_NEGLIGIBLE_NORM = 0.01
_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class TokenMatrix:
    """A tensor of the base as an (ids, width) matrix, with statistics of its trained rows."""

    rows: torch.Tensor
    """The base's values in their stored dtype, with one row per id. A bias is one column."""
    side: Side
    trained: torch.Tensor
    """The ids that statistics may use."""
    target: torch.Tensor
    """Those of them that are in the target script."""

    @property
    def width(self) -> int:
        return self.rows.shape[1]

    @cached_property
    def mean(self) -> torch.Tensor:
        return self.mean_of(self.trained)

    def mean_of(self, ids: torch.Tensor) -> torch.Tensor:
        """The float32 mean of the rows `ids`."""
        # Into one tensor: small results, allocated between the blocks, would keep the heap from reusing their space.
        sums = torch.empty(math.ceil(len(ids) / block_rows(self.width)), self.width)
        for block, total in zip(self.blocks(ids), sums, strict=False):
            torch.sum(block, 0, out=total)
        return sums.sum(0) / len(ids)

    def blocks(self, ids: torch.Tensor) -> Iterator[torch.Tensor]:
        """The rows in float32, a few at a time: a whole copy would triple the memory."""
        return (self.rows.index_select(0, part).float() for part in ids.split(block_rows(self.width)))

    def mix(self, count: int, owners: torch.Tensor, sources: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """The (count, width) product of a sparse matrix of weights with the base's rows.

        New row `owners[i]` gets `shares[i]` times base row `sources[i]`. A row with no entry is the mean row.
        """
        rows = torch.zeros(count, self.width)
        step = block_rows(self.width)
        for owner, share, block in zip(owners.split(step), shares.split(step), self.blocks(sources), strict=True):
            rows.index_add_(0, owner, block.mul_(share[:, None]))
        empty = owners.bincount(minlength=count) == 0
        if empty.any():
            rows[empty] = self.mean
        return rows

    def correct_norms(self, new_rows: torch.Tensor, prefer_target: bool) -> torch.Tensor:
        """Rescale `new_rows`, in place, to the median norm of the base's rows."""
        if self.width == 1:  # a bias has no direction to keep
            return new_rows
        ids = self.target if prefer_target and len(self.target) else self.trained
        median = _median(_norms(self.rows, ids))
        norms = new_rows.norm(dim=1, keepdim=True)
        return new_rows.mul_(torch.where(norms > 0, median / norms, 1.0))


@contextmanager
def one_thread() -> Iterator[None]:
    """A context in which torch uses one thread: more would spin between small operations, and starve the file copy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def block_rows(width: int) -> int:
    """How many rows of this width make a block of about a million values."""
    return max(1, _BLOCK_VALUES // width)


def _looks_trained(rows: torch.Tensor) -> torch.Tensor:
    """Whether each row is finite, and has more than a negligible norm."""
    norms = _norms(rows, torch.arange(len(rows)))
    usable = norms.isfinite() & (norms > 0)
    if not usable.any():
        return usable
    return usable & (norms > _NEGLIGIBLE_NORM * _median(norms[usable]))


def _norms(rows: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    norms = torch.empty(len(ids))
    step = block_rows(rows.shape[1])
    for part, result in zip(ids.split(step), norms.split(step), strict=True):
        result.copy_(rows.index_select(0, part).float().norm(dim=1))
    return norms


def _median(values: torch.Tensor) -> float:
    return float(np.median(values.numpy()))  # torch's takes the lower of the middle two


@dataclass(frozen=True)
class InitContext:
    """All that an engine may use: the base, both tokenizers, the row plan, and the new tokens with their pieces."""

    model: StoredModel
    base_tokenizer: LoadedTokenizer
    extended_tokenizer: LoadedTokenizer
    plan: RowPlan
    language: Language
    tied: bool
    """Whether the result is tied, which a tied base under `untie` is not."""
    sides: dict[str, Side]
    """By name, the side that each rebuilt tensor is filled as."""
    trust_remote_code: bool
    scored: Sequence[Documents]
    """Text that the result will be judged on, and that an engine must not learn from."""

    @property
    def base(self) -> Bpe:
        return self.base_tokenizer.bpe

    @cached_property
    def new_tokens(self) -> list[bytes]:
        """The new tokens' bytes, in the order of their rows."""
        return [self.extended_tokenizer.bpe.token_bytes(id_) for id_ in self.plan.new_ids]

    def documents(self, corpus: CorpusConfig) -> Iterator[str]:
        """Streams the corpus's raw documents, less those that are `scored`."""
        return unscored_documents(Corpus(corpus, TRAINING_DOC_CAP), self.scored)

    @cached_property
    def trained(self) -> torch.Tensor:
        """The base's ids whose rows were trained.

        A token that fails on either side is left out on both: an unseen token's input row decays to nothing, while
        its output row keeps a large norm from being pushed away at every step.
        """
        layout = self.model.layout
        matrices = {layout.input} if layout.tied else {layout.input, layout.output}
        verdicts = torch.stack([_looks_trained(self._rows(name)[: len(self.base)]) for name in matrices]).all(0)
        if not verdicts.any():
            raise TokextError("untrained_model", "no embedding row has a usable norm", "Check the base's weights.")
        return verdicts.nonzero().flatten()

    @cached_property
    def target(self) -> torch.Tensor:
        """The trained ids that are in the target script."""
        ids = [id_ for id_ in self.trained.tolist() if self.language.is_residual(self.base.token_bytes(id_))]
        return torch.tensor(ids, dtype=torch.long)

    @cached_property
    def pieces(self) -> list[list[int]]:
        """For each new token, the trained ids in the base's split of it. There may be none."""
        trained = set(self.trained.tolist())
        # The base could never predict a special token that had no row, whatever its name spells.
        rowless = set(self.base.tokens[self.model.layout.rows :])
        pieces: list[list[int]] = []
        for new, split in zip(self.plan.new_ids, self.base.pieces(self.new_tokens), strict=True):
            if self.extended_tokenizer.bpe.tokens[new] in rowless:
                pieces.append([])
            else:
                pieces.append([id_ for id_ in split if id_ in trained])
        return pieces

    def matrix(self, name: str, side: Side) -> TokenMatrix:
        """The base's tensor `name`, with one row for each id, to be filled as `side`."""
        trained, target = self.trained, self.target  # first, so that only one matrix is in memory at a time
        return TokenMatrix(self._rows(name), side, trained, target)

    def _rows(self, name: str) -> torch.Tensor:
        layout = self.model.layout
        return self.model.weights.view(name).movedim(layout.tensors[name].axis, 0).reshape(layout.rows, -1)


class Engine(Protocol):
    """A way to initialize new rows. It is built from its block of the config and an `InitContext`."""

    def new_rows(self, matrix: TokenMatrix) -> torch.Tensor:
        """One float32 row for each new token."""


def printable(text: bytes) -> str:
    """A token's bytes as quoted text on one line, for the log."""
    return "'" + text.decode(errors="backslashreplace").replace("\n", "\\n") + "'"
