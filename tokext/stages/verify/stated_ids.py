"""Checks of the ids themselves, and of the places where a tokenizer's files write one down."""

from collections.abc import Iterator
from typing import Any

from tokext.artifacts import ID_REMAP
from tokext.stages.verify.findings import Finding, judged, quoted, skipped
from tokext.stages.verify.lineage import remap_faults
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.tokenizer.families import components
from tokext.tokenizer.load import TOKENIZER_CONFIG, read_id_remap


def ids_dense(spec: Any) -> Finding:
    """Fails if ids collide or have gaps. It is judged on the file, since loading hides a collision."""
    if not isinstance(spec["model"]["vocab"], dict):
        return skipped("the tokenizer is not BPE")
    added = [(entry["content"], entry["id"]) for entry in spec.get("added_tokens") or ()]
    tokens: dict[int, str] = {}
    ids: dict[str, int] = {}
    faults = []
    for token, id_ in [*spec["model"]["vocab"].items(), *added]:
        if tokens.setdefault(id_, token) != token:
            faults.append(f"id {id_} is both {quoted(tokens[id_])} and {quoted(token)}")
        if ids.setdefault(token, id_) != id_:
            faults.append(f"{quoted(token)} is both {ids[token]} and {id_}")
    faults += [f"no token has id {id_}" for id_ in range(len(tokens)) if id_ not in tokens]
    return judged(faults, f"each id from 0 to {len(tokens) - 1:,} has one token")


def base_ids(pair: TokenizerPair) -> Finding:
    """Fails if a base id moved, or if a `replace` didn't leave the survivors dense and in order."""
    kept, new = len(pair.lineage.survivors), len(pair.new_ids)
    if removed := len(pair.base) - kept:
        summary = f"a replace: {removed:,} tokens removed, {kept:,} dense and in order, {new:,} new"
    else:
        summary = f"all {kept:,} base ids are unchanged, and {new:,} are new"
    return judged(pair.lineage.faults, summary)


def id_remap(pair: TokenizerPair) -> Finding:
    """Fails if `id_remap.json` disagrees with the tokens."""
    stated = read_id_remap(pair.folder)
    if stated is None:
        return skipped(f"there is no {ID_REMAP}")
    faults = remap_faults(pair.base, pair.extended, stated)
    return judged(faults, f"its {len(stated.new_ids):,} entries agree with the tokens")


def stored_ids(pair: TokenizerPair) -> Finding:
    """Fails if an id that the tokenizer's files write as a number names another token."""
    stored = [*_in_tokenizer_json(pair), *_in_tokenizer_config(pair)]
    faults = [
        f"{place} gives {quoted(token)} the id {pair.describe(id_)}"
        for place, token, id_ in stored
        if pair.token_at(id_) != token
    ]
    return judged(faults, f"{len(stored):,} ids written as numbers name the right tokens")


def _in_tokenizer_json(pair: TokenizerPair) -> Iterator[tuple[str, str, int]]:
    spec = pair.spec or {}
    for processor in components(spec.get("post_processor")):
        for special in processor.get("special_tokens", {}).values():
            for token, id_ in zip(special["tokens"], special["ids"], strict=True):
                yield "the post-processor", token, id_
        for key in sorted({"sep", "cls"} & processor.keys()):
            yield "the post-processor", processor[key][0], processor[key][1]
    if padding := spec.get("padding"):
        token, before = padding["pad_token"], pair.base.settings["padding"]
        # A base may keep the library's default name for whichever token it pads with.
        if before and before["pad_token"] == token and before["pad_id"] < len(pair.base):
            token = pair.base.tokens[before["pad_id"]]
        yield "the padding block", token, padding["pad_id"]
    for entry in spec.get("added_tokens") or ():
        yield "`added_tokens`", entry["content"], entry["id"]


def _in_tokenizer_config(pair: TokenizerPair) -> Iterator[tuple[str, str, int]]:
    config = pair.stated_config
    for id_, entry in (config.get("added_tokens_decoder") or {}).items():
        yield f"`added_tokens_decoder` in {TOKENIZER_CONFIG}", entry["content"], int(id_)
    for key, id_ in config.items():
        if key.endswith("_token_id") and type(id_) is int and (token := config.get(key.removesuffix("_id"))):
            yield f"`{key}` in {TOKENIZER_CONFIG}", token["content"] if isinstance(token, dict) else token, id_
