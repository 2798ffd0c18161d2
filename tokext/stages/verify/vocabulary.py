"""Checks of the vocabulary: its ids, its merge table, and the files that hold a second copy of it."""

import base64
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

from tokext.artifacts import ID_REMAP
from tokext.checkpoint.row_plan import stay_in_place
from tokext.formats import read_json
from tokext.stages.verify.findings import Finding, attempt, failed, judged, passed, quoted, skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair, remap_faults
from tokext.tokenizer.bpe import Merge
from tokext.tokenizer.continued_bpe import unproducible_ids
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
    """Fails if a base id moved, other than as `replace` or `vocab_size` moves the survivors."""
    kept, new = len(pair.lineage.survivors), len(pair.new_ids)
    removed = len(pair.base) - kept
    if removed and stay_in_place(pair.lineage.survivors, len(pair.extended)):
        summary = f"{removed:,} tokens removed, {kept:,} kept, none below the size moved, {new:,} new"
    elif removed:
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
    padding = spec.get("padding")
    if padding:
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
        token = config.get(key.removesuffix("_id"))
        if key.endswith("_token_id") and type(id_) is int and token:
            yield f"`{key}` in {TOKENIZER_CONFIG}", _content(token), id_


def _content(entry: Any) -> Any:
    """The text of a special token, which a config gives either plainly or with its flags."""
    return entry["content"] if isinstance(entry, dict) else entry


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
    uncertain = pair.lineage.uncertain
    if uncertain:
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
    with_rule = [id_ for id_ in ids if bpe.tokens[id_] in products]
    without = [id_ for id_ in ids if bpe.tokens[id_] not in products]
    return with_rule, without


def _shown(merge: Merge) -> str:
    return " + ".join(map(quoted, merge))


def vocabulary_files(pair: TokenizerPair) -> Finding:
    """Fails if a file such as `vocab.json` or `tokenizer.model` disagrees with the tokenizer."""
    names, faults = [], []
    for path in sorted(pair.folder.iterdir()):
        compare = next((compare for pattern, compare in _COMPARERS.items() if fnmatch(path.name, pattern)), None)
        if compare and path.is_file():
            names.append(path.name)
            fault = attempt(partial(compare, pair, path))
            if isinstance(fault, Finding):
                faults.append(f"{path.name} can't be read ({fault.detail})")
            elif fault:
                faults.append(f"{path.name} {fault}")
    if not names:
        return skipped("no other file holds the vocabulary")
    return judged(faults, f"the tokenizer agrees with {', '.join(names)}")


def _table_fault(pair: TokenizerPair, table: dict[int, bytes]) -> str | None:
    """The first difference between a file's tokens and the tokenizer's. Files omit or rename the added ones."""
    bpe = pair.extended
    for id_ in range(len(bpe)):
        if id_ not in bpe.added and table.get(id_) != bpe.token_bytes(id_):
            problem = "has another token at" if id_ in table else "lacks"
            return f"{problem} {pair.describe(id_)}"
    if max(table) >= len(bpe):
        return f"has id {max(table)}, which the tokenizer lacks"
    return None


def _vocab_json(pair: TokenizerPair, path: Path) -> str | None:
    return _table_fault(pair, {id_: pair.extended.family.token_bytes(token) for token, id_ in read_json(path).items()})


def _vocab_txt(pair: TokenizerPair, path: Path) -> str | None:
    return _table_fault(pair, dict(enumerate(map(pair.extended.family.token_bytes, _lines(path)))))


def _merges_txt(pair: TokenizerPair, path: Path) -> str | None:
    stated = [line for line in _lines(path) if line and not line.startswith("#version")]
    real = [" ".join(merge) for merge in pair.extended.merges]
    if len(stated) != len(real):
        return f"has {len(stated):,} merges, and the tokenizer has {len(real):,}"
    for rank, (written, expected) in enumerate(zip(stated, real, strict=True)):
        if written != expected:
            return f"has {quoted(written)} at rank {rank}, not {quoted(expected)}"
    return None


def _added_tokens(pair: TokenizerPair, path: Path) -> str | None:
    for token, id_ in read_json(path).items():
        if pair.token_at(id_) != token:
            return f"gives {quoted(token)} the id {pair.describe(id_)}"
    return None


def _special_tokens_map(pair: TokenizerPair, path: Path) -> str | None:
    roles = pair.loaded.hf.special_tokens_map
    for role, value in read_json(path).items():
        for entry in value if isinstance(value, list) else [value]:
            token = _content(entry)
            if token and (token not in pair.extended.ids or (entry is value and roles.get(role, token) != token)):
                return f"has {quoted(token)} as `{role}`, and the tokenizer doesn't"
    return None


def _tekken(pair: TokenizerPair, path: Path) -> str | None:
    content = read_json(path)
    size, specials = content["config"]["default_vocab_size"], content["config"]["default_num_special_tokens"]
    # Its readers know of no added tokens beyond it.
    if size != len(pair.extended):
        return f"has {size:,} ids, and the tokenizer has {len(pair.extended):,}"
    entries = content["vocab"][: size - specials]
    return _table_fault(pair, {specials + entry["rank"]: base64.b64decode(entry["token_bytes"]) for entry in entries})


def _model_file(pair: TokenizerPair, path: Path) -> str | None:
    """The fault in a SentencePiece or a tiktoken file. Both formats go by the name `tokenizer.model`."""
    from transformers.convert_slow_tokenizer import import_protobuf

    data = path.read_bytes()
    if not data.startswith(b"\n"):
        ranks = (line.split() for line in data.splitlines() if line)
        return _table_fault(pair, {int(rank): base64.b64decode(token) for token, rank in ranks})
    pieces = [entry.piece for entry in import_protobuf().ModelProto.FromString(data).pieces]
    return _table_fault(pair, dict(enumerate(map(pair.extended.family.token_bytes, pieces))))


def _lines(path: Path) -> list[str]:
    # Not `splitlines`, which also breaks at characters that tokens hold.
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


_COMPARERS: dict[str, Callable[[TokenizerPair, Path], str | None]] = {
    "vocab.json": _vocab_json,
    "vocab.txt": _vocab_txt,
    "merges.txt": _merges_txt,
    "added_tokens.json": _added_tokens,
    "special_tokens_map.json": _special_tokens_map,
    "tekken.json": _tekken,
    "*.tiktoken": _model_file,
    "*.model": _model_file,
    "tokenizer.model.*": _model_file,
}
