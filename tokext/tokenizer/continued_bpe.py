"""Splicing new tokens into a merge table so that each one can really be produced.

Say the base has the rule `b c`, and `abc` is to be added. Appending `a b` and `ab c` gives `abc` a path through the
merge graph, but `b c` fires first and leaves `a bc`, which no rule joins: `abc` is *rank-dead*. The splice asks the
current table for the token's pieces, gets `a bc`, and appends that rule.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from tokext.tokenizer.bpe import Bpe, Merge


def splice(base: Bpe, candidates: Sequence[str], budget: int, allowed: Callable[[bytes], bool] | None = None) -> Bpe:
    """Add `candidates` (as the vocabulary spells them) until `budget` tokens are new, intermediates included.

    A candidate is left unfinished if each next step would be a token of the base, or text that isn't `allowed`.
    """

    def is_open(pair: Merge) -> bool:
        token = "".join(pair)
        return token not in base.ids and (allowed is None or allowed(base.family.token_bytes(token)))

    # A Metaspace base spells an unknown character as byte escapes, which can't merge. It needs a token of its own.
    characters = sorted(set("".join(candidates)) - base.ids.keys())
    alphabet = base.with_tokens(characters) if characters else base
    new_tokens: dict[str, None] = {}
    new_ranks: dict[Merge, int] = {}
    for ids in alphabet.merge_only(candidates):
        pieces = [alphabet.tokens[id_] for id_ in ids]
        if characters:
            new_tokens |= {piece: None for piece in pieces if piece not in base.ids}
        # New rules rank last and make only new tokens, so they act on what the base's rules leave.
        _apply(pieces, new_ranks)
        while len(pieces) > 1 and len(new_tokens) < budget:
            pair = next(filter(is_open, pairwise(pieces)), None)
            if pair is None:
                break
            new_tokens["".join(pair)] = None
            new_ranks[pair] = len(new_ranks)
            _apply(pieces, new_ranks)
        if len(new_tokens) >= budget:
            break
    return base.with_tokens(list(new_tokens)[:budget], list(new_ranks))


def merge_parents(bpe: Bpe) -> dict[int, list[int]]:
    """For each token that a rule makes, the tokens that it is built from.

    A table that was converted from ranks has a rule for every way to cut a token in two. Only one of them ever fires.
    """
    ranks = {pair: rank for rank, pair in enumerate(bpe.merges)}
    parents: dict[int, list[int]] = {}
    has_several = set()
    for left, right in bpe.merges:
        id_ = bpe.ids[left + right]
        if id_ in parents:
            has_several.add(id_)
        parents[id_] = [bpe.ids[left], bpe.ids[right]]
    for id_ in has_several:
        pieces = list(bpe.tokens[id_])
        _apply(pieces, ranks, fewest=2)
        parents[id_] = [bpe.ids[piece] for piece in pieces if piece in bpe.ids]
    return parents


def _apply(pieces: list[str], ranks: dict[Merge, int], fewest: int = 1) -> None:
    """Merge `pieces` in place by the rules in `ranks`: the lowest rank first, and the leftmost of equals."""
    while len(pieces) > fewest:
        ranked = [(ranks[pair], at) for at, pair in enumerate(pairwise(pieces)) if pair in ranks]
        if not ranked:
            return
        _, at = min(ranked)
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]


def unproducible_ids(bpe: Bpe, ids: Iterable[int]) -> list[int]:
    """Those of `ids` that their own text doesn't merge into. Added tokens and byte escapes don't come from merges."""
    ids = [id_ for id_ in ids if id_ not in bpe.added and not bpe.family.is_fallback(bpe.tokens[id_])]
    encodings = bpe.merge_only([bpe.tokens[id_] for id_ in ids])
    return [id_ for id_, encoding in zip(ids, encodings, strict=True) if encoding != [id_]]


def find_rank_dead_tokens(tokenizer: Any, first_id: int = 0) -> list[str]:
    """The tokens from `first_id` on that a merge rule makes, but that their own text doesn't merge into.

    `tokenizer` is a `tokenizers.Tokenizer`, or a transformers tokenizer built on one.
    """
    if isinstance(tokenizer, Bpe):
        bpe = tokenizer
    else:
        bpe = Bpe.from_backend(getattr(tokenizer, "backend_tokenizer", tokenizer))
    return rank_dead_among(bpe, range(first_id, len(bpe)))


def rank_dead_among(bpe: Bpe, ids: Iterable[int]) -> list[str]:
    """`find_rank_dead_tokens` for these ids."""
    unproducible = [bpe.tokens[id_] for id_ in unproducible_ids(bpe, ids)]
    if not unproducible:
        return []
    products = {left + right for left, right in bpe.merges}
    return [token for token in unproducible if token in products]
