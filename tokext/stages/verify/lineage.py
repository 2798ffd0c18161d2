"""Which base token became which extended one, worked out from the tokens' strings.

`replace` may remove a token and then learn it again. That token is new, although the base has its string: it stands
after the survivors, and its row is initialized.
"""

from dataclasses import dataclass

from tokext.artifacts import IdRemap
from tokext.stages.verify.findings import quoted
from tokext.tokenizer.bpe import Bpe


@dataclass(frozen=True)
class Lineage:
    """The base's tokens that survive in an extended tokenizer, and the faults in how they are numbered."""

    survivors: dict[int, int]
    """Old id to new id."""
    faults: list[str]
    uncertain: frozenset[str] = frozenset()
    """Tokens that fit both as the last survivors and as the first to be learned again. They count as new."""


def trace_lineage(base: Bpe, extended: Bpe, stated: IdRemap | None) -> Lineage:
    """The lineage that the tokens show. The `stated` map is believed only if their strings bear it out."""
    if stated and not remap_faults(base, extended, stated):
        return Lineage(stated.new_ids, _lost_essentials(base, extended))
    by_string, ordered = _by_string(base, extended), _ordered_prefix(base, extended)
    displaced = _displaced(base, by_string, ordered)
    pruned_blocks = _blocks_outside(base, ordered)
    certain = dict(ordered)
    while certain and not base.is_special(last := next(reversed(certain))) and _blocks(base, last) & pruned_blocks:
        del certain[last]
    # A base with few tokens in the script may have them all learned again. Then only the closed gaps show a replace.
    if len(by_string) == len(base) and (displaced or all(old == new for old, new in certain.items())):
        return Lineage(by_string, [_moved(base, old, new) for old, new in by_string.items() if old != new])
    if displaced:
        faults = [f"survivors are not dense and in order: {_moved(base, old, by_string[old])}" for old in displaced]
        gone_blocks = _blocks_outside(base, by_string)
        kept = {old: new for old, new in by_string.items() if old in ordered or not _blocks(base, old) & gone_blocks}
        return Lineage(kept, _lost_essentials(base, extended) + faults)
    uncertain = frozenset(base.tokens[old] for old in ordered if old not in certain)
    return Lineage(certain, _lost_essentials(base, extended), uncertain)


def remap_faults(base: Bpe, extended: Bpe, stated: IdRemap) -> list[str]:
    """The ways in which a stated map of old ids to new ones disagrees with the tokens."""
    faults = []
    for place, (old, new) in enumerate(sorted(stated.new_ids.items())):
        if not (0 <= old < len(base) and 0 <= new < len(extended)):
            faults.append(f"it maps {old} to {new}, and one of the two names no token")
        elif base.tokens[old] != extended.tokens[new]:
            faults.append(f"it maps {old} ({quoted(base.tokens[old])}) to {new} ({quoted(extended.tokens[new])})")
        elif new != place:
            faults.append(f"it maps {old} to {new}, where dense and ordered survivors would have {place}")
    left_out = _displaced(base, _by_string(base, extended), stated.new_ids)
    return [f"it leaves out {old} ({quoted(base.tokens[old])}), which survives" for old in left_out] + faults


def _by_string(base: Bpe, extended: Bpe) -> dict[int, int]:
    return {old: extended.ids[token] for old, token in enumerate(base.tokens) if token in extended.ids}


def _ordered_prefix(base: Bpe, extended: Bpe) -> dict[int, int]:
    """The leading tokens that come from the base in the base's order."""
    ordered: dict[int, int] = {}
    previous = -1
    for new, token in enumerate(extended.tokens):
        if (old := base.ids.get(token, -1)) <= previous:
            break
        ordered[old], previous = new, old
    return ordered


def _displaced(base: Bpe, by_string: dict[int, int], survivors: dict[int, int]) -> list[int]:
    """Base tokens that are present but not among `survivors`, and that pruning can't account for."""
    prunes_ascii = any(base.token_bytes(old).isascii() for old in range(len(base)) if old not in by_string)
    return [
        old
        for old in by_string
        if old not in survivors and (_is_essential(base, old) or (base.token_bytes(old).isascii() and not prunes_ascii))
    ]


def _is_essential(base: Bpe, id_: int) -> bool:
    return base.is_special(id_) or len(base.token_bytes(id_)) == 1


def _lost_essentials(base: Bpe, extended: Bpe) -> list[str]:
    return [
        f"the {'special' if base.is_special(old) else 'single-byte'} token {quoted(token)} is gone"
        for old, token in enumerate(base.tokens)
        if token not in extended.ids and _is_essential(base, old)
    ]


def _blocks(base: Bpe, id_: int) -> set[int]:
    """The runs of 128 code points that the token draws on beyond ASCII: a rough stand-in for its scripts."""
    return {ord(char) >> 7 for char in base.token_bytes(id_).decode(errors="ignore")} - {0}


def _blocks_outside(base: Bpe, kept: dict[int, int]) -> set[int]:
    return {block for old in range(len(base)) if old not in kept for block in _blocks(base, old)}


def _moved(base: Bpe, old: int, new: int) -> str:
    return f"{quoted(base.tokens[old])} moved from {old} to {new}"
