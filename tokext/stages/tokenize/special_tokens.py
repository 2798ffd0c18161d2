"""The special tokens in token files: which stand around a document, and keeping the rest out of its text."""

import json
import re
from typing import Any

from tokenizers import Tokenizer

from tokext.config.tokenize import TokenizeOptions
from tokext.errors import TokextError

# Tokens by the ASCII letters in them, so that `<|endoftext|>`, `<|end_of_text|>` and `[EOS]` are all known.
_ENDS_OF_TEXT = {"endoftext", "endofsentence", "endofsequence", "endofdocument", "eod", "eos", "eostoken"}
_ENDS_OF_TURN = {"imend", "eot", "eotid", "eom", "eomid", "endofturn", "endofturntoken", "turn", "return", "end"}


def start_id(tokenizer: Any, name: str, options: TokenizeOptions) -> int | None:
    """The id before each document, if any. Under `auto` it is what the tokenizer itself puts before a text."""
    if options.add_bos == "auto":
        return _own_start_id(tokenizer, name)
    if not options.add_bos:
        return None
    if tokenizer.bos_token_id is None:
        remedy = "Set `add_bos=false`, or name a `bos_token` in its tokenizer_config.json."
        raise TokextError("missing_special_token", f"{name} has no BOS token", remedy)
    return int(tokenizer.bos_token_id)


def end_id(tokenizer: Any, name: str, options: TokenizeOptions) -> int | None:
    """The id after each document, if any: that of `eos_token`, or else of the token that ended texts in pretraining."""
    if not options.add_eos:
        return None
    token = options.eos_token or _end_of_text(tokenizer, name)
    id_ = tokenizer.backend_tokenizer.token_to_id(token)
    if id_ is None:
        raise TokextError("missing_special_token", f"{name} has no token {token}", "Check `eos_token`.")
    return int(id_)


def with_specials_as_text(backend: Tokenizer) -> Tokenizer:
    """The backend, or a copy of it, set to encode text that spells a special token like any other text."""
    backend.encode_special_tokens = True
    if not backend.model.ignore_merges:
        return backend
    # Such a BPE looks each word up whole, and so still finds a special token that the pattern leaves in one piece.
    specials = _special_tokens(backend)
    found = [text for id_, text in specials.items() if backend.encode(text, add_special_tokens=False).ids == [id_]]
    if not found:
        return backend
    spec = json.loads(backend.to_str())
    ordinary = {"".join(pair) for pair in spec["model"]["merges"]}
    hidden = {text: f"{text}\uffff" for text in found if len(text) > 1 and text not in ordinary}
    spec["model"]["vocab"] = {hidden.get(text, text): id_ for text, id_ in spec["model"]["vocab"].items()}
    for token in spec["added_tokens"]:
        token["content"] = hidden.get(token["content"], token["content"])
    copy = Tokenizer.from_str(json.dumps(spec))
    copy.encode_special_tokens = True
    return copy


def _own_start_id(tokenizer: Any, name: str) -> int | None:
    encoded = tokenizer("a", return_special_tokens_mask=True)
    is_added = [*encoded["special_tokens_mask"], 0]
    before = encoded["input_ids"][: is_added.index(0)]
    if len(before) > 1:
        cause = f"{name} starts each text with {len(before)} tokens, and token files have room for one"
        raise TokextError("ambiguous_special_token", cause, "Set `add_bos` to true for its BOS token, or to false.")
    return int(before[0]) if before else None


def _end_of_text(tokenizer: Any, name: str) -> str:
    """The tokenizer's EOS, unless that ends a chat's turns. Then it is the one token that is named as a text's end."""
    if tokenizer.eos_token is None:
        remedy = "Name one with `eos_token`, or set `add_eos=false`."
        raise TokextError("missing_special_token", f"{name} has no EOS token", remedy)
    eos = str(tokenizer.eos_token)
    template = str(tokenizer.chat_template or "")
    ends_turns = _letters(eos) in _ENDS_OF_TURN or eos in template or "eos_token" in template
    if _is_end_of_text(eos) or not ends_turns:
        return eos
    candidates = [text for text in _special_tokens(tokenizer.backend_tokenizer).values() if _is_end_of_text(text)]
    if len(candidates) == 1:
        return candidates[0]
    choice = " or ".join(candidates) or "any of its tokens"
    cause = f"{eos}, the EOS of {name}, ends a chat's turns, and documents may have ended with {choice}"
    raise TokextError("ambiguous_special_token", cause, "Set `eos_token` to the EOS of the model's pretrained base.")


def _special_tokens(backend: Tokenizer) -> dict[int, str]:
    added = backend.get_added_tokens_decoder()
    return {id_: added[id_].content for id_ in sorted(added) if added[id_].special}


def _is_end_of_text(token: str) -> bool:
    return token == "</s>" or _letters(token) in _ENDS_OF_TEXT


def _letters(token: str) -> str:
    return re.sub("[^a-z]", "", token.lower())
