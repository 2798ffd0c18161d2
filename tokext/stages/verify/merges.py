"""Checks of the merge table: the old rules act as before, and each new token has a rule that fires."""

from typing import Any

from tokext.stages.verify.findings import Finding, failed, judged, passed, quoted, skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.tokenizer.bpe import Merge
from tokext.tokenizer.continued_bpe import unproducible_ids


def merges_resolve(spec: Any) -> Finding:
    """Fails if a merge names a missing token. It is judged on the file, since such a file doesn't load."""
    model = spec["model"]
    if "merges" not in model:
        return skipped("the tokenizer is not BPE")
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    faults = [
        f"merge {rank} ({_shown((left, right))}) needs the missing token {quoted(token)}"
        for rank, (left, right) in enumerate(merges)
        for token in (left, right, left + right)
        if token not in model["vocab"]
    ]
    return judged(faults, f"all {len(merges):,} merges name tokens that exist")


def merge_order(pair: TokenizerPair) -> Finding:
    """Fails unless the base's surviving merges are a prefix of the new list."""
    kept = {pair.base.tokens[old] for old in pair.lineage.survivors}
    old = [(left, right) for left, right in pair.base.merges if left in kept and right in kept and left + right in kept]
    new = pair.extended.merges
    if uncertain := pair.lineage.uncertain:
        new = [merge for merge in new if uncertain.isdisjoint((*merge, "".join(merge)))]
    for rank, merge in enumerate(old):
        if rank >= len(new) or new[rank] != merge:
            now = f"is at rank {new.index(merge)}" if merge in new else "is gone"
            return failed(f"the base's merge {_shown(merge)}, due at rank {rank}, {now}")
    return passed(f"the base's {len(old):,} merges come first and in order, then {len(new) - len(old):,} new ones")


def survivors_emittable(pair: TokenizerPair) -> Finding:
    """Fails if merges no longer produce a surviving token."""
    old_ids = {new: old for old, new in pair.lineage.survivors.items()}
    dead = unproducible_ids(pair.extended, old_ids)
    dead_before = set(unproducible_ids(pair.base, [old_ids[id_] for id_ in dead])) if dead else set()
    faults = [f"merges no longer produce {pair.describe(id_)}" for id_ in dead if old_ids[id_] not in dead_before]
    return judged(faults, "merges still produce each surviving token that they did")


def new_tokens_have_merges(pair: TokenizerPair) -> Finding:
    """Fails if a new entry is not a character, an added token or the product of a merge."""
    with_rule, without = _by_rule(pair)
    if not with_rule and not without:
        return skipped("no new token comes from merges")
    # A single character is part of the alphabet, and passes here.
    faults = [f"no merge makes {pair.describe(id_)}" for id_ in unproducible_ids(pair.extended, without)]
    return judged(faults, f"{len(with_rule):,} new tokens have a merge, and {len(without):,} are single characters")


def rank_dead_tokens(pair: TokenizerPair) -> Finding:
    """Fails if a new token has a merge, but its own text doesn't merge into it."""
    with_rule, _ = _by_rule(pair)
    if not with_rule:
        return skipped("no new token has a merge")
    dead = unproducible_ids(pair.extended, with_rule)
    faults = [f"{pair.describe(id_)} has a merge, but its own text doesn't merge into it" for id_ in dead]
    return judged(faults, f"the text of each of {len(with_rule):,} new tokens merges into it")


def byte_escapes(pair: TokenizerPair) -> Finding:
    """Fails if a new merge treats an escape such as `<0xE0>` as text."""
    if not pair.extended.settings["model"].get("byte_fallback"):
        return skipped("the tokenizer has no byte fallback")
    is_escape, old = pair.extended.family.is_fallback, set(pair.base.merges)
    merged = [merge for merge in pair.extended.merges if merge not in old and any(map(is_escape, merge))]
    faults = [f"the merge {_shown(merge)} treats a byte escape as text" for merge in merged]
    return judged(faults, "no new merge uses a byte escape")


def _by_rule(pair: TokenizerPair) -> tuple[list[int], list[int]]:
    """The new ids that some merge makes, and those that none does. Added tokens need none."""
    bpe = pair.extended
    products = {left + right for left, right in bpe.merges}
    ids = [id_ for id_ in pair.new_ids if id_ not in bpe.added and bpe.tokens[id_] not in pair.lineage.uncertain]
    return [id_ for id_ in ids if bpe.tokens[id_] in products], [id_ for id_ in ids if bpe.tokens[id_] not in products]


def _shown(merge: Merge) -> str:
    return " + ".join(map(quoted, merge))
