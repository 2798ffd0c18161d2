"""Giving an extended vocabulary to the model that is resized, which may be a sibling of the one that was extended.

A sibling, such as an instruct model, has the same BPE vocabulary, and its own templates, roles and special tokens.
"""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tokext.tokenizer.bpe import Bpe
from tokext.tokenizer.families import components
from tokext.tokenizer.load import LoadedTokenizer
from tokext.tokenizer.portability import READ_WHOLE

logger = logging.getLogger(__name__)

_FRAMING = ("post_processor", "padding", "truncation")


def with_special_names(extended: Bpe, model: Bpe, new_ids: Mapping[int, int]) -> Bpe:
    """`extended` with the model's spelling of each special token that the two name differently.

    `new_ids` maps the model's ids to those of `extended`. A sibling often gives a reserved token a name and a use.
    """
    names = {}
    for old in model.added:
        new = new_ids.get(old)
        if new is None or new not in extended.added:
            continue
        is_special = model.is_special(old) or extended.is_special(new)
        if is_special and model.tokens[old] != extended.tokens[new]:
            names[new] = model.tokens[old]
    if not names:
        return extended
    first, name = next(iter(names.items()))
    logger.warning("%d special tokens take the model's names: %s is now %s.", len(names), extended.tokens[first], name)
    return replace(
        extended,
        tokens=[names.get(id_, token) for id_, token in enumerate(extended.tokens)],
        added={id_: entry | {"content": names.get(id_, entry["content"])} for id_, entry in extended.added.items()},
    )


def with_framing(extended: Bpe, model: Bpe, new_ids: Mapping[int, int]) -> Bpe:
    """`extended` with the model's post-processor, padding and truncation, and its flags on the surviving tokens."""
    survivors = set(new_ids.values())
    added = {id_: entry for id_, entry in extended.added.items() if id_ not in survivors}
    added |= {new_ids[old]: entry for old, entry in model.added.items() if old in new_ids}
    if added != extended.added:
        # A token that is no longer an added one has to be in the BPE's own vocabulary.
        model_size = max([extended.model_size, *(id_ + 1 for id_ in extended.added.keys() - added.keys())])
        extended = replace(extended, added=added, model_size=model_size)
    return extended.with_settings(**renumbered({key: model.settings[key] for key in _FRAMING}, new_ids))


def renumbered(settings: dict[str, Any], new_ids: Mapping[int, int]) -> dict[str, Any]:
    """A copy of a `tokenizer.json`'s settings in which the padding and the post-processor use the new ids."""
    settings = copy.deepcopy(settings)
    if settings["padding"]:
        settings["padding"]["pad_id"] = new_ids[settings["padding"]["pad_id"]]
    for processor in components(settings["post_processor"]):
        for special in processor.get("special_tokens", {}).values():
            special["ids"] = [new_ids[id_] for id_ in special["ids"]]
        for key in {"sep", "cls"} & processor.keys():
            processor[key][1] = new_ids[processor[key][1]]
    return settings


def with_new_roles(model: LoadedTokenizer, extended: LoadedTokenizer, new_tokens: set[str]) -> LoadedTokenizer:
    """The model's tokenizer, whose templates and roles are the ones to save, plus the roles of new special tokens.

    A new token gets only a role that the model leaves empty, as when a pad token was added.
    """
    ours, theirs = model.hf.special_tokens_map, extended.hf.special_tokens_map
    roles = {role: token for role, token in theirs.items() if role not in ours and token in new_tokens}
    overruled = [role for role, token in theirs.items() if role != READ_WHOLE and (ours | roles).get(role) != token]
    if extended.hf.chat_template not in (None, model.hf.chat_template):
        overruled.append("chat_template")
    if overruled:
        logger.warning("The checkpoint has the model's %s, not the extended tokenizer's.", ", ".join(overruled))
    extra = [token for token in extended.hf.extra_special_tokens if str(token) in new_tokens]
    if extra:
        roles["extra_special_tokens"] = extra
    if not roles:
        return model
    hf = copy.deepcopy(model.hf)
    hf.add_special_tokens(roles, replace_extra_special_tokens=False)
    return replace(model, hf=hf)
