"""The interface between the stage and its engines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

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
from tokext.stages.init_embeddings.matrix import TokenMatrix, looks_trained
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.load import LoadedTokenizer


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
        verdicts = torch.stack([looks_trained(self._rows(name)[: len(self.base)]) for name in matrices]).all(0)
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
        trained, tokens = set(self.trained.tolist()), self.extended_tokenizer.bpe.tokens
        # The base could never predict a special token that had no row, whatever its name spells.
        rowless = set(self.base.tokens[self.model.layout.rows :])
        return [
            [] if tokens[new] in rowless else [id_ for id_ in split if id_ in trained]
            for new, split in zip(self.plan.new_ids, self.base.pieces(self.new_tokens), strict=True)
        ]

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
