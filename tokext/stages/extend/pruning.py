"""Removing base tokens: those of a script, for `replace`, and the least needed, for `vocab_size`.

A text whose tokens all survive keeps them, as long as every survivor keeps the tokens that it is built from. So tokens
go from the leaves of the merge graph inward.
"""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tokext.artifacts import IdRemap
from tokext.errors import TokextError
from tokext.languages import Language
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.continued_bpe import merge_parents
from tokext.tokenizer.families import Metaspace
from tokext.tokenizer.sibling import renumbered

Shares = NDArray[np.float64]


def without_script(base: Bpe, language: Language) -> tuple[Bpe, IdRemap]:
    """`base` without the tokens of `remove_script`, renumbered densely, and the survivors' map of old id to new id.

    A survivor holds no character of the script, so neither does any piece of it: it keeps all of its merges.
    """

    def survives(id_: int) -> bool:
        text = base.token_bytes(id_)
        # Single bytes are the alphabet that everything else is built from.
        return len(text) <= 1 or base.is_special(id_) or not language.is_removed(text)

    survivors = list(filter(survives, range(len(base))))
    new_ids = {old: new for new, old in enumerate(survivors)}
    model_size = sum(id_ < base.model_size for id_ in survivors)
    return replace(with_only(base, new_ids), model_size=model_size), IdRemap(new_ids)


def with_only(bpe: Bpe, new_ids: Mapping[int, int]) -> Bpe:
    """`bpe` with only the tokens that `new_ids` maps to the ids from 0 on, and the merges among those."""
    tokens = [bpe.tokens[old] for old in sorted(new_ids, key=new_ids.__getitem__)]
    kept = set(tokens)
    return replace(
        bpe,
        tokens=tokens,
        merges=[(left, right) for left, right in bpe.merges if left in kept and right in kept and left + right in kept],
        added={new_ids[id_]: entry for id_, entry in bpe.added.items() if id_ in new_ids},
        model_size=len(tokens),
        settings=renumbered(bpe.settings, new_ids),
    )


def least_needed(bpe: Bpe, count: int, uses: Shares, spared: Collection[int], by_rank: bool) -> set[int]:
    """The `count` ids to remove, none of them `spared`. `uses` has each id's share of the texts' tokens, added up.

    Removing a leaf costs one token for each of its uses, which then pass to its parents. Ids follow the order in which
    the base learned its merges, so of equals the higher goes first. With `by_rank`, that order counts as one more text,
    whose shares follow Zipf's law.
    """
    parents = merge_parents(bpe)
    zipf = by_rank / np.log(len(bpe))
    holders = np.bincount([*spared, *_essential_ids(bpe), *(id_ for own in parents.values() for id_ in own)])
    holders, uses = np.pad(holders, (0, len(bpe) - len(holders))), uses.copy()

    def entry(id_: int) -> tuple[float, int]:
        return float(uses[id_] + zipf / (id_ + 1)), -id_

    leaves = [entry(id_) for id_ in np.flatnonzero(holders == 0).tolist()]
    heapq.heapify(leaves)
    removed: set[int] = set()
    while leaves and len(removed) < count:
        leaf = -heapq.heappop(leaves)[1]
        removed.add(leaf)
        for parent in parents.get(leaf, ()):
            uses[parent] += uses[leaf]
            holders[parent] -= 1
            if not holders[parent]:
                heapq.heappush(leaves, entry(parent))
    if len(removed) < count:
        fewest = len(bpe) - len(removed)
        cause = f"{fewest:,} tokens must stay: the new ones, the bytes, the special ones, and what those are built from"
        raise TokextError("vocab_size_too_small", cause, "Raise `vocab_size`, or lower `extension_size`.")
    return removed


def _essential_ids(bpe: Bpe) -> Iterator[int]:
    """The added tokens, which templates and programs name, and the alphabet without which some text has no ids."""
    yield from bpe.added
    for id_, token in enumerate(bpe.tokens):
        if len(token) == 1 or bpe.family.is_fallback(token) or token == bpe.settings["model"]["unk_token"]:
            text = bpe.token_bytes(id_)
            has_escapes = isinstance(bpe.family, Metaspace) and all(f"<0x{byte:02X}>" in bpe.ids for byte in text)
            if len(text) == 1 or len(token) > 1 or not has_escapes:
                yield id_


def places(survivors: Sequence[int], base_ids: Mapping[int, int]) -> dict[int, int]:
    """The final id of each of `survivors`: its id in the base, if it has one below the size, and else a freed one."""
    size = len(survivors)
    staying = {id_: base_ids[id_] for id_ in survivors if base_ids.get(id_, size) < size}
    freed = sorted(set(range(size)) - set(staying.values()))
    return staying | dict(zip((id_ for id_ in survivors if id_ not in staying), freed, strict=True))
