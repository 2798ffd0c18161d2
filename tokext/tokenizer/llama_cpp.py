"""What llama.cpp makes of a tokenizer. It reads neither the split pattern nor the normalizer in `tokenizer.json`.

For a byte-level tokenizer, its converter encodes a fixed text, hashes the ids, and looks the hash up to name one of its
built-in patterns. For a Metaspace one, it merges by the scores in a `tokenizer.model`.
"""

from typing import Any, NamedTuple

from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import Metaspace, components
from tokext.tokenizer.pattern import (
    GPT2_PATTERN,
    LLAMA3_PATTERN,
    QWEN2_PATTERN,
    QWEN35_PATTERN,
    TEKKEN_PATTERN,
    guarded_pre_tokenizer,
    keeps_matches_whole,
    split_on,
    unguarded,
    unrepaired,
)

HASHED_TEXT = (
    "\n \n\n \n\n\n \t \t\t \t\n  \n   \n    \n     \n🚀 (normal) 😶\u200d🌫\ufe0f (multiple emojis concatenated) "
    "✅ 🦙🦙 3 33 333 3333 33333 333333 3333333 33333333 3.3 3..3 3...3 កាន់តែពិសេសអាច😁 ?我想在apple工作1314151天～ "
    "------======= нещо на Български ''''''```````\"\"\"\"......!!!!!!?????? "
    "I've been 'told he's there, 'RE you sure? 'M not sure I'll make it, 'D you like some tea? We'Ve a'lL"
)
"""`chktxt` in the converter. Every hash that it knows depends on this text, so it doesn't change."""
SCORES_FILE = "tokenizer.model"
_EACH_DIGIT = r"\p{N}"


class BuiltIn(NamedTuple):
    """One of llama.cpp's patterns, as a stand-in for a tokenizer's own."""

    name: str
    differs_on: str | None = None
    """The kind of text that it splits otherwise, if there is a common one."""


# By the patterns that a tokenizer applies in turn. Tekken's needs no repair, but llama.cpp's `tekken` cuts words at
# marks. `tiny_aya` doesn't, and differs only at apostrophes.
_AS_IT_IS: dict[tuple[str, ...], list[BuiltIn]] = {
    (GPT2_PATTERN,): [BuiltIn("gpt-2")],
    (_EACH_DIGIT, GPT2_PATTERN): [BuiltIn("smollm")],
    (LLAMA3_PATTERN,): [BuiltIn("llama-bpe")],
    (QWEN2_PATTERN,): [BuiltIn("qwen2")],
    (QWEN35_PATTERN,): [BuiltIn("qwen35")],
    (TEKKEN_PATTERN,): [BuiltIn("tiny_aya"), BuiltIn("tekken")],
}
_REPAIRED: dict[tuple[str, ...], list[BuiltIn]] = {
    (_EACH_DIGIT, GPT2_PATTERN): [BuiltIn("deepseek-v3", "source code")],
    (QWEN2_PATTERN,): [BuiltIn("qwen35", "other scripts that have combining marks")],
}


def built_in_patterns(bpe: Bpe) -> list[BuiltIn]:
    """The built-in patterns that are known to come near a byte-level tokenizer's own."""
    patterns = tuple(map(unguarded, split_patterns(bpe)))
    if patterns == (LLAMA3_PATTERN,) and not bpe.settings["model"]["ignore_merges"]:
        return [BuiltIn("dbrx")]  # the same pattern, without the lookup of whole words
    return _AS_IT_IS.get(patterns) or _REPAIRED.get(tuple(map(unrepaired, patterns)), [])


def built_in_repair(bpe: Bpe) -> Bpe | None:
    """`bpe` with a built-in pattern that differs from its own only in keeping marks in words, if there is one."""
    if split_patterns(bpe) != [QWEN2_PATTERN]:
        return None
    parts = components(bpe.settings["pre_tokenizer"])
    replaced = [split_on(QWEN35_PATTERN) if part["type"] == "Split" else part for part in parts]
    return bpe.with_settings(pre_tokenizer=guarded_pre_tokenizer({"type": "Sequence", "pretokenizers": replaced}))


def loses_marks(bpe: Bpe) -> bool:
    """Whether the pattern counts marks as letters in the way of Tekken's and o200k's. llama.cpp's versions don't."""
    return any(r"\p{Lo}\p{M}]" in pattern for pattern in split_patterns(bpe))


def split_patterns(bpe: Bpe) -> list[str]:
    """The patterns that the pre-tokenizer applies in turn. A stage that is no pattern is given by its type."""
    patterns = []
    for part in components(bpe.settings["pre_tokenizer"]):
        if part["type"] == "ByteLevel" and not part["add_prefix_space"]:
            patterns += [GPT2_PATTERN] if part["use_regex"] else []
        elif part["type"] == "Digits" and part["individual_digits"]:
            patterns.append(_EACH_DIGIT)
        elif part["type"] == "Split" and keeps_matches_whole(part) and "Regex" in part["pattern"]:
            patterns.append(part["pattern"]["Regex"])
        else:
            patterns.append(part["type"])
    return patterns


def sentencepiece_model(bpe: Bpe) -> bytes:
    """A Metaspace tokenizer as a SentencePiece model, in which a token's score is minus the rank of its merge."""
    from transformers.convert_slow_tokenizer import import_protobuf

    assert isinstance(bpe.family, Metaspace)
    ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(bpe.merges)))}
    model = import_protobuf().ModelProto(
        trainer_spec={"model_type": "BPE", "byte_fallback": True, "vocab_size": len(bpe)},
        normalizer_spec={"name": "identity", "add_dummy_prefix": _adds_space(bpe), "remove_extra_whitespaces": False},
    )
    for id_, token in enumerate(bpe.tokens):
        model.pieces.add(piece=token, score=-ranks.get(token, len(bpe.merges)), type=_piece_type(bpe, id_))
    return bytes(model.SerializeToString())


def metaspace_settings(bpe: Bpe) -> dict[str, Any]:
    """What the converter takes from a Metaspace tokenizer's config, where its defaults would be wrong."""
    settings: dict[str, Any] = {} if _adds_space(bpe) else {"add_prefix_space": False}
    if not all(map(bpe.is_special, bpe.added)):
        settings["added_tokens_decoder"] = {str(id_): entry for id_, entry in sorted(bpe.added.items())}
    return settings


def _adds_space(bpe: Bpe) -> bool:
    """Whether a Metaspace tokenizer puts a space before a text."""
    stages = [*components(bpe.settings["normalizer"]), *components(bpe.settings["pre_tokenizer"])]
    return any(part["type"] == "Prepend" or part.get("prepend_scheme", "never") != "never" for part in stages)


def _piece_type(bpe: Bpe, id_: int) -> str:
    if bpe.tokens[id_] == (bpe.settings["model"]["unk_token"] or "<unk>"):
        return "UNKNOWN"
    if bpe.family.is_fallback(bpe.tokens[id_]):
        return "BYTE"
    if id_ in bpe.added:
        return "CONTROL" if bpe.is_special(id_) else "USER_DEFINED"
    return "NORMAL"
