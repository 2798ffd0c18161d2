"""The files in which a folder spells out its vocabulary a second time. Other runtimes read them instead."""

import base64
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from tokext.formats import read_json
from tokext.stages.verify.findings import Finding, attempt, judged, quoted, skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair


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
    """Such tables leave added tokens out, or give them placeholder names."""
    bpe = pair.extended
    for id_ in range(len(bpe)):
        if id_ not in bpe.added and table.get(id_) != bpe.token_bytes(id_):
            return f"{'has another token at' if id_ in table else 'lacks'} {pair.describe(id_)}"
    return f"has id {max(table)}, which the tokenizer lacks" if max(table) >= len(bpe) else None


def _vocab_json(pair: TokenizerPair, path: Path) -> str | None:
    return _table_fault(pair, {id_: pair.extended.family.token_bytes(token) for token, id_ in read_json(path).items()})


def _vocab_txt(pair: TokenizerPair, path: Path) -> str | None:
    return _table_fault(pair, dict(enumerate(map(pair.extended.family.token_bytes, _lines(path)))))


def _merges_txt(pair: TokenizerPair, path: Path) -> str | None:
    stated = [line for line in _lines(path) if line and not line.startswith("#version")]
    real = [" ".join(merge) for merge in pair.extended.merges]
    if len(stated) != len(real):
        return f"has {len(stated):,} merges, and the tokenizer has {len(real):,}"
    differing = (rank for rank, (first, second) in enumerate(zip(stated, real, strict=True)) if first != second)
    return next((f"has {quoted(stated[rank])} at rank {rank}, not {quoted(real[rank])}" for rank in differing), None)


def _added_tokens(pair: TokenizerPair, path: Path) -> str | None:
    stale = ((token, id_) for token, id_ in read_json(path).items() if pair.token_at(id_) != token)
    return next((f"gives {quoted(token)} the id {pair.describe(id_)}" for token, id_ in stale), None)


def _special_tokens_map(pair: TokenizerPair, path: Path) -> str | None:
    roles = pair.loaded.hf.special_tokens_map
    for role, value in read_json(path).items():
        for entry in value if isinstance(value, list) else [value]:
            token = entry["content"] if isinstance(entry, dict) else entry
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
    """SentencePiece and tiktoken both call their file `tokenizer.model`."""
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
