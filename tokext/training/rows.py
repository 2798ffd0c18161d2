"""The trained change to some rows of an embedding or a head, which leaves the table itself as it is."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from tokext.tokenizer.bpe import Bpe

Ancestry = Mapping[int, Mapping[int, float]]
"""For each id whose row trains, the weight of each token that it is built from."""


def ancestry_of(bpe: Bpe, new_ids: Sequence[int]) -> Ancestry:
    """Each new token's parents in the merge graph, their new parents' parents, and so on, by half for each generation.

    A token that no merge makes, as under `expand`, has its pieces for parents.
    """
    parents: dict[int, Sequence[int]] = {}
    for left, right in bpe.merges:
        parents.setdefault(bpe.ids[left + right], (bpe.ids[left], bpe.ids[right]))
    atomic = [id_ for id_ in new_ids if id_ not in parents]
    parents.update(zip(atomic, bpe.pieces([bpe.token_bytes(id_) for id_ in atomic]), strict=True))
    ancestry: dict[int, Counter[int]] = {}
    for id_ in sorted(new_ids):
        weights = Counter[int]()
        for parent in parents[id_]:
            for ancestor, weight in {parent: 1.0, **ancestry.get(parent, {})}.items():
                weights[ancestor] += weight / len(parents[id_])  # type: ignore[assignment]
        ancestry[id_] = weights
    return ancestry


class RowChanges(nn.Module):
    """The (n, width) change to n rows: for each, a vector of its own plus the weighted vectors of its ancestors.

    Most new tokens are rare, and through their ancestors they learn from their relatives' text. An ancestor's vector
    moves only its descendants, never its own row.
    """

    _ancestors: Tensor
    _starts: Tensor
    _weights: Tensor

    def __init__(self, ancestry: Ancestry, width: int) -> None:
        super().__init__()
        families = list(ancestry.values())
        ancestors = torch.tensor([ancestor for family in families for ancestor in family], dtype=torch.long)
        distinct, places = ancestors.unique(return_inverse=True)
        weights = torch.tensor([weight for family in families for weight in family.values()], dtype=torch.float32)
        starts = torch.tensor(list(accumulate(map(len, families), initial=0))[:-1])
        for name, values in (("_ancestors", places), ("_starts", starts), ("_weights", weights)):
            self.register_buffer(name, values, persistent=False)
        self.own = nn.Parameter(torch.zeros(len(families), width))
        self.inherited = nn.Parameter(torch.zeros(max(len(distinct), 1), width))

    def forward(self) -> Tensor:
        inherited = embedding_bag(
            self._ancestors, self.inherited.float(), self._starts, mode="sum", per_sample_weights=self._weights
        )
        return self.own + inherited


def row_changes(model: nn.Module, ancestry: Ancestry) -> nn.ModuleDict:
    """The changes to a model's tables by side. A tied model has only `input`, and one with no such rows has none."""
    table, head = model.get_input_embeddings().weight, model.get_output_embeddings().weight  # type: ignore[operator]
    changes = nn.ModuleDict()
    if ancestry:
        changes["input"] = RowChanges(ancestry, table.shape[1])
    if ancestry and head is not table:
        changes["output"] = RowChanges(ancestry, head.shape[1])
    return changes
