"""Checks of what an extension has no reason to change."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from tokenizers import Tokenizer

from tokext.stages.verify.findings import Finding, failed, judged, passed, quoted, skipped
from tokext.stages.verify.tokenizer_pair import TokenizerPair
from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.classes import own_methods, unloaded_class
from tokext.tokenizer.comparison import encode
from tokext.tokenizer.families import components, stage_settings

_ROLES = ("bos", "eos", "unk", "pad", "sep", "cls", "mask")
_MODEL_FIELDS = ("ignore_merges", "byte_fallback", "fuse_unk", "unk_token", "dropout")
_OPTIONS = (
    "model_max_length",
    "padding_side",
    "truncation_side",
    "clean_up_tokenization_spaces",
    "split_special_tokens",
)


def settings_kept(pair: TokenizerPair) -> Finding:
    """Fails if the normalizer, the decoder or an option is not the base's."""
    base, extended = pair.loaded_base.hf, pair.loaded.hf
    before, after = _fields(base.backend_tokenizer), _fields(extended.backend_tokenizer)
    changed = [key for key in before if before[key] != after[key]]
    # Where AutoTokenizer departs from the base's file, keeping either version is right.
    if changed and pair.base_file:
        written = _fields(pair.base_file)
        changed = [key for key in changed if written[key] != after[key]]
    for key in _OPTIONS:
        before[key], after[key] = getattr(base, key), getattr(extended, key)
        if before[key] != after[key]:
            changed.append(key)
    faults = [f"`{key}` was {quoted(before[key])}, and is {quoted(after[key])}" for key in changed]
    return judged(faults, "the normalizer, the decoder and the options are the base's")


def _fields(backend: Tokenizer) -> dict[str, Any]:
    """The backend's settings by name, in a form that ignores differences without effect."""
    normalizer, decoder, pre_tokenizer = (
        list(components(stage_settings(stage)))
        for stage in (backend.normalizer, backend.decoder, backend.pre_tokenizer)
    )
    padding = backend.padding and {key: value for key, value in backend.padding.items() if key != "pad_id"}
    return {
        **{key: getattr(backend.model, key, None) or False for key in _MODEL_FIELDS},
        "normalizer": normalizer,
        "decoder": ["ByteLevel" if part["type"] == "ByteLevel" else part for part in decoder],
        # It shows only after a special token, where comparing splits doesn't look.
        "prepend_scheme": [part["prepend_scheme"] for part in pre_tokenizer if "prepend_scheme" in part],
        "truncation": backend.truncation,
        "padding": padding,
    }


def tokenizer_class(pair: TokenizerPair) -> Finding:
    """Fails if the base's class does something in Python that the folder's class doesn't."""
    base, extended = pair.loaded_base.hf, pair.loaded.hf
    unloaded = unloaded_class(base)
    if unloaded and not unloaded_class(extended):
        return failed(f"the base's own class {unloaded} is gone; set `trust_remote_code=true` to see if that matters")
    kept = own_methods(extended)
    lost = [name for name in own_methods(base) if name not in kept]
    if lost:
        return failed(f"{type(extended).__name__} lacks {type(base).__name__}'s own {', '.join(lost)}")
    return passed(f"it loads as {type(extended).__name__}, and no method of the base's class is lost")


def chat_template(pair: TokenizerPair) -> Finding:
    """Fails if one of the base's chat templates is gone or differs."""
    before, after = _templates(pair.loaded_base.hf), _templates(pair.loaded.hf)
    if not before:
        return skipped("the base has no chat template")
    faults = []
    for name, template in before.items():
        if name not in after:
            faults.append(f"the {name} template is gone")
        elif after[name] != template:
            at = next(at for at, (old, new) in enumerate(zip_longest(template, after[name])) if old != new)
            faults.append(f"the {name} template differs from character {at} on: {quoted(after[name][at:])}")
    return judged(faults, "the same as the base's")


def _templates(tokenizer: Any) -> dict[str, str]:
    templates = tokenizer.chat_template or {}
    return {"default": templates} if isinstance(templates, str) else dict(templates)


def special_tokens(pair: TokenizerPair) -> Finding:
    """Fails if a token's role or flags, or the tokens that frame a text, are not the base's."""
    faults = [*_changed_roles(pair), *_changed_framing(pair), *_changed_matching(pair)]
    return judged(faults, f"roles and flags are the base's; a text is framed as {_framing(pair.extended)}")


def _changed_roles(pair: TokenizerPair) -> Iterator[str]:
    for role in _ROLES:
        before, after = (side.hf.special_tokens_map.get(f"{role}_token") for side in (pair.loaded_base, pair.loaded))
        # Giving a model a pad token of its own is routine.
        if before and before != after and not (role == "pad" and after):
            yield f"`{role}_token` was {quoted(before)}, and is {quoted(after)}"


def _changed_framing(pair: TokenizerPair) -> Iterator[str]:
    for second_text in (None, "b"):
        before, after = _framing(pair.base, second_text), _framing(pair.extended, second_text)
        if before != after:
            yield f"a text was framed as {before}, and is framed as {after}"
            return


def _framing(bpe: Bpe, second_text: str | None = None) -> str:
    """The tokens that the post-processor's ids really name, around a … for the text."""
    encoding = bpe.backend.encode("a", second_text)
    shown: list[str] = []
    for id_, is_frame in zip(encoding.ids, encoding.special_tokens_mask, strict=True):
        if is_frame:
            shown.append(bpe.tokens[id_] if id_ < len(bpe) else f"id {id_}")
        elif shown[-1:] != ["…"]:
            shown.append("…")
    return f"`{' '.join(shown)}`"


def _changed_matching(pair: TokenizerPair) -> Iterator[str]:
    base, extended = pair.base, pair.extended
    ids = {old: new for old, new in pair.lineage.survivors.items() if old in base.added}
    for old, new in ids.items():
        token = quoted(base.tokens[old])
        flags = extended.added.get(new)
        if flags is None:
            yield f"{token} is no longer an added token"
            continue
        changed = [flag for flag, value in base.added[old].items() if flags[flag] != value]
        if changed:
            yield f"`{changed[0]}` of {token} is now {flags[changed[0]]}"
    # The leftmost match wins, so a new added token can take the start of a special one.
    cases = [(old, form.format(base.tokens[old])) for old in ids if base.is_special(old) for form in ("a {} b", "a{}b")]
    before, after = (encode(side.backend, [text for _, text in cases]) for side in (base, extended))
    for (old, text), old_ids, new_ids in zip(cases, before, after, strict=True):
        if old in old_ids and ids[old] not in new_ids:
            yield f"the special token is no longer found in {quoted(text)}"
